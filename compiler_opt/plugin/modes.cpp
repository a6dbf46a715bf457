#include "modes.h"

namespace compiler_opt {
using namespace llvm;

Modes::Modes(Function &F, const Triple &Target) : F(F), IsX86(Target.isX86()) {
  // Arm's jump tables can take a byte for each entry. The other modes are for x86 alone.
  if (IsX86 || Target.isRISCV())
    for (const Instruction &Each : instructions(F))
      visit(Each);
}

void Modes::choose(function_ref<bool(Feature, StringRef)> Skips) const {
  // Assembly and other calling conventions may claim the frame pointer's register.
  const bool IsOrdinary = IsX86 &&
                          is_contained({CallingConv::C, CallingConv::Fast}, F.getCallingConv()) &&
                          !hasAssembly(F);
  if (IsOrdinary && !hasFramePointer() &&
      Skips(pass_frame_pointer_omission, "frame_pointer_omission"))
    F.addFnAttr("frame-pointer", "all");
  // Under `minsize`, x86 makes a small constant with a push and a pop. That saves two bytes of
  // code, but with no frame pointer it takes six in the unwind table.
  if (IsX86 && small_constants && F.hasMinSize() && F.needsUnwindTableEntry() &&
      !hasFramePointer() && Skips(pass_minsize, "minsize")) {
    F.removeFnAttr(Attribute::MinSize);
    F.addFnAttr(Attribute::OptimizeForSize);
  }
  if (switch_ranges && !F.getFnAttribute("no-jump-tables").getValueAsBool() &&
      Skips(pass_jump_tables, "jump_tables"))
    F.addFnAttr("no-jump-tables", "true");
}

bool Modes::hasAssembly(const Function &F) {
  return any_of(instructions(F), [](const Instruction &Each) {
    const auto *Call = dyn_cast<CallBase>(&Each);
    return Call && Call->isInlineAsm();
  });
}

void Modes::describe(Features &Row) const {
#define MODE_FEATURE(name, ...) Row[Feature::name] = name;
  MODE_COUNTS(MODE_FEATURE)
}

bool Modes::hasFramePointer() const {
  const StringRef Kept = F.getFnAttribute("frame-pointer").getValueAsString();
  return !Kept.empty() && Kept != "none";
}

bool Modes::isSmall(const Value *Operand) {
  const auto *Number = dyn_cast<ConstantInt>(Operand);
  return Number && !Number->isZero() && Number->getValue().isSignedIntN(8);
}

void Modes::visit(const Instruction &Each) {
  if (const auto *Call = dyn_cast<CallBase>(&Each); Call && !isa<IntrinsicInst>(Call)) {
    small_constants += static_cast<int32_t>(count_if(Call->args(), isSmall));
  } else if (isa<PHINode, SelectInst, ReturnInst>(Each)) {
    if (!Each.getType()->isIntegerTy(1) && !Each.getType()->isIntegerTy(8))
      small_constants += static_cast<int32_t>(count_if(Each.operand_values(), isSmall));
  } else if (Each.isIntDivRem()) {
    const auto *Divisor = dyn_cast<ConstantInt>(Each.getOperand(1));
    constant_divisions += Divisor != nullptr;
  } else if (const auto *Store = dyn_cast<StoreInst>(&Each)) {
    const auto *Stored = dyn_cast<Constant>(Store->getValueOperand());
    uniform_stores += Stored && (Stored->isNullValue() || Stored->isAllOnesValue()) &&
                      !Stored->getType()->isIntegerTy(8);
  } else if (const auto *Switch = dyn_cast<SwitchInst>(&Each)) {
    if (Switch->getNumCases() >= FewestCases)
      visitSwitch(*Switch);
  }
}

void Modes::visitSwitch(const SwitchInst &Switch) {
  SmallVector<std::pair<uint64_t, const BasicBlock *>, 32> Cases;
  for (const auto &Case : Switch.cases())
    Cases.emplace_back(Case.getCaseValue()->getLimitedValue(), Case.getCaseSuccessor());
  sort(Cases, less_first());
  ++switch_ranges;
  ++switch_span;
  for (const auto &[Before, Case] : zip(Cases, drop_begin(Cases))) {
    const uint64_t Gap = Case.first - Before.first;
    switch_ranges += Gap > 1 || Case.second != Before.second;
    switch_span += static_cast<int32_t>(std::min(Gap, WidestGap));
  }
}

} // namespace compiler_opt
