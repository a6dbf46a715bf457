#include "summary.h"

namespace compiler_opt {
using namespace llvm;

Summary::Summary(const Function &F) {
  SmallPtrSet<const BasicBlock *, 32> Seen;
  for (const BasicBlock &Block : F) {
    ++blocks;
    Seen.insert(&Block);
    for (const Instruction &Each : Block)
      if (!Each.isDebugOrPseudoInst())
        count(Each);
    for (const BasicBlock *Next : successors(&Block))
      back_edges += Seen.contains(Next);
  }
}

void Summary::inlineCall(const Summary &Callee) {
#define ADD(name, ...) name += Callee.name;
  COUNTS(ADD)
  instructions -= 2; // The call and the return.
  --calls;
  --blocks;
  CodeSize.reset();
}

void Summary::count(const Instruction &Each) {
  ++instructions;
  if (const auto *Call = dyn_cast<CallBase>(&Each); Call && !isa<IntrinsicInst>(Call)) {
    ++calls;
    call_arguments += static_cast<int32_t>(Call->arg_size());
    for (const Value *Argument : Call->args())
      global_operands += isa<GlobalValue>(Argument);
  } else if (const Value *Address = getLoadStorePointerOperand(&Each)) {
    global_operands += isa<Constant>(Address);
  } else if (const auto *Switch = dyn_cast<SwitchInst>(&Each)) {
    switch_cases += static_cast<int32_t>(Switch->getNumCases());
  }
  if (const auto *Slot = dyn_cast<AllocaInst>(&Each))
    if (const auto Bytes = Slot->getAllocationSize(Each.getModule()->getDataLayout()))
      frame_bytes +=
          static_cast<int32_t>(std::min<uint64_t>(Bytes->getKnownMinValue(), LargestSlot));
  invokes += isa<InvokeInst>(Each);
  landing_pads += isa<LandingPadInst>(Each);
  allocas += isa<AllocaInst>(Each);
  loads += isa<LoadInst>(Each);
  stores += isa<StoreInst>(Each);
  phis += isa<PHINode>(Each);
  selects += isa<SelectInst>(Each);
  conditions += isa<CmpInst>(Each);
  addresses += isa<GetElementPtrInst>(Each);
  unreachables += isa<UnreachableInst>(Each);
  float_operations += Each.getType()->isFloatingPointTy();
}

const CallBase *directCall(const Use &Each) {
  const auto *Call = dyn_cast<CallBase>(Each.getUser());
  return Call && Call->isCallee(&Each) ? Call : nullptr;
}

Traits::Traits(const Function &F, const CallBase *Asked, const KeptCalls *Kept) {
  constexpr int32_t MostUses = 48; // So that a much-used callee takes constant time.
  for (const Use &Each : F.uses()) {
    const CallBase *Call = directCall(Each);
    ++(Call ? direct_calls : other_uses);
    if (Call && Asked) {
      CallsFromCaller += Call->getFunction() == Asked->getFunction();
      IsHeld |= Call != Asked && Kept->count(Call);
    }
    if (direct_calls + other_uses == MostUses)
      break;
  }
  StringRef Name = F.getName();
  arguments = static_cast<int32_t>(F.arg_size());
  is_local = F.hasLocalLinkage();
  is_link_once = F.hasLinkOnceLinkage();
  is_imported = F.hasAvailableExternallyLinkage();
  is_weak = F.hasWeakLinkage();
  is_promoted = Name.contains(".llvm."); // It was local until ThinLTO's link.
  goes_away = (is_local || is_link_once) && !other_uses;
  no_unwind = F.doesNotThrow();
  no_return = F.doesNotReturn();
  inline_hint = F.hasFnAttribute(Attribute::InlineHint);
  is_cxx = Name.consume_front("_Z");
  Name = Name.ltrim("NK");
  in_std = is_cxx && (Name.starts_with("S") || Name.starts_with("9__gnu_cxx"));
}

void describeCaller(Features &Row, const Summary &Body, const Traits &Head) {
#define CALLER_COUNT(name, ...) Row[caller_##name] = Body.name;
#define CALLER_TRAIT(name, ...) Row[caller_##name] = Head.name;
  COUNTS(CALLER_COUNT)
  TRAITS(CALLER_TRAIT)
}

void describeCallee(Features &Row, const Summary &Body, const Traits &Head) {
#define CALLEE_COUNT(name, ...) Row[callee_##name] = Body.name;
#define CALLEE_TRAIT(name, ...) Row[callee_##name] = Head.name;
  COUNTS(CALLEE_COUNT)
  TRAITS(CALLEE_TRAIT)
}

} // namespace compiler_opt
