#include "targets.h"

namespace compiler_opt {
using namespace llvm;

llvm::StringRef targetFamily(const llvm::Triple &Target) {
  using llvm::Triple;
  if (Target.isARM() || Target.isThumb()) {
    const Triple::SubArchType Version = Target.getSubArch();
    const bool IsThumb1 =
        Version == Triple::ARMSubArch_v6m || Version == Triple::ARMSubArch_v8m_baseline;
    return IsThumb1 ? "thumb1" : "arm";
  }
  if (Target.isAArch64())
    return "aarch64";
  if (Target.isRISCV())
    return "riscv";
  return Target.isX86() ? "x86" : "other";
}

} // namespace compiler_opt
