// Writes one module's decisions beside the policy, for training. llvm/plugin.py reads them.
//
// STEM.X.sites has a line of the features' names, then a line for each decision's site.
// STEM.X.rows has each decision's features, its action, and its marks, as int32.
// STEM.X.bc, if it is asked for, is a snapshot of the module: see snapshot.h.
// STEM.X.notes, if it is asked for, has a line "REASON FUNCTION" for each protected function, and a
// line "inlined CALLEE CALLER" for each call that is inlined, whoever decided it. It also has
// "source SIGNATURE" (scope.h), "outside SIGNATURE" if the policy was not tuned on the module,
// "defines FUNCTION" for each function of the module, and
// "symbol FUNCTION SYMBOL" where a site does not call a function by its symbol. ordering.h adds
// "ordered FUNCTION", "global FUNCTION", "constructor FUNCTION" and "calls CALLER CALLEE", and
// frame_sizes.h adds "frame SYMBOL BYTES CALLS FUNCTION...", where CALLS is "indirect" if it has
// such a call and otherwise "direct", and the functions are those whose address it takes.
#pragma once

#include "feature_list.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

#include <optional>
#include <string>

namespace compiler_opt {

// Does nothing until `open` is called, so a user's build writes no file.
class Record {
public:
  ~Record() { flush(); }

  // Returns false if the files cannot be made.
  bool open(const std::string &Stem, bool WithNotes);

  std::string snapshotPath() const { return Base + ".bc"; }

  bool takesNotes() const { return TakesNotes; }

  void note(llvm::StringRef Kind, const llvm::Twine &Names);

  // For the few notes that a record needs even if none were asked for.
  void noteAlways(llvm::StringRef Kind, const llvm::Twine &Names);

  // `Overrules` says that the action would be another without its pin.
  void add(llvm::StringRef Site, const Features &Row, uint32_t Action, bool Pinned, bool Overrules);

  size_t size() const { return Count; }

  // The pass of the last decision ran and changed nothing, so there is no use in skipping it.
  void markIdle();

  void flush();

private:
  static constexpr int32_t PinnedMark = 1, IdleMark = 2, OverrulesMark = 4;

  struct Decision {
    Features Row;
    int32_t Action, Marks;
  };

  // The last decision waits, since `markIdle` may still change it.
  void writeLast();

  std::optional<llvm::raw_fd_ostream> Sites, Rows, Notes;
  std::optional<Decision> Last;
  std::string Base; // STEM.X
  size_t Count = 0;
  bool TakesNotes = false;
};

} // namespace compiler_opt
