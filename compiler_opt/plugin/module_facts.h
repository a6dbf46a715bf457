// What the plugin knows of the module as a whole: its target, its stage of the build, its size.
#pragma once

#include "feature_list.h"
#include "pins.h"
#include "snapshot.h"
#include "summary.h"
#include "targets.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Module.h"
#include "llvm/TargetParser/Triple.h"

namespace compiler_opt {

struct ModuleFacts {
  bool AtLink = true; // A compile's pipeline clears it as it starts.
  bool ThinLTO = false, FullLTO = false;
  bool IsMerged = false; // It is the one module of a full LTO link.
  bool IsTrial = false;  // Only the code generator runs, on a snapshot.
  llvm::Triple Target;
  llvm::StringRef Family;
  int64_t Size = 0;                   // Instructions, before any pass.
  llvm::StringMap<FirstCounts> First; // By function.

  // Reads a module on which no pass has run. A trial reads what its snapshot has recorded instead.
  void read(const llvm::Module &M);

  bool isBeforeLink() const { return (ThinLTO || FullLTO) && !AtLink; }

  // Whether no other module is being compiled in this process, as ThinLTO's back ends are.
  bool isAlone() const { return !AtLink || IsMerged; }

  // Fills the features that are the same for all of the module's decisions.
  void describe(Features &Row) const;

private:
  void readSnapshot(const llvm::Module &M);
};

} // namespace compiler_opt
