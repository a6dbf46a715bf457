// The names by which sites and constraints know functions. llvm/symbols.py has the same rules.
#pragma once

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/GlobalValue.h"

#include <string>

namespace compiler_opt {

// One part of a path in Rust's legacy mangling, where `$LT$` is `<` and `$u20$` is a space.
std::string unescaped(llvm::StringRef Part);

// A Rust symbol's path, as one word and without its hashes. It is empty for any other symbol.
std::string rustName(llvm::StringRef Symbol);

// The name that constraints use. LLVM adds suffixes such as ".1" and ".llvm.123" to local names,
// and they change from build to build.
std::string baseName(const llvm::GlobalValue &Named);

// A symbol as one word of a site. ThinLTO's suffix holds a hash of the whole module, and \1 marks a
// name that is not to be mangled.
std::string asWord(llvm::StringRef Symbol);

} // namespace compiler_opt
