#include "module_facts.h"

namespace compiler_opt {
using namespace llvm;

void ModuleFacts::read(const Module &M) {
  Target = Triple(M.getTargetTriple());
  Family = targetFamily(Target);
  if (IsTrial)
    return readSnapshot(M);
  for (const Function &F : M) {
    int32_t Count = 0;
    for (const BasicBlock &Block : F)
      Count += static_cast<int32_t>(Block.sizeWithoutDebug());
    if (Count)
      First[F.getName()] = {Count, static_cast<int32_t>(count_if(F.uses(), directCall))};
    Size += Count;
  }
  // Clang marks a module that is for LTO before its first pass, and the link keeps the marks.
  // Rustc leaves no mark, but full LTO's merged module always has the same name.
  IsMerged = M.getModuleIdentifier() == "ld-temp.o";
  FullLTO = M.getModuleFlag("ThinLTO") || IsMerged;
  ThinLTO = !FullLTO && M.getModuleFlag("EnableSplitLTOUnit") != nullptr;
}

void ModuleFacts::describe(Features &Row) const {
  assert(!Family.empty() && "a decision comes before the module is read");
  assert(!(ThinLTO && FullLTO) && "a module has one kind of LTO");
  Row[at_link] = AtLink;
  Row[thin_lto] = ThinLTO;
  Row[full_lto] = FullLTO;
  Row[is_x86] = Target.isX86();
  Row[is_arm] = Target.isARM() || Target.isThumb();
  Row[is_thumb1] = Family == "thumb1";
  Row[is_aarch64] = Target.isAArch64();
  Row[is_riscv] = Target.isRISCV();
}

void ModuleFacts::readSnapshot(const Module &M) {
  for (const Function &F : make_filter_range(M, snapshot::hasOrigin)) {
    const snapshot::Origin Known = snapshot::originOf(F);
    First[F.getName()].Size = Known.FirstSize;
    AtLink = StringRef(Known.Place).ends_with(" link");
    ThinLTO = Known.ThinLTO;
    FullLTO = Known.FullLTO;
  }
  IsMerged = AtLink && FullLTO;
}

} // namespace compiler_opt
