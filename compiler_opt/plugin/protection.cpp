#include "protection.h"

namespace compiler_opt {
using namespace llvm;

bool Protection::isPlaced(const Function &F) {
  return F.hasSection() && F.getSection() != ".text.startup";
}

void Protection::find(Module &M) {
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

void Protection::noteInlining(Function &Caller, const Function &Callee) {
  if (Mark.of(Callee) & Spreads)
    protect(Caller, "holder", Spreads);
}

void Protection::protect(Function &F, StringRef Reason, unsigned More) {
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

bool Protection::mark(Function &F, unsigned Bits) {
  const bool IsNew = !F.isDeclaration() && Mark.add(F, Bits);
  if (IsNew)
    markHelpers(F);
  return IsNew;
}

void Protection::markHelpers(Function &Root) {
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

bool Protection::staysOutOfLine(const Function &Callee, const Instruction &User) {
  const auto *Call = dyn_cast<CallBase>(&User);
  return !hasOneLocalUse(Callee) && !Callee.hasFnAttribute(Attribute::AlwaysInline) &&
         !(Call && any_of(Call->args(), IsaPred<ConstantData>)) &&
         Summary(Callee).instructions > LargestHelper;
}

bool Protection::isHandler(const Function &F) {
  return F.hasFnAttribute("interrupt") || F.hasFnAttribute("signal") ||
         is_contained({CallingConv::X86_INTR, CallingConv::MSP430_INTR, CallingConv::M68k_INTR},
                      F.getCallingConv());
}

bool Protection::hasHandlerName(const Function &F) {
  StringRef Name = F.getName().ltrim('\1').split('.').first;
  return Name.ends_with("_IRQHandler") ||
         (Name.consume_back("_Handler") &&
          is_contained({"NMI", "HardFault", "MemManage", "BusFault", "UsageFault", "SecureFault",
                        "SVC", "DebugMon", "PendSV", "SysTick"},
                       Name));
}

bool Protection::isVectorTable(const GlobalVariable &Table) {
  const StringRef Section = Table.getSection();
  return Table.hasInitializer() && !Section.contains("_Z") &&
         (Section.contains_insensitive("vector") || Section.contains_insensitive("intvec") ||
          Section.contains_insensitive("isr"));
}

void Protection::protectHandlers(GlobalVariable &Table) {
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

void Protection::protectHotByProfile(Module &M) {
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

bool Protection::matchesGlob(const GlobalValue &Named) const {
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

} // namespace compiler_opt
