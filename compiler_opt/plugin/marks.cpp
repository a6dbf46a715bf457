#include "marks.h"

namespace compiler_opt {
using namespace llvm;

bool Marks::add(Function &F, unsigned Bits) const {
  const unsigned Old = of(F);
  if (Bits & ~Old)
    F.addFnAttr(Name, utostr(Old | Bits));
  return Bits & ~Old;
}

void forEachFunction(User &Start, SeenConstants &Seen, function_ref<void(Function &)> Visit) {
  SmallVector<Value *, 8> Pending(reverse(Start.operand_values()));
  while (!Pending.empty()) {
    auto *Next = dyn_cast<Constant>(Pending.pop_back_val());
    const auto *Variable = dyn_cast_or_null<GlobalVariable>(Next);
    if (auto *F = dyn_cast_or_null<Function>(Next))
      Visit(*F);
    else if (Next && Next->getNumOperands() && (!Variable || Variable->isConstant()) &&
             Seen.insert(Next).second)
      append_range(Pending, reverse(Next->operand_values()));
  }
}

bool isInlinable(const Function &F) {
  return !F.isDeclaration() && !F.isInterposable() && !F.hasFnAttribute(Attribute::NoInline);
}

bool hasOneLocalUse(const Function &F) { return F.hasLocalLinkage() && F.hasOneUse(); }

} // namespace compiler_opt
