#include "ordering.h"

namespace compiler_opt {
using namespace llvm;

bool Ordering::covers(const Function &Caller, const Function &Callee) const {
  return (Mark.of(Caller) & Inside) || coversCallsTo(Callee) ||
         Replaceable.contains(Callee.getName()) || Replaceable.lookup(Caller.getName());
}

void Ordering::find(Module &M, bool AtLink) {
  const Triple Target(M.getTargetTriple());
  const TargetLibraryInfoImpl Library(Target);
  for (Function &F : M) {
    if (F.isDeclaration())
      continue;
    // A function that was marked before the link may have callers and callees that are new here.
    unsigned Found = Mark.of(F) & (Helpers | Spreads);
    for (const Instruction &Each : instructions(F))
      Found |= marksFor(Each);
    // In its own `memset`, a program must not keep a helper whose loop LLVM turns into a
    // `memset`.
    if (LibFunc Known{}; !F.hasLocalLinkage() && Library.getLibFunc(F.getName(), Known))
      Found |= Calls | Helpers;
    if (Found)
      order(F, Found);
    if (!AtLink && F.hasExternalLinkage())
      noteGlobal(F);
  }
  if (!Given.CallsIn.empty() || !Given.CallsTo.empty())
    for (GlobalValue &Named : M.global_values())
      if (auto *F = dyn_cast_or_null<Function>(Named.getAliaseeObject()); F && !F->isDeclaration())
        markByName(*F, baseName(Named));
  if (Log.takesNotes() && isBareMetal(Target))
    noteCalls(M);
}

void Ordering::noteInlining(Function &Caller, const Function &Callee) {
  if ((Mark.of(Callee) & Spreads) && !(Mark.of(Caller) & Spreads))
    order(Caller, Barrier);
}

unsigned Ordering::marksFor(const Instruction &Each) {
  const auto *Call = dyn_cast<CallBase>(&Each);
  if (!Call)
    return 0;
  // Any assembly may define a label, which a copy would repeat, or need a constant argument.
  // An empty one with operands, such as Rust's `black_box`, only hides a value from the
  // optimiser.
  if (const auto *Assembly = dyn_cast<InlineAsm>(Call->getCalledOperand())) {
    const bool OnlyHides = Assembly->getAsmString().empty() && !Call->arg_empty();
    return Assembly->hasSideEffects() && !OnlyHides ? Barrier : Calls;
  }
  // Inlining can move a variable into a register, which a `longjmp` then resets.
  if (Call->hasFnAttr(Attribute::ReturnsTwice))
    return Calls | Helpers;
  const Function *Callee = Call->getCalledFunction();
  if (!Callee)
    return 0;
  switch (Callee->getIntrinsicID()) {
  case Intrinsic::returnaddress: // These give another answer once they are inlined.
  case Intrinsic::addressofreturnaddress:
  case Intrinsic::frameaddress:
  case Intrinsic::eh_dwarf_cfa:
  case Intrinsic::read_register:
    return Calls;
  case Intrinsic::x86_sse2_pause: // A hint in a spin loop, which changes no state.
    return 0;
  case Intrinsic::write_register:
  case Intrinsic::read_volatile_register:
  case Intrinsic::set_rounding:
    return Barrier;
  default:
    return touchesMachineState(*Callee, *Call) ? Barrier : 0;
  }
}

bool Ordering::touchesMachineState(const Function &Callee, const CallBase &Call) {
  if (Callee.isIntrinsic())
    return Callee.isTargetIntrinsic() && Call.mayHaveSideEffects() && !Call.onlyAccessesArgMemory();
  const StringRef Name = Callee.getName();
  return Name.starts_with("fe") && (Name.ends_with("round") || Name.ends_with("env") ||
                                    Name.ends_with("except") || Name.ends_with("exceptflag"));
}

bool Ordering::isLikelyInlined(const Function &F) {
  return isInlinable(F) && (F.hasFnAttribute(Attribute::AlwaysInline) || hasOneLocalUse(F) ||
                            F.getInstructionCount() <= LargestWrapper);
}

void Ordering::order(Function &Root, unsigned Bits) {
  Mark.add(Root, Bits);
  for (SmallVector<Function *, 8> Pending{&Root}; !Pending.empty() && (Bits & Helpers);) {
    Function &F = *Pending.pop_back_val();
    Log.note("ordered", baseName(F));
    markInside(F, true);
    if ((Bits & Spreads) && isLikelyInlined(F))
      for (Use &Each : F.uses())
        if (directCall(Each))
          if (Function *Caller = cast<CallBase>(Each.getUser())->getFunction();
              Mark.add(*Caller, Barrier))
            Pending.push_back(Caller);
  }
}

void Ordering::markInside(Function &Root, bool WithHelpers) {
  Mark.add(Root, Inside);
  SmallPtrSet<Function *, 16> Visited{&Root};
  SeenConstants Seen;
  for (SmallVector<Function *, 16> Pending{&Root}; !Pending.empty();)
    for (Instruction &Each : instructions(*Pending.pop_back_val()))
      forEachFunction(Each, Seen, [&](Function &Used) {
        if (!isInlinable(Used) || !Visited.insert(&Used).second)
          return;
        const bool IsHelper = WithHelpers && isLikelyInlined(Used);
        Mark.add(Used, IsHelper ? Calls | Inside : Calls);
        if (IsHelper)
          Pending.push_back(&Used);
      });
}

void Ordering::noteGlobal(Function &F) {
  Log.note("global", baseName(F));
  if (!Given.IsChecked && isInlinable(F) && any_of(F.uses(), directCall))
    Replaceable[F.getName()] = isLikelyInlined(F);
}

void Ordering::markByName(Function &F, StringRef Name) const {
  if (Given.CallsIn.contains(Name))
    markInside(F, false);
  if (Given.CallsIn.contains(Name) || Given.CallsTo.contains(Name))
    Mark.add(F, Calls);
}

void Ordering::noteCalls(Module &M) {
  SeenConstants VectorTables;
  for (GlobalVariable &Table : M.globals())
    if (Table.hasSection())
      VectorTables.insert(&Table);
  for (Function &F : M) {
    SeenConstants Seen = VectorTables;
    for (Instruction &Each : instructions(F))
      forEachFunction(Each, Seen, [&](Function &Used) {
        if (!Used.isIntrinsic())
          Log.note("calls", baseName(F) + " " + baseName(Used));
      });
  }
  for (GlobalAlias &Alias : M.aliases())
    if (const auto *F = dyn_cast_or_null<Function>(Alias.getAliaseeObject()))
      Log.note("calls", baseName(Alias) + " " + baseName(*F));
  if (GlobalVariable *Constructors = M.getNamedGlobal("llvm.global_ctors"))
    forEachFunction(*Constructors, VectorTables,
                    [&](Function &F) { Log.note("constructor", baseName(F)); });
}

} // namespace compiler_opt
