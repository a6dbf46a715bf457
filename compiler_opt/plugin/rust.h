// Finds the functions of Rust's standard library, which a policy may mark for size.
#pragma once

#include "names.h"

#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Module.h"

namespace compiler_opt {

// Rust's standard library comes compiled for speed or at opt-level=s, whatever the profile says.
// Its debug information tells it from a crate that the user has chosen to build for speed.
inline bool isPrebuiltRust(const Function &F) {
  if (F.isDeclaration() || F.hasMinSize() || F.hasOptNone() || rustName(F.getName()).empty())
    return false;
  const DISubprogram *Debug = F.getSubprogram();
  const StringRef Unit = Debug && Debug->getUnit() ? Debug->getUnit()->getFilename() : "";
  return F.hasOptSize() || Unit.starts_with("/rust/deps/") || Unit.starts_with("library/") ||
         (Unit.contains("/rustc") && Unit.contains("/library/"));
}

inline bool isRustForSize(const Module &M) {
  return any_of(M, [](const Function &F) {
    return F.hasMinSize() && !F.hasFnAttribute(Attribute::Cold) && !rustName(F.getName()).empty();
  });
}

} // namespace compiler_opt
