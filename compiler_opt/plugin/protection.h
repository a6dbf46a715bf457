// Finds the functions that no policy may change, and marks them.
//
// A function's instructions depend on those of the helpers that LLVM inlines into it, and LLVM's
// choice to inline a helper depends on the helper's size and on its other calls. So the helpers,
// and every call to them, are left to LLVM too.
#pragma once

#include "constraints.h"
#include "marks.h"
#include "record.h"
#include "summary.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/BranchProbabilityInfo.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ProfileSummaryInfo.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/TargetParser/Triple.h"

#include <fnmatch.h>

namespace compiler_opt {

class Protection {
public:
  Protection(const Constraints &Given, Record &Log) : Given(Given), Log(Log) {}

  static bool coversBody(const Function &F) { return Mark.of(F) & Body; }
  static bool coversCallsTo(const Function &F) { return Mark.of(F) & Calls; }

  // Clang itself puts static initialisers in .text.startup, which says nothing of their place.
  static bool isPlaced(const Function &F) {
    return F.hasSection() && F.getSection() != ".text.startup";
  }

  // Whether the machine outliner can move the code of a protected function that no check of the
  // link has seen. The outliner leaves placed code alone.
  bool isExposedToOutliner() const { return Exposed && (!Given.IsChecked || HasNewRoot); }

  bool hasNewFunction() const { return Given.IsChecked && HasNewRoot; }

  void find(Module &M) {
    for (Function &F : M) // These were marked before the link, where some callees were not visible.
      if (!F.isDeclaration() && coversBody(F))
        markHelpers(F);
    const bool IsCortexM = Triple(M.getTargetTriple()).isArmMClass();
    for (Function &F : M) {
      if (isPlaced(F))
        protect(F, "placed", Deep);
      if (isHandler(F) || (IsCortexM && hasHandlerName(F)))
        protect(F, "handler");
      if (F.hasFnAttribute(Attribute::Hot))
        protect(F, "hot", Spreads);
    }
    for (GlobalValue &Named : M.global_values())
      if (auto *F = dyn_cast_or_null<Function>(Named.getAliaseeObject())) {
        if (matchesGlob(Named))
          protect(*F, "named", Spreads);
        if (Given.Protected.contains(baseName(Named)))
          mark(*F, Calls | Body);
      }
    for (GlobalVariable &Table : M.globals())
      if (isVectorTable(Table))
        protectHandlers(Table);
    if (M.getProfileSummary(false))
      protectHotByProfile(M);
  }

  // A protected function's code stays protected where LLVM inlines it.
  void noteInlining(Function &Caller, const Function &Callee) {
    if (Mark.of(Callee) & Spreads)
      protect(Caller, "holder", Spreads);
  }

private:
  enum : uint8_t {
    Calls = 1,   // LLVM decides every call to the function.
    Body = 2,    // LLVM decides everything in it.
    Deep = 4,    // Even its large callees are helpers: a new call out of RAM breaks the program.
    Spreads = 8, // A function into which it is inlined is protected too.
  };
  static constexpr Marks Mark{"compiler-opt-protected"};
  // At -Os and -Oz, LLVM inlines a few dozen instructions at most, unless the call is the callee's
  // last or its constant arguments fold code away. This leaves a margin for unoptimised code.
  static constexpr int32_t LargestHelper = 200;

  void protect(Function &F, StringRef Reason, unsigned More = 0) {
    if (F.isDeclaration())
      return;
    Log.note(Reason, baseName(F));
    HasNewRoot |=
        !Given.Sources.empty() && Reason != "holder" && !Given.Protected.contains(baseName(F));
    if (!mark(F, Calls | Body | More) || !(More & Spreads))
      return;
    // Where LLVM is sure to inline it, its caller is protected from the first pass on.
    if (F.hasFnAttribute(Attribute::AlwaysInline) || (isInlinable(F) && hasOneLocalUse(F)))
      for (Use &Each : F.uses())
        if (directCall(Each))
          noteInlining(*cast<CallBase>(Each.getUser())->getFunction(), F);
  }

  bool mark(Function &F, unsigned Bits) {
    const bool IsNew = !F.isDeclaration() && Mark.add(F, Bits);
    if (IsNew)
      markHelpers(F);
    return IsNew;
  }

  void markHelpers(Function &Root) {
    SmallVector<Function *, 16> Pending{&Root};
    SeenConstants Seen;
    while (!Pending.empty()) {
      Function &F = *Pending.pop_back_val();
      const unsigned Inherited = Mark.of(F) & Deep;
      Exposed |= !F.hasSection() && !Inherited;
      Log.note("helper", baseName(F));
      for (Instruction &Each : instructions(F))
        forEachFunction(Each, Seen, [&](Function &Used) {
          if (!isInlinable(Used))
            return;
          if (!Inherited && staysOutOfLine(Used, Each))
            Mark.add(Used, Calls);
          else if (Mark.add(Used, Calls | Body | Inherited))
            Pending.push_back(&Used);
        });
    }
  }

