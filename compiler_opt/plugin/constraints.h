// The constraints that come with a policy. policy/constraints.py says what each one means.
#pragma once

#include "llvm/ADT/StringSet.h"
#include "llvm/IR/GlobalValue.h"

namespace compiler_opt {
using namespace llvm;

struct Constraints {
  bool IsChecked = false, MayGrowStack = false;
  StringSet<> Globs, Protected, Unsteered, NotOutlined;
};

// The name that constraints use. LLVM adds suffixes such as ".1" and ".llvm.123" to local names,
// and those change from build to build. A leading \1 marks a name that is not to be mangled.
inline StringRef baseName(const GlobalValue &Named) {
  return Named.getName().ltrim('\1').split('.').first;
}

} // namespace compiler_opt
