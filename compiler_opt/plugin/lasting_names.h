// Names for the functions whose symbols change from build to build. Sites use them.
#pragma once

#include "names.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/StructuralHash.h"

#include <tuple>
#include <vector>

namespace compiler_opt {

using LastingNames = llvm::StringMap<std::string>; // By symbol.

// The instances of a generic function may share a path, so they are numbered in an order that their
// code gives, since rustc's own order depends on the hashes.
void nameRustFunctions(const llvm::Module &M, LastingNames &Names);

bool hasNumber(llvm::StringRef Symbol);

// Full LTO tells static functions of one name apart by a counter, which almost any change to the
// program moves. They are numbered among themselves instead. A symbol that a pin spells out stays.
void nameNamesakes(const llvm::Module &M, llvm::StringRef Pins, LastingNames &Names);

} // namespace compiler_opt
