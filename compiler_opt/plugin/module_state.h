// Owns all that the plugin keeps for one module, and runs the steps before and after the optimiser.
// ThinLTO's back ends are threads, and each has a state of its own.
#pragma once

#include "allocation_order.h"
#include "decider.h"
#include "twins.h"

namespace compiler_opt {

class ModuleState {
public:
  PolicyFile Policy;
  Record Log;
  ModuleFacts Facts;
  Options Chosen;
  SiteNames Names;
  Steering Steer;
  Decider Decide;
  Twins Alike; // Under LTO alone.
  llvm::SmallVector<OrderWeights, 8>
      Orders; // The allocation orders that a function may choose from.
  OrdersByFunction ChosenOrders;

  explicit ModuleState(const std::string &Stem);

  // It is called before the first pass.
  void begin(llvm::Module &M);

  // It is called before each pass, with the function that the pass runs on, if there is just one.
  void enter(const llvm::Function *F);

  // It is called after the optimiser if a link is still to come. A fat LTO object comes here again,
  // for its native code.
  void endBeforeLink(llvm::Module &M) const;

  // It is called after the optimiser if the code generator comes next.
  void saveSnapshot(llvm::Module &M) const;

  bool recordsFrames() const { return Policy.TakesNotes || Policy.OmitsSkips || Facts.IsTrial; }

  // Whether an extra's answer could be yes, or is recorded. Otherwise the question is spared.
  bool mayAdd(Feature Extra) const;

private:
  void readOptions();

  bool IsForSize = false; // Any of its functions is compiled for size.
};

} // namespace compiler_opt
