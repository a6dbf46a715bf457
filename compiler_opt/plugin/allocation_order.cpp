#include "allocation_order.h"

#if COMPILER_OPT_ORDERS_RANGES

// The advisor that LLVM made for the function whose `LearnedPriority` is being constructed.
static thread_local const llvm::RegAllocPriorityAdvisor *Original;

// The plugin has to define this constructor of LLVM's. It takes the hidden class RAGreedy, so a
// libLLVM that GCC built, such as conda-forge's, does not export it. The copy constructor is
// deleted, and RAGreedy's header is not installed, so this copies the members of `Original`.
llvm::RegAllocPriorityAdvisor::RegAllocPriorityAdvisor(const MachineFunction &, const RAGreedy &RA,
                                                       SlotIndexes *const Indexes)
    : RA(RA), LIS(Original->LIS), VRM(Original->VRM), MRI(Original->MRI), TRI(Original->TRI),
      RegClassInfo(Original->RegClassInfo), Indexes(Indexes),
      RegClassPriorityTrumpsGlobalness(Original->RegClassPriorityTrumpsGlobalness),
      ReverseLocalAssignment(Original->ReverseLocalAssignment) {}

#endif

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
                                 std::unique_ptr<RegAllocPriorityAdvisor> Default,
                                 const OrderWeights &Weights)
    : RegAllocPriorityAdvisor(MF, RA, &Slots), Default(std::move(Default)), Weights(Weights) {
  assert(this->Default.get() == Original && "the base was copied from another advisor");
}

unsigned LearnedPriority::getPriority(const LiveInterval &Range) const {
  const unsigned Theirs = Default->getPriority(Range);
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

class OrderAnalysis::ByFunction : public RegAllocPriorityAdvisorProvider {
public:
  ByFunction(const OrdersByFunction &Chosen, RegAllocPriorityAdvisorProvider &Default)
      : RegAllocPriorityAdvisorProvider(AdvisorMode::Default), Chosen(&Chosen), Default(&Default) {}

  std::unique_ptr<RegAllocPriorityAdvisor> getAdvisor(const MachineFunction &MF, const RAGreedy &RA,
                                                      SlotIndexes &Slots) override {
    std::unique_ptr<RegAllocPriorityAdvisor> Theirs = Default->getAdvisor(MF, RA, Slots);
    const auto Found = Chosen->find(MF.getName());
    if (Found == Chosen->end())
      return Theirs;
    Original = Theirs.get();
    return std::make_unique<LearnedPriority>(MF, RA, Slots, std::move(Theirs), Found->second);
  }

private:
  const OrdersByFunction *Chosen;
  RegAllocPriorityAdvisorProvider *Default;
};

OrderAnalysis::OrderAnalysis(const OrdersByFunction &Chosen)
    : RegAllocPriorityAdvisorAnalysisLegacy(AdvisorMode::Default), Chosen(&Chosen),
      Default(static_cast<RegAllocPriorityAdvisorAnalysisLegacy *>(
          callDefaultCtor<RegAllocPriorityAdvisorAnalysisLegacy>())) {}

bool OrderAnalysis::doInitialization(Module &M) {
  static_cast<Pass &>(*Default).doInitialization(M);
  Provider = std::make_unique<ByFunction>(*Chosen, Default->getProvider());
  return false;
}

void OrderAnalysis::getAnalysisUsage(AnalysisUsage &Usage) const {
  Usage.addRequired<SlotIndexesWrapperPass>();
  RegAllocPriorityAdvisorAnalysisLegacy::getAnalysisUsage(Usage);
}

#endif

} // namespace compiler_opt
