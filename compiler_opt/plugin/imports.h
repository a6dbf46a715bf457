// Asks the policy whether ThinLTO may import a function into other modules. What an imported
// function names must stay visible, so its own module can then no longer remove or change that.
//
// Those bytes land in other modules, where no probe can read them, so training does not learn this
// decision. A policy may have the import rule: no import of a function that names a function or a
// local variable of its module, unless it is a wrapper, which is one block with at most one call.
//
// The link decides from summaries, before any plugin runs. It cannot rename a local variable that
// has a section, so it imports no function that names one. The compile gives the function a dead
// instruction that does. `noinline` would serve too, but a link without the plugin would obey it.
#pragma once

#include "module_state.h"
#include "summary.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/PassManager.h"

namespace compiler_opt {

// The last pass of a compile.
class ImportGate : public llvm::PassInfoMixin<ImportGate> {
public:
  explicit ImportGate(ModuleState &State) : State(&State) {}

  llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &);

  // LLVM would remove them too, but only after the features have counted them.
  static void removeMarks(llvm::Module &M);

private:
  static constexpr llvm::StringLiteral AnchorName = "compiler-opt.anchor";

  static llvm::GlobalVariable *anchor(llvm::Module &M);

  bool isImportable(const llvm::Function &F) const;

  // A function that the module defines, or a variable that only it can see.
  static bool isOwn(const llvm::Value *Operand);

  bool skips(llvm::Function &F) const;

  ModuleState *State;
};

} // namespace compiler_opt
