// Finds the functions of Rust's standard library, which a policy may mark for size.
#pragma once

#include "names.h"

#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Module.h"

namespace compiler_opt {

// Rust's standard library comes compiled for speed or at opt-level=s, whatever the profile says.
// Its debug information tells it from a crate that the user has chosen to build for speed.
bool isPrebuiltRust(const llvm::Function &F);

bool isRustForSize(const llvm::Module &M);

} // namespace compiler_opt
