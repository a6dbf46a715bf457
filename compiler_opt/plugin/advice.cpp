#include "advice.h"

namespace compiler_opt::advice {
using namespace llvm;

bool isNew(const std::string &Stem, StringRef Advice) {
  constexpr int64_t QuietSeconds = 600;
  const int File =
      open((Stem + ".advised").c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (File < 0)
    return true;
  using Entry = std::array<int64_t, 3>;
  const Entry Own{static_cast<int64_t>(xxh3_64bits(Advice)), getsid(0), std::time(nullptr)};
  Entry Last{};
  const bool IsRead = !flock(File, LOCK_EX) && pread(File, Last.data(), sizeof Last, 0) > 0;
  const bool IsKnown =
      IsRead && Last[0] == Own[0] && Last[1] == Own[1] && Own[2] - Last[2] < QuietSeconds;
  if (!IsKnown)
    (void)!pwrite(File, Own.data(), sizeof Own, 0);
  close(File);
  return !IsKnown;
}

bool mayAdvise(const Module &M) {
  const auto IsOptimised = [](const Function &F) { return !F.isDeclaration() && !F.hasOptNone(); };
  return any_of(M, IsOptimised) &&
         !sys::path::filename(M.getSourceFileName()).starts_with("conftest.");
}

void checkLevel(const Module &M, const std::string &Stem) {
  const auto IsForSize = [](const Function &F) {
    return F.hasOptSize() && !F.hasFnAttribute(Attribute::Cold) && !F.isDeclaration();
  };
  if (mayAdvise(M) && none_of(M, IsForSize) && isNew(Stem, "level"))
    errs() << "compiler-opt: warning: the policy has no effect on code that is built for speed, as "
           << sys::path::filename(M.getSourceFileName()) << " is; build with -Oz or -Os\n";
}

void askForFitting(const Module &M, const std::string &Stem, StringRef Where) {
  if (mayAdvise(M) && isNew(Stem, "fitting"))
    errs() << "compiler-opt: warning: the policy changes nothing " << Where
           << " until it is fitted to the link; capture that with `compiler-opt extract`, and "
              "give the corpus to `compiler-opt bundle --data_path`\n";
}

bool removeReminder(Module &M) {
  Function *F = M.getFunction(Reminder);
  if (!F)
    return false;
  removeFromUsedLists(M, [F](Constant *Each) { return Each == F; });
  F->dropAllReferences();
  F->removeDeadConstantUsers();
  F->eraseFromParent();
  return true;
}

void addReminder(Module &M) {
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
