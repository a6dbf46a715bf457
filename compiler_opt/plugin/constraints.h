// The constraints that come with a policy. policy/constraints.py says what each one means.
#pragma once

#include "names.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/TargetParser/Triple.h"

namespace compiler_opt {
using namespace llvm;

struct Constraints {
  bool IsChecked = false, MayGrowStack = false;
  bool NeedsFitting = false; // It is in a user's build, and was not fitted to a link.
  StringSet<> Globs, Protected, CallsIn, CallsTo, Sources, Hosts, Unsteered, NotOutlined;
};

// llvm/cc1.py lists the same operating systems.
inline bool isBareMetal(const Triple &Target) {
  return Target.isOSBinFormatELF() &&
         !is_contained({Triple::Linux, Triple::FreeBSD, Triple::KFreeBSD, Triple::NetBSD,
                        Triple::OpenBSD, Triple::DragonFly, Triple::Fuchsia, Triple::Solaris,
                        Triple::Haiku, Triple::Hurd},
                       Target.getOS());
}

} // namespace compiler_opt
