// What the plugin knows of Rust: names that outlast a symbol's hash, and its standard library.
#pragma once

#include "names.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/StructuralHash.h"

#include <tuple>
#include <vector>

namespace compiler_opt {

// By symbol. The instances of a generic function may share a path, so they are numbered in an order
// that their code gives, since rustc's own order depends on the hashes.
inline StringMap<std::string> lastingRustNames(const Module &M) {
  std::vector<std::tuple<std::string, unsigned, uint64_t, size_t, StringRef>> Found;
  for (const Function &F : M)
    if (std::string Path = rustName(F.getName()); !Path.empty())
      Found.emplace_back(Path, F.getInstructionCount(), StructuralHash(F), Found.size(),
                         F.getName());
  sort(Found);
  StringMap<std::string> Names;
  StringMap<unsigned> Counts;
  for (const auto &[Path, Size, Shape, Place, Symbol] : Found) {
    const unsigned Earlier = Counts[Path]++;
    Names[Symbol] = Earlier ? Path + "." + utostr(Earlier) : Path;
  }
  return Names;
}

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
