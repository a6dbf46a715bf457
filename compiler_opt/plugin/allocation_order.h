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

// In the order of `LearnedPriority::features`.
using OrderWeights = std::array<double, 10>;
using OrdersByFunction = llvm::StringMap<OrderWeights>;

struct LearnedOrder {
  llvm::StringRef Family;
  OrderWeights Weights;
};

#define ORDER(family, ...) {#family, {__VA_ARGS__}},
inline constexpr LearnedOrder LearnedOrders[] = {
#include "orders.def"
};
#undef ORDER

// The orders that this LLVM can use for a family of targets, best first.
llvm::SmallVector<OrderWeights, 8> ordersFor(llvm::StringRef Family);

#if COMPILER_OPT_ORDERS_RANGES

// Gives a live range its weighted sum as its priority. Ranges that LLVM defers stay deferred.
class LearnedPriority : public llvm::RegAllocPriorityAdvisor {
public:
  // `Default` is LLVM's advisor for the same function.
  LearnedPriority(const llvm::MachineFunction &MF, const llvm::RAGreedy &RA,
                  llvm::SlotIndexes &Slots, std::unique_ptr<llvm::RegAllocPriorityAdvisor> Default,
                  const OrderWeights &Weights);

  unsigned getPriority(const llvm::LiveInterval &Range) const override;

private:
  static constexpr unsigned NotDeferred = 1U << 31, HasHint = 1U << 30; // In LLVM's priority.

  OrderWeights features(const llvm::LiveInterval &Range, bool IsHinted) const;

  std::unique_ptr<llvm::RegAllocPriorityAdvisor> Default;
  OrderWeights Weights;
};

// Takes the place of LLVM's own analysis. A function that chose no order gets LLVM's advisor.
class OrderAnalysis : public llvm::RegAllocPriorityAdvisorAnalysisLegacy {
public:
  explicit OrderAnalysis(const OrdersByFunction &Chosen);

private:
  class ByFunction;

  void getAnalysisUsage(llvm::AnalysisUsage &Usage) const override;
  bool doInitialization(llvm::Module &M) override;

  const OrdersByFunction *Chosen;
  std::unique_ptr<llvm::RegAllocPriorityAdvisorAnalysisLegacy> Default;
};

#endif

} // namespace compiler_opt
