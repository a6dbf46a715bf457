// Tells the user, once, when a bundle can have no effect on a build.
#pragma once

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace compiler_opt::advice {
using namespace llvm;

// The process id and start time of the outermost build tool above this process, if there is one.
inline std::string buildTool() {
  constexpr size_t Parent = 1, StartTime = 19; // Fields of /proc/PID/stat, after the name.
  std::string Found, Process = itostr(getppid());
  while (auto Stat = MemoryBuffer::getFileAsStream("/proc/" + Process + "/stat")) {
    const auto [Head, Rest] = (*Stat)->getBuffer().rsplit(") ");
    SmallVector<StringRef, 64> Fields;
    Rest.split(Fields, ' ');
    if (Fields.size() <= StartTime)
      break;
    if (is_contained({"make", "gmake", "ninja", "samu", "cargo"}, Head.split('(').second))
      Found = Process + " " + Fields[StartTime].str();
    Process = Fields[Parent];
  }
  return Found;
}

// A build's compiles share a small temporary file, which lists the builds that need no more advice.
inline bool isFirst(const std::string &Key) {
  SmallString<128> Path;
  sys::path::system_temp_directory(true, Path);
  sys::path::append(Path, "compiler-opt-advised-" + Twine(getuid()));
  const int File = open(Path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (File < 0)
    return false;
  std::array<uint64_t, 64> Latest{};
  const uint64_t Own = xxh3_64bits(Key);
  bool IsNew = !flock(File, LOCK_EX) && pread(File, Latest.data(), sizeof Latest, 0) >= 0 &&
               !is_contained(Latest, Own);
  if (IsNew) {
    std::rotate(Latest.rbegin(), Latest.rbegin() + 1, Latest.rend());
    Latest[0] = Own;
    IsNew = pwrite(File, Latest.data(), sizeof Latest, 0) > 0;
  }
  close(File);
  return IsNew;
}

// Autoconf reads what its checks print.
inline bool mayAdvise(const Module &M) {
  const auto IsOptimised = [](const Function &F) { return !F.isDeclaration() && !F.hasOptNone(); };
  return any_of(M, IsOptimised) &&
         !sys::path::filename(M.getSourceFileName()).starts_with("conftest.");
}

// Without a build tool, the terminal's session stands for the build.
inline bool isFirstOfBuild(const std::string &Stem, const std::string &Tool) {
  return isFirst(Stem + (Tool.empty() ? itostr(getsid(0)) : Tool));
}

// Warns once for each build if its first optimised file is not built with -Os or -Oz.
inline void checkLevel(const Module &M, const std::string &Stem) {
  const auto IsForSize = [](const Function &F) {
    return F.hasOptSize() && !F.hasFnAttribute(Attribute::Cold) && !F.isDeclaration();
  };
  if (!mayAdvise(M))
    return;
  const std::string Tool = buildTool();
  const bool Applies = any_of(M, IsForSize);
  if ((!Applies || !Tool.empty()) && isFirstOfBuild(Stem, Tool) && !Applies)
    errs() << "compiler-opt: warning: the policy has no effect on code that is built for speed, as "
           << sys::path::filename(M.getSourceFileName()) << " is; build with -Oz or -Os\n";
}

// Warns once for each build that a policy needs a link to be fitted to.
inline void askForFitting(const Module &M, const std::string &Stem, StringRef Where) {
  if (mayAdvise(M) && isFirstOfBuild(Stem + " unfitted", buildTool()))
    errs() << "compiler-opt: warning: the policy changes nothing " << Where
           << " until it is fitted to the link; capture that with `compiler-opt extract`, and "
              "give the corpus to `compiler-opt bundle --data_path`\n";
}

// A link that lacks the flag runs none of our code. So each LTO object gets an unused function, for
// which LLVM's own code generator prints a warning, and which the plugin removes in the link.
inline constexpr StringLiteral Reminder = "compiler_opt_policy_not_in_link";

inline bool removeReminder(Module &M) {
  Function *F = M.getFunction(Reminder);
  if (!F)
    return false;
  removeFromUsedLists(M, [F](Constant *Each) { return Each == F; });
  F->dropAllReferences();
  F->removeDeadConstantUsers();
  F->eraseFromParent();
  return true;
}

inline void addReminder(Module &M) {
  IRBuilder<> Builder(M.getContext());
  Function *F = Function::Create(FunctionType::get(Builder.getVoidTy(), false),
                                 GlobalValue::LinkOnceODRLinkage, Reminder, M);
  F->setVisibility(GlobalValue::HiddenVisibility);
  for (const auto Kind : {Attribute::NoInline, Attribute::OptimizeNone, Attribute::NoUnwind})
    F->addFnAttr(Kind);
  F->addFnAttr("dontcall-warn", "compiler-opt: this LTO link lacks the policy; "
                                "add the bundle's @link.rsp to the link's flags");
  Builder.SetInsertPoint(BasicBlock::Create(M.getContext(), "", F));
  Builder.CreateCall(F);
  Builder.CreateRetVoid();
  appendToCompilerUsed(M, F);
}

} // namespace compiler_opt::advice
