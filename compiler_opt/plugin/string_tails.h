// Makes a string literal share the tail of a longer one, as lld's -O2 does for a whole link.
#pragma once

#include "llvm/ADT/STLExtras.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Module.h"

#include <string>
#include <vector>

namespace compiler_opt {
using namespace llvm;

// The text of a literal whose address means nothing, with its zero. It is empty for other globals.
inline StringRef literalText(const GlobalVariable &Global) {
  const auto *Text = dyn_cast_or_null<ConstantDataArray>(
      Global.hasDefinitiveInitializer() ? Global.getInitializer() : nullptr);
  const bool IsPlain = Global.isConstant() && Global.hasLocalLinkage() && !Global.hasComdat() &&
                       Global.hasGlobalUnnamedAddr() && !Global.hasSection() &&
                       !Global.hasImplicitSection() && !Global.isThreadLocal() &&
                       !Global.getAddressSpace() && Global.getAlign().valueOrOne() == 1;
  return IsPlain && Text && Text->isCString() ? Text->getAsString() : "";
}

inline void shareStringTails(Module &M) {
  SmallVector<GlobalValue *, 8> Kept;
  for (const bool CompilerUsed : {false, true})
    collectUsedGlobalVariables(M, Kept, CompilerUsed);
  std::vector<std::pair<std::string, GlobalVariable *>> Reversed;
  for (GlobalVariable &Global : M.globals())
    if (const StringRef Text = literalText(Global);
        !Text.empty() && !Global.use_empty() && !is_contained(Kept, &Global))
      Reversed.emplace_back(std::string(reverse(Text).begin(), reverse(Text).end()), &Global);
  stable_sort(Reversed,
              [](const auto &Left, const auto &Right) { return Left.first > Right.first; });
  StringRef Longer;
  GlobalVariable *Host = nullptr;
  Type *Byte = Type::getInt8Ty(M.getContext());
  for (const auto &[Text, Global] : Reversed) {
    if (!Longer.starts_with(Text)) {
      Longer = Text;
      Host = Global;
      continue;
    }
    Constant *Offset =
        ConstantInt::get(Type::getInt32Ty(M.getContext()), Longer.size() - Text.size());
    Global->replaceAllUsesWith(ConstantExpr::getInBoundsGetElementPtr(Byte, Host, Offset));
    Global->eraseFromParent();
  }
}

} // namespace compiler_opt
