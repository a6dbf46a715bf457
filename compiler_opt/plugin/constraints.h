// The constraints that come with a policy. policy/constraints.py says what each one means.
#pragma once

#include "names.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/TargetParser/Triple.h"

namespace compiler_opt {

struct Constraints {
  bool IsChecked = false, MayGrowStack = false;
  bool NeedsFitting = false; // It is in a user's build, and was not fitted to a link.
  llvm::StringSet<> Globs, Protected, CallsIn, CallsTo, Sources, Hosts, Unsteered, NotOutlined;
};

// llvm/cc1.py lists the same operating systems.
bool isBareMetal(const llvm::Triple &Target);

} // namespace compiler_opt