  static bool staysOutOfLine(const Function &Callee, const Instruction &User) {
    const auto *Call = dyn_cast<CallBase>(&User);
    return !hasOneLocalUse(Callee) && !Callee.hasFnAttribute(Attribute::AlwaysInline) &&
           !(Call && any_of(Call->args(), IsaPred<ConstantData>)) &&
           Summary(Callee).instructions > LargestHelper;
  }

  static bool isHandler(const Function &F) {
    return F.hasFnAttribute("interrupt") || F.hasFnAttribute("signal") ||
           is_contained({CallingConv::X86_INTR, CallingConv::MSP430_INTR, CallingConv::M68k_INTR},
                        F.getCallingConv());
  }

  // A Cortex-M vector table is usually in another file, where it gives handlers CMSIS's names.
  static bool hasHandlerName(const Function &F) {
    StringRef Name = F.getName().ltrim('\1').split('.').first;
    return Name.ends_with("_IRQHandler") ||
           (Name.consume_back("_Handler") &&
            is_contained({"NMI", "HardFault", "MemManage", "BusFault", "UsageFault", "SecureFault",
                          "SVC", "DebugMon", "PendSV", "SysTick"},
                         Name));
  }

  // constraints/vector_table.py looks for the same words in the linked file.
  static bool isVectorTable(const GlobalVariable &Table) {
    const StringRef Section = Table.getSection();
    return Table.hasInitializer() && !Section.contains("_Z") &&
           (Section.contains_insensitive("vector") || Section.contains_insensitive("intvec") ||
            Section.contains_insensitive("isr"));
  }

  // The reset routine is the program's start, and no interrupt handler. It follows the initial
  // stack pointer, or it comes first where the linker script writes that pointer.
  void protectHandlers(GlobalVariable &Table) {
    const Constant *Head = Table.getInitializer();
    while (isa<ConstantAggregate>(Head))
      Head = Head->getAggregateElement(0U);
    const bool HasStackPointer = !Head->isNullValue() && !isa<Function, GlobalAlias>(Head);
    bool IsFirst = true;
    SeenConstants Seen;
    forEachFunction(Table, Seen, [&](Function &F) {
      const bool IsReset = HasStackPointer || F.getName().contains_insensitive("reset");
      if (!F.isDeclaration() && !(IsFirst && IsReset))
        protect(F, "handler");
      IsFirst = false;
    });
  }

  void protectHotByProfile(Module &M) {
    const ProfileSummaryInfo Profile(M);
    for (Function &F : M) {
      if (F.isDeclaration() || !F.getEntryCount())
        continue;
      const DominatorTree Dominators(F);
      const LoopInfo Loops(Dominators);
      const BranchProbabilityInfo Odds(F, Loops);
      BlockFrequencyInfo Frequencies(F, Odds, Loops);
      // Clang's own kind of profile adds 1 to each branch's count. That halves the trips of a loop
      // that is entered once, so a block counts from a third of LLVM's threshold.
      const auto IsHot = [&](const BasicBlock &Block) {
        return Profile.isHotCount(3 * Frequencies.getBlockProfileCount(&Block).value_or(0));
      };
      if (Profile.isFunctionHotInCallGraph(&F, Frequencies) || any_of(F, IsHot))
        protect(F, "hot");
    }
  }

  // A glob may match the symbol, the C++ name, or the C++ name with its parameters.
  bool matchesGlob(const GlobalValue &Named) const {
    if (Given.Globs.empty())
      return false;
    const std::string Symbol = baseName(Named);
    SmallVector<std::string, 3> Names{Symbol, demangle(Symbol)};
    if (ItaniumPartialDemangler Parts; !Parts.partialDemangle(Symbol.c_str()))
      if (char *Name = Parts.getFunctionName(nullptr, nullptr)) {
        Names.emplace_back(Name);
        std::free(Name);
      }
    for (const StringRef Glob : Given.Globs.keys())
      for (const std::string &Name : Names)
        if (Glob == Name || !fnmatch(Glob.str().c_str(), Name.c_str(), FNM_NOESCAPE))
          return true;
    return false;
  }

  const Constraints &Given;
  Record &Log;
  bool Exposed = false;
  bool HasNewRoot = false; // A function has become protected since the policy was fitted.
};

} // namespace compiler_opt
