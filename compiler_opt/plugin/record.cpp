#include "record.h"

namespace compiler_opt {
using namespace llvm;

bool Record::open(const std::string &Stem, bool WithNotes) {
  int Descriptor = 0;
  SmallString<128> Path;
  if (sys::fs::createUniqueFile(Stem + ".%%%%%%%%.sites", Descriptor, Path))
    return false;
  Sites.emplace(Descriptor, true);
  for (const char *Name : FeatureNames)
    *Sites << Name << ' ';
  *Sites << '\n';
  std::error_code Failure;
  Base = Path.str().rsplit('.').first;
  Rows.emplace(Base + ".rows", Failure);
  TakesNotes = WithNotes;
  if (WithNotes && !Failure)
    Notes.emplace(Base + ".notes", Failure);
  return !Failure;
}

void Record::note(StringRef Kind, const Twine &Names) {
  if (TakesNotes)
    noteAlways(Kind, Names);
}

void Record::noteAlways(StringRef Kind, const Twine &Names) {
  if (std::error_code Failure; Sites && !Notes)
    Notes.emplace(Base + ".notes", Failure);
  if (Notes)
    *Notes << Kind << ' ' << Names << '\n';
}

void Record::add(StringRef Site, const Features &Row, uint32_t Action, bool Pinned,
                 bool Overrules) {
  if (!Sites || !Rows)
    return;
  assert(!Site.empty() && !Site.contains('\n') && "each site is one line");
  *Sites << Site << '\n';
  writeLast();
  Last = {Row, static_cast<int32_t>(Action),
          (Pinned ? PinnedMark : 0) | (Overrules ? OverrulesMark : 0)};
  ++Count;
}

void Record::markIdle() {
  if (Last)
    Last->Marks |= IdleMark;
}

void Record::flush() {
  writeLast();
  if (Sites && Rows) {
    Sites->flush();
    Rows->flush();
  }
  if (Notes)
    Notes->flush();
}

void Record::writeLast() {
  static_assert(sizeof(Decision) == sizeof(int32_t) * (FeatureCount + 2),
                "llvm/plugin.py expects no padding");
  if (Rows && Last)
    Rows->write(reinterpret_cast<const char *>(&*Last), sizeof *Last);
  Last.reset();
}

} // namespace compiler_opt
