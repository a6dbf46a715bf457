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

#include "decider.h"
#include "summary.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/PassManager.h"

namespace compiler_opt {

// The last pass of a compile.
class ImportGate : public PassInfoMixin<ImportGate> {
public:
  explicit ImportGate(Decider &Decide) : Decide(&Decide) {}

  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    if (!Decide->isBeforeThinLink())
      return PreservedAnalyses::all();
    for (Function &F : M)
      if (isImportable(F) && skips(F))
        IRBuilder<>(&F.getEntryBlock(), F.getEntryBlock().begin()).CreateFreeze(anchor(M));
    return M.getNamedGlobal(AnchorName) ? PreservedAnalyses::none() : PreservedAnalyses::all();
  }

  // LLVM would remove them too, but only after the features have counted them.
  static void removeMarks(Module &M) {
    if (GlobalVariable *Anchor = M.getNamedGlobal(AnchorName))
      for (User *Each : make_early_inc_range(Anchor->users()))
        if (auto *Mark = dyn_cast<FreezeInst>(Each))
          Mark->eraseFromParent();
  }

private:
  static constexpr StringLiteral AnchorName = "compiler-opt.anchor";

  static GlobalVariable *anchor(Module &M) {
    Type *Byte = Type::getInt8Ty(M.getContext());
    auto *Anchor = cast<GlobalVariable>(M.getOrInsertGlobal(AnchorName, Byte));
    Anchor->setInitializer(Constant::getNullValue(Byte));
    Anchor->setLinkage(GlobalValue::PrivateLinkage);
    Anchor->setSection("llvm.metadata"); // It is never written to an object file.
    return Anchor;
  }

  bool isImportable(const Function &F) const {
    return !F.isDeclarationForLinker() && Decide->steers(F) && !Ordering::coversCallsTo(F) &&
           !F.hasFnAttribute(Attribute::NoInline) && !F.hasFnAttribute(Attribute::AlwaysInline);
  }

  // A function that the module defines, or a variable that only it can see.
  static bool isOwn(const Value *Operand) {
    const auto *Named = dyn_cast<GlobalValue>(Operand);
    return Named && (isa<Function>(Named) ? !Named->isDeclaration() : Named->hasLocalLinkage());
  }

  bool skips(Function &F) const {
    const Summary Body(F);
    Features Row{};
    Row[is_pass] = Row[pass_import] = 1;
    Row[is_wrapper] = Body.blocks == 1 && Body.calls <= 1;
    Row[names_own_symbol] = any_of(llvm::instructions(F), [](const Instruction &Each) {
      return any_of(Each.operand_values(), isOwn);
    });
    describeCaller(Row, Body, Traits(F));
    return Decide->decide(F, {"skip", "import", 1, pass_import}, Row);
  }

  Decider *Decide;
};

} // namespace compiler_opt
