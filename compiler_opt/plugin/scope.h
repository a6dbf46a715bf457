// Recognises the modules that a policy was tuned on, so that a bundle leaves all others alone.
//
// A module's signature is its phase, its file's name, and the names of a few functions. It holds no
// path, so it is the same in every checkout, and it survives edits that keep most of those names.
#pragma once

#include "names.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Path.h"

#include <string>
#include <vector>

namespace compiler_opt {

class Signature {
public:
  Signature(const llvm::Module &M, bool AtLink);

  // As `Constraints.sources` stores it.
  std::string text() const;

  // A phase alone stands for all of its modules.
  bool matches(llvm::StringRef Other) const;

private:
  static constexpr size_t MostNames = 8;

  std::string Phase, File;
  llvm::StringSet<> Names;
  std::vector<std::tuple<int, int64_t, std::string>> Ranked;
};

} // namespace compiler_opt
