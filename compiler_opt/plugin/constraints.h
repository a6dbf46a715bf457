// The constraints that come with a policy. policy/constraints.py says what each one means.
#pragma once

#include "names.h"

#include "llvm/ADT/StringSet.h"

namespace compiler_opt {
using namespace llvm;

struct Constraints {
  bool IsChecked = false, MayGrowStack = false;
  StringSet<> Globs, Protected, Sources, Unsteered, NotOutlined;
};

} // namespace compiler_opt
