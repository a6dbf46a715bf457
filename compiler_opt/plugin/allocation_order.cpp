#include "allocation_order.h"

namespace compiler_opt {
using namespace llvm;

SmallVector<OrderWeights, 8> ordersFor(StringRef Family) {
  SmallVector<OrderWeights, 8> Found;
  for (const LearnedOrder &Each : LearnedOrders)
    if (COMPILER_OPT_ORDERS_RANGES && Each.Family == Family)
      Found.push_back(Each.Weights);
  return Found;
}

#if COMPILER_OPT_ORDERS_RANGES

LearnedPriority::LearnedPriority(const MachineFunction &MF, const RAGreedy &RA, SlotIndexes &Slots,
                                 const OrderWeights &Weights)
    : RegAllocPriorityAdvisor(MF, RA, &Slots), Default(MF, RA, &Slots), Weights(Weights) {}

unsigned LearnedPriority::getPriority(const LiveInterval &Range) const {
  const unsigned Theirs = static_cast<const RegAllocPriorityAdvisor &>(Default).getPriority(Range);
  if (!(Theirs & NotDeferred) || Range.empty())
    return Theirs;
  const OrderWeights Values = features(Range, Theirs & HasHint);
  double Sum = 0;
  for (size_t Index = 0; Index < Values.size(); ++Index)
    Sum += Weights[Index] * Values[Index];
  return NotDeferred | static_cast<unsigned>((std::clamp(Sum, -1e3, 1e3) + 1e3) * 1e6);
}

OrderWeights LearnedPriority::features(const LiveInterval &Range, bool IsHinted) const {
  double Uses = 1, Copies = 1;
  for (const MachineInstr &Each : MRI->reg_nodbg_instructions(Range.reg())) {
    ++Uses;
    Copies += Each.isCopy();
  }
  BitVector Usable;
  const bool CrossesCall = LIS->checkRegMaskInterference(Range, Usable);
  const double Global = LIS->intervalIsInOneMBB(Range) ? 0 : 1, Local = 1 - Global;
  const double Length = exact::log(1 + static_cast<double>(Range.getSize()) / SlotIndex::InstrDist);
  const SlotIndex First = Indexes->getZeroIndex();
  const double Position = static_cast<double>(First.distance(Range.beginIndex())) /
                          (1 + First.distance(Indexes->getLastIndex()));
  const double Registers = 1 + RegClassInfo.getNumAllocatableRegs(MRI->getRegClass(Range.reg()));
  return {IsHinted ? 1. : 0.,    Global,
          Global * Length,       Local * Length,
          Global * Position,     Local * Position,
          exact::log(Uses),      exact::log(Copies),
          exact::log(Registers), CrossesCall ? 1. : 0.};
}

OrderAnalysis::OrderAnalysis(const OrdersByFunction &Chosen)
    : RegAllocPriorityAdvisorAnalysisLegacy(AdvisorMode::Default) {
  Provider = std::make_unique<ByFunction>(Chosen);
}

void OrderAnalysis::getAnalysisUsage(AnalysisUsage &Usage) const {
  Usage.addRequired<SlotIndexesWrapperPass>();
  RegAllocPriorityAdvisorAnalysisLegacy::getAnalysisUsage(Usage);
}

#endif

} // namespace compiler_opt
