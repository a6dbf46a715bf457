// The families of targets for which options are admitted and allocation orders are learned.
#pragma once

#include "llvm/TargetParser/Triple.h"

namespace compiler_opt {

// The name that options.def and orders.def use. llvm/options.py has the same rule.
llvm::StringRef targetFamily(const llvm::Triple &Target);

} // namespace compiler_opt
