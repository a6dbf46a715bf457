// Writes one module's decisions beside the policy, for training. llvm/plugin.py reads them.
//
// STEM.X.sites has a line of the features' names, then a line for each decision's site.
// STEM.X.rows has each decision's features, its action, and whether a pin gave that, as int32.
#pragma once

#include "feature_list.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

#include <optional>
#include <string>

namespace compiler_opt {
using namespace llvm;

class Record {
public:
  // Returns false if the files cannot be made.
  bool open(const std::string &Stem) {
    int Descriptor = 0;
    SmallString<128> Path;
    if (sys::fs::createUniqueFile(Stem + ".%%%%%%%%.sites", Descriptor, Path))
      return false;
    Sites.emplace(Descriptor, true);
    for (const char *Name : FeatureNames)
      *Sites << Name << ' ';
    *Sites << '\n';
    std::error_code Failure;
    Rows.emplace((Path.str().rsplit('.').first + ".rows").str(), Failure);
    return !Failure;
  }

  void add(StringRef Site, const Features &Row, bool Action, bool Pinned) {
    if (!Sites || !Rows)
      return;
    const int32_t Outcome[] = {Action, Pinned};
    *Sites << Site << '\n';
    Rows->write(reinterpret_cast<const char *>(Row.data()), sizeof Row);
    Rows->write(reinterpret_cast<const char *>(Outcome), sizeof Outcome);
  }

  // lld exits without running destructors.
  void flush() {
    if (Sites && Rows) {
      Sites->flush();
      Rows->flush();
    }
  }

private:
  std::optional<raw_fd_ostream> Sites, Rows;
};

} // namespace compiler_opt
