// Makes one decision: by its pin, else by a program-wide option, else by the network, else as LLVM
// would. It records the decision, and shows it as a remark under -Rpass=compiler-opt.
#pragma once

#include "options.h"
#include "pins.h"
#include "site_names.h"
#include "steering.h"

#include "llvm/IR/DiagnosticInfo.h"

namespace compiler_opt {

// One decision.
struct Question {
  llvm::StringRef Verb, Object;     // The object is a callee or a pass.
  unsigned Nth = 0;                 // With 0, the sites of this name are counted.
  std::optional<Feature> Flag = {}; // Of a pass or an extra. The network needs an input for it.
  bool NeedsPin = false;            // Without a pin, it is left to LLVM and is not recorded.
  uint32_t Actions = 2; // A pin can give any of them. The network chooses between 0 and 1.
  std::optional<bool> ByThreshold = {};    // The answer of a program-wide inline threshold.
  const llvm::Instruction *Call = nullptr; // For the remark's place in the source.
};

class Decider {
public:
  Decider(PolicyFile &Policy, const ModuleFacts &Facts, const Options &Chosen, SiteNames &Names,
          Steering &Steer, Record &Log);

  // Returns the action, which is below `Asked.Actions`. It adds the module's features to `Row`.
  uint32_t decide(llvm::Function &F, const Question &Asked, Features &Row);

private:
  uint32_t withoutPin(const llvm::Function &F, const Question &Asked, const Features &Row,
                      llvm::StringRef Site);

  // Finds the pin whose site is "* * PHASE inline CALLEE *".
  std::optional<Pin> pinOfEveryCall(llvm::StringRef Site) const;

  // Logistic noise makes the comparison a sample. It depends on the site alone, not on threads.
  double threshold(llvm::StringRef Site) const;

  static void remark(const llvm::Function &F, const Question &Asked, uint32_t Action,
                     uint32_t Theirs, bool Pinned);

  PolicyFile &Policy;
  const ModuleFacts &Facts;
  const Options &Chosen;
  SiteNames &Names;
  Steering &Steer;
  Record &Log;
};

} // namespace compiler_opt
