#include "rust.h"

namespace compiler_opt {
using namespace llvm;

bool isPrebuiltRust(const Function &F) {
  if (F.isDeclaration() || F.hasMinSize() || F.hasOptNone() || rustName(F.getName()).empty())
    return false;
  const DISubprogram *Debug = F.getSubprogram();
  const StringRef Unit = Debug && Debug->getUnit() ? Debug->getUnit()->getFilename() : "";
  return F.hasOptSize() || Unit.starts_with("/rust/deps/") || Unit.starts_with("library/") ||
         (Unit.contains("/rustc") && Unit.contains("/library/"));
}

bool isRustForSize(const Module &M) {
  return any_of(M, [](const Function &F) {
    return F.hasMinSize() && !F.hasFnAttribute(Attribute::Cold) && !rustName(F.getName()).empty();
  });
}

} // namespace compiler_opt
