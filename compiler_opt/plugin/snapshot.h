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

// What the plugin knew of one function.
struct Origin {
  std::string Place; // The first three words of its sites: "FUNCTION FILE PHASE".
  int32_t FirstSize = 0;
  bool IsFree = false, ThinLTO = false, FullLTO = false;
};

inline constexpr llvm::StringLiteral PlaceKey = "compiler-opt-place",
                                     FactsKey = "compiler-opt-facts";

bool hasOrigin(const llvm::Function &F);

llvm::StringRef placeOf(const llvm::Function &F);

Origin originOf(const llvm::Function &F);

// `OriginOf` gives nothing for a function that is not steered. The module is left as it was.
void write(llvm::Module &M, llvm::raw_ostream &File,
           llvm::function_ref<std::optional<Origin>(const llvm::Function &)> OriginOf);

// Only the functions at the `Wanted` places keep their origins. Each is renamed to its place, so
// that its bytes can be found in the object.
void select(llvm::Module &M, const llvm::StringSet<> &Wanted);

// Spares the code generator the functions that were not selected. It must have begun, at `Running`,
// since it first merges global variables by the way that all the functions use them.
void dropUnselected(llvm::Module &M, const llvm::Function *Running);

} // namespace compiler_opt::snapshot
