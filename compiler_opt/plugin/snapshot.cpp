#include "snapshot.h"

namespace compiler_opt::snapshot {
using namespace llvm;

bool hasOrigin(const Function &F) { return F.hasFnAttribute(PlaceKey); }

StringRef placeOf(const Function &F) { return F.getFnAttribute(PlaceKey).getValueAsString(); }

Origin originOf(const Function &F) {
  const uint64_t Facts = F.getFnAttributeAsParsedInteger(FactsKey);
  return {placeOf(F).str(), static_cast<int32_t>(Facts >> 3), (Facts & 4) != 0, (Facts & 2) != 0,
          (Facts & 1) != 0};
}

void write(Module &M, raw_ostream &File,
           function_ref<std::optional<Origin>(const Function &)> OriginOf) {
  for (Function &F : M)
    if (const std::optional<Origin> Known = OriginOf(F)) {
      assert(!hasOrigin(F) && "a snapshot is never taken of a snapshot");
      F.addFnAttr(PlaceKey, Known->Place);
      F.addFnAttr(FactsKey, itostr(8LL * Known->FirstSize + 4LL * Known->IsFree +
                                   2LL * Known->ThinLTO + Known->FullLTO));
    }
  // The order of a value's uses affects instruction selection and register allocation.
  WriteBitcodeToFile(M, File, /*ShouldPreserveUseListOrder=*/true);
  for (Function &F : M) {
    F.removeFnAttr(PlaceKey);
    F.removeFnAttr(FactsKey);
  }
}

void select(Module &M, const StringSet<> &Wanted) {
  StripDebugInfo(M);
  for (GlobalAlias &Alias : make_early_inc_range(M.aliases())) {
    Alias.replaceAllUsesWith(Alias.getAliasee());
    Alias.eraseFromParent();
  }
  for (Function &F : M) {
    F.setComdat(nullptr);
    if (Wanted.contains(placeOf(F)))
      F.setName(asWord(placeOf(F)));
    else
      F.removeFnAttr(PlaceKey);
  }
}

void dropUnselected(Module &M, const Function *Running) {
  for (Function &F : M)
    if (&F != Running && !F.isDeclaration() && !hasOrigin(F))
      F.deleteBody();
}

} // namespace compiler_opt::snapshot
