// Asks the policy whether ThinLTO may import a function into other modules. What an imported
// function names must stay visible, so its own module can then no longer remove or change that.
//
// The link decides from summaries, before any plugin runs, and passes over `noinline` functions.
// So the compile lends a function that attribute, and the back end takes it off again.
#pragma once

#include "decider.h"
#include "summary.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/PassManager.h"

namespace compiler_opt {

class ImportGate : public PassInfoMixin<ImportGate> {
public:
  explicit ImportGate(Decider &Decide) : Decide(&Decide) {}

  // It is the last pass of a compile. No analysis that is still wanted reads the attribute.
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    if (Decide->isBeforeThinLink())
      for (Function &F : M)
        if (isFree(F) && skips(F)) {
          F.addFnAttr(Attribute::NoInline);
          F.addFnAttr(Lent);
        }
    return PreservedAnalyses::all();
  }

  static void restore(Module &M) {
    for (Function &F : M)
      if (F.hasFnAttribute(Lent)) {
        F.removeFnAttr(Attribute::NoInline);
        F.removeFnAttr(Lent);
      }
  }

private:
  static constexpr StringLiteral Lent = "compiler-opt-no-import";

  bool isFree(const Function &F) const {
    return !F.isDeclarationForLinker() && Decide->steers(F) &&
           !F.hasFnAttribute(Attribute::NoInline) && !F.hasFnAttribute(Attribute::AlwaysInline);
  }

  // A function that the module defines, or a variable that only it can see.
  static bool isOwn(const Value *Operand) {
    const auto *Named = dyn_cast<GlobalValue>(Operand);
    return Named && (isa<Function>(Named) ? !Named->isDeclaration() : Named->hasLocalLinkage());
  }

  bool skips(const Function &F) const {
    const Summary Body(F);
    Features Row{};
    Row[is_pass] = Row[pass_import] = 1;
    Row[is_wrapper] = Body.blocks == 1 && Body.calls <= 1;
    Row[names_own_symbol] = any_of(llvm::instructions(F), [](const Instruction &Each) {
      return any_of(Each.operand_values(), isOwn);
    });
    describeCaller(Row, Body, Traits(F));
    return Decide->decide(F, "skip", "import", Row, 1, Decide->knows(pass_import));
  }

  Decider *Decide;
};

} // namespace compiler_opt
