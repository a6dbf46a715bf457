// A snapshot is a module's optimised bitcode, from which a trial runs the code generator alone:
//
//   ld.lld -r SNAPSHOT… --lto-newpm-passes=compiler-opt-hints --load-pass-plugin=STEM.so
//
// Each steered function carries what the plugin knew of it, so that the trial meets the same sites
// and the same features as the build did. reward/code_generator.py runs the trials.
#pragma once

#include "names.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/raw_ostream.h"

#include <optional>
#include <string>

namespace compiler_opt::snapshot {
using namespace llvm;

// What the plugin knew of one function.
struct Origin {
  std::string Place; // The first three words of its sites: "FUNCTION FILE PHASE".
  int32_t FirstSize = 0;
  bool IsFree = false, ThinLTO = false, FullLTO = false;
};

inline constexpr StringLiteral PlaceKey = "compiler-opt-place", FactsKey = "compiler-opt-facts";

inline bool hasOrigin(const Function &F) { return F.hasFnAttribute(PlaceKey); }

inline StringRef placeOf(const Function &F) {
  return F.getFnAttribute(PlaceKey).getValueAsString();
}

inline Origin originOf(const Function &F) {
  const uint64_t Facts = F.getFnAttributeAsParsedInteger(FactsKey);
  return {placeOf(F).str(), static_cast<int32_t>(Facts >> 3), (Facts & 4) != 0, (Facts & 2) != 0,
          (Facts & 1) != 0};
}

// `OriginOf` gives nothing for a function that is not steered. The module is left as it was.
inline void write(Module &M, raw_ostream &File,
                  function_ref<std::optional<Origin>(const Function &)> OriginOf) {
  for (Function &F : M)
    if (const std::optional<Origin> Known = OriginOf(F)) {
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

// Only the functions at the `Wanted` places keep their origins. Each is renamed to its place, so
// that its bytes can be found in the object.
inline void select(Module &M, const StringSet<> &Wanted) {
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

// Spares the code generator the functions that were not selected. It must have begun, at `Running`,
// since it first merges global variables by the way that all the functions use them.
inline void dropUnselected(Module &M, const Function *Running) {
  for (Function &F : M)
    if (&F != Running && !F.isDeclaration() && !hasOrigin(F))
      F.deleteBody();
}

} // namespace compiler_opt::snapshot
