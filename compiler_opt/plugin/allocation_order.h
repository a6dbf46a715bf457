// Chooses the order in which the greedy register allocator takes a function's live ranges.
//
// An order is a weighted sum of a live range's features, and the highest sum goes first. Any order
// gives a correct allocation. orders.def has the learned weights for each family of targets.
#pragma once

#include "arithmetic.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Function.h"

#include <array>

// LLVM 21 gave plugins a way into the code generator's pipeline.
#if __has_include("llvm/Target/RegisterTargetPassConfigCallback.h")
#define COMPILER_OPT_ORDERS_RANGES 1
#include "llvm/CodeGen/LiveIntervals.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/RegAllocPriorityAdvisor.h"
#include "llvm/CodeGen/RegisterClassInfo.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Target/RegisterTargetPassConfigCallback.h"
#else
#define COMPILER_OPT_ORDERS_RANGES 0
#endif

namespace compiler_opt {
using namespace llvm;

// In the order of `LearnedPriority::features`.
using OrderWeights = std::array<double, 10>;
using OrdersByFunction = StringMap<OrderWeights>;

struct LearnedOrder {
  StringRef Family;
  OrderWeights Weights;
};

#define ORDER(family, ...) {#family, {__VA_ARGS__}},
inline constexpr LearnedOrder LearnedOrders[] = {
#include "orders.def"
};
#undef ORDER

// The orders that this LLVM can use for a family of targets, best first.
inline SmallVector<OrderWeights, 8> ordersFor(StringRef Family) {
  SmallVector<OrderWeights, 8> Found;
  for (const LearnedOrder &Each : LearnedOrders)
    if (COMPILER_OPT_ORDERS_RANGES && Each.Family == Family)
      Found.push_back(Each.Weights);
  return Found;
}

#if COMPILER_OPT_ORDERS_RANGES

class LearnedPriority : public RegAllocPriorityAdvisor {
public:
  LearnedPriority(const MachineFunction &MF, const RAGreedy &RA, SlotIndexes &Slots,
                  const OrderWeights &Weights)
      : RegAllocPriorityAdvisor(MF, RA, &Slots), Default(MF, RA, &Slots), Weights(Weights) {}

  unsigned getPriority(const LiveInterval &Range) const override {
    const unsigned Theirs =
        static_cast<const RegAllocPriorityAdvisor &>(Default).getPriority(Range);
    if (!(Theirs & NotDeferred) || Range.empty())
      return Theirs;
    const OrderWeights Values = features(Range, Theirs & HasHint);
    double Sum = 0;
    for (size_t Index = 0; Index < Values.size(); ++Index)
      Sum += Weights[Index] * Values[Index];
    return NotDeferred | static_cast<unsigned>((std::clamp(Sum, -1e3, 1e3) + 1e3) * 1e6);
  }

private:
  static constexpr unsigned NotDeferred = 1U << 31, HasHint = 1U << 30; // In LLVM's priority.

  OrderWeights features(const LiveInterval &Range, bool IsHinted) const {
    double Uses = 1, Copies = 1;
    for (const MachineInstr &Each : MRI->reg_nodbg_instructions(Range.reg())) {
      ++Uses;
      Copies += Each.isCopy();
    }
    BitVector Usable;
    const bool CrossesCall = LIS->checkRegMaskInterference(Range, Usable);
    const double Global = LIS->intervalIsInOneMBB(Range) ? 0 : 1, Local = 1 - Global;
    const double Length =
        exact::log(1 + static_cast<double>(Range.getSize()) / SlotIndex::InstrDist);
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

  DefaultPriorityAdvisor Default;
  OrderWeights Weights;
};

// Takes the place of LLVM's own analysis. A function that chose no order gets LLVM's advisor.
class OrderAnalysis : public RegAllocPriorityAdvisorAnalysisLegacy {
public:
  explicit OrderAnalysis(const OrdersByFunction &Chosen)
      : RegAllocPriorityAdvisorAnalysisLegacy(AdvisorMode::Default) {
    Provider = std::make_unique<ByFunction>(Chosen);
  }

private:
  struct ByFunction : RegAllocPriorityAdvisorProvider {
    explicit ByFunction(const OrdersByFunction &Chosen)
        : RegAllocPriorityAdvisorProvider(AdvisorMode::Default), Chosen(&Chosen) {}

    std::unique_ptr<RegAllocPriorityAdvisor>
    getAdvisor(const MachineFunction &MF, const RAGreedy &RA, SlotIndexes &Slots) override {
      const auto Found = Chosen->find(MF.getName());
      if (Found == Chosen->end())
        return std::make_unique<DefaultPriorityAdvisor>(MF, RA, &Slots);
      return std::make_unique<LearnedPriority>(MF, RA, Slots, Found->second);
    }

    const OrdersByFunction *Chosen;
  };

  void getAnalysisUsage(AnalysisUsage &Usage) const override {
    Usage.addRequired<SlotIndexesWrapperPass>();
    RegAllocPriorityAdvisorAnalysisLegacy::getAnalysisUsage(Usage);
  }
};

#endif

} // namespace compiler_opt
