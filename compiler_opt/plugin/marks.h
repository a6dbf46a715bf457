// What protection.h and ordering.h share: marks on functions, and a walk over a function's uses.
#pragma once

#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Function.h"
#include "llvm/IR/GlobalVariable.h"

namespace compiler_opt {
using namespace llvm;

// A set of bits in an attribute, which survives into an LTO link and into copies of the function.
struct Marks {
  StringLiteral Name;

  unsigned of(const Function &F) const { return F.getFnAttributeAsParsedInteger(Name); }

  // Returns whether any of the bits is new.
  bool add(Function &F, unsigned Bits) const {
    const unsigned Old = of(F);
    if (Bits & ~Old)
      F.addFnAttr(Name, utostr(Old | Bits));
    return Bits & ~Old;
  }
};

using SeenConstants = SmallPtrSet<const Constant *, 32>;

// Visits each function that `Start` names. Constant tables count, since LLVM turns a call through
// one into a direct call. A table that is in `Seen` is not entered.
inline void forEachFunction(User &Start, SeenConstants &Seen,
                            function_ref<void(Function &)> Visit) {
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

inline bool isInlinable(const Function &F) {
  return !F.isDeclaration() && !F.isInterposable() && !F.hasFnAttribute(Attribute::NoInline);
}

inline bool hasOneLocalUse(const Function &F) { return F.hasLocalLinkage() && F.hasOneUse(); }

} // namespace compiler_opt
