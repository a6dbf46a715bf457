#include "constraints.h"

namespace compiler_opt {
using namespace llvm;

bool isBareMetal(const Triple &Target) {
  return Target.isOSBinFormatELF() &&
         !is_contained({Triple::Linux, Triple::FreeBSD, Triple::KFreeBSD, Triple::NetBSD,
                        Triple::OpenBSD, Triple::DragonFly, Triple::Fuchsia, Triple::Solaris,
                        Triple::Haiku, Triple::Hurd},
                       Target.getOS());
}

} // namespace compiler_opt
