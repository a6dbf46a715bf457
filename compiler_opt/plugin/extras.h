// Asks the policy whether to add something of extras.def for one function.
#pragma once

#include "module_state.h"
#include "patterns.h"

#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/PassManager.h"

#include <vector>

namespace compiler_opt {

// In a smaller function a pass has too little to change to be worth a question.
inline constexpr int32_t FewestInstructions = 16;

// The questions about one function, as it is when this is made.
class ExtraQuestions {
public:
  ExtraQuestions(ModuleState &State, llvm::Function &F);

  bool hasBranchesToWeigh() const;

  uint32_t ask(Feature Flag, llvm::StringRef Name, uint32_t Actions = 2);

private:
  ModuleState &State;
  llvm::Function &F;
  Summary Body;
  Features Shared{};
};

// It is called before the first pass. A function at -Os may be compiled as at -Oz.
void chooseMinSize(ModuleState &State, llvm::Module &M);

// The last pass before the code generator.
class LastHints : public llvm::PassInfoMixin<LastHints> {
public:
  explicit LastHints(ModuleState &State) : State(&State) {}

  llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &MAM);

private:
  static constexpr uint32_t KindsOfOdds = 5; // llvm/sites.py has the same number.

  void chooseOdds(llvm::Function &F, llvm::FunctionAnalysisManager &FAM);

  // Branch odds steer block placement and register allocation, and LLVM's guesses are for speed.
  static void setOdds(llvm::Function &F, uint32_t Kind);

  // As -msave-restore does. Under the ABIs of RV32E and RV64E, libgcc's routines take more stack
  // than LLVM expects, so a function would read the wrong words for its arguments.
  void chooseSaveRoutines(llvm::Function &F);

  ModuleState *State;
};

} // namespace compiler_opt
