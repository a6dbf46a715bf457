// What protection.h and ordering.h share: marks on functions, and a walk over a function's uses.
#pragma once

#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Function.h"
#include "llvm/IR/GlobalVariable.h"

namespace compiler_opt {

// A set of bits in an attribute, which survives into an LTO link and into copies of the function.
struct Marks {
  llvm::StringLiteral Name;

  unsigned of(const llvm::Function &F) const { return F.getFnAttributeAsParsedInteger(Name); }

  // Returns whether any of the bits is new.
  bool add(llvm::Function &F, unsigned Bits) const;
};

using SeenConstants = llvm::SmallPtrSet<const llvm::Constant *, 32>;

// Visits each function that `Start` names. Constant tables count, since LLVM turns a call through
// one into a direct call. A table that is in `Seen` is not entered.
void forEachFunction(llvm::User &Start, SeenConstants &Seen,
                     llvm::function_ref<void(llvm::Function &)> Visit);

bool isInlinable(const llvm::Function &F);

bool hasOneLocalUse(const llvm::Function &F);

} // namespace compiler_opt
