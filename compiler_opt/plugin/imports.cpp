#include "imports.h"

namespace compiler_opt {
using namespace llvm;

PreservedAnalyses ImportGate::run(Module &M, ModuleAnalysisManager &) {
  if (!State->Facts.ThinLTO || State->Facts.AtLink)
    return PreservedAnalyses::all();
  for (Function &F : M)
    if (isImportable(F) && skips(F))
      IRBuilder<>(&F.getEntryBlock(), F.getEntryBlock().begin()).CreateFreeze(anchor(M));
  return M.getNamedGlobal(AnchorName) ? PreservedAnalyses::none() : PreservedAnalyses::all();
}

void ImportGate::removeMarks(Module &M) {
  if (GlobalVariable *Anchor = M.getNamedGlobal(AnchorName))
    for (User *Each : make_early_inc_range(Anchor->users()))
      if (auto *Mark = dyn_cast<FreezeInst>(Each))
        Mark->eraseFromParent();
}

GlobalVariable *ImportGate::anchor(Module &M) {
  Type *Byte = Type::getInt8Ty(M.getContext());
  auto *Anchor = cast<GlobalVariable>(M.getOrInsertGlobal(AnchorName, Byte));
  Anchor->setInitializer(Constant::getNullValue(Byte));
  Anchor->setLinkage(GlobalValue::PrivateLinkage);
  Anchor->setSection("llvm.metadata"); // It is never written to an object file.
  return Anchor;
}

bool ImportGate::isImportable(const Function &F) const {
  return !F.isDeclarationForLinker() && State->Steer.steers(F) && !Ordering::coversCallsTo(F) &&
         !F.hasFnAttribute(Attribute::NoInline) && !F.hasFnAttribute(Attribute::AlwaysInline);
}

bool ImportGate::isOwn(const Value *Operand) {
  const auto *Named = dyn_cast<GlobalValue>(Operand);
  return Named && (isa<Function>(Named) ? !Named->isDeclaration() : Named->hasLocalLinkage());
}

bool ImportGate::skips(Function &F) const {
  const Summary Body(F);
  Features Row{};
  Row[is_pass] = Row[pass_import] = 1;
  Row[is_wrapper] = Body.blocks == 1 && Body.calls <= 1;
  Row[names_own_symbol] = any_of(llvm::instructions(F), [](const Instruction &Each) {
    return any_of(Each.operand_values(), isOwn);
  });
  describeCaller(Row, Body, Traits(F));
  return State->Decide.decide(F, {"skip", "import", 1, pass_import}, Row);
}

} // namespace compiler_opt
