#include "scope.h"

namespace compiler_opt {
using namespace llvm;

Signature::Signature(const Module &M, bool AtLink)
    : Phase(AtLink ? "link" : "compile"), File(asWord(sys::path::filename(M.getSourceFileName()))) {
  for (const Function &F : M) {
    // In a link, a policy's own choices decide which functions are imported or still called.
    if (F.isIntrinsic() || (AtLink && F.isDeclarationForLinker()))
      continue;
    const std::string Name = asWord(baseName(F));
    // Functions from headers are in many modules, so they are the last choice. The largest are
    // the least likely to be inlined away.
    const int Rank = F.isDeclaration() ? 1 : 2 * (!AtLink && F.isWeakForLinker());
    if (Names.insert(Name).second)
      Ranked.emplace_back(Rank, -static_cast<int64_t>(F.getInstructionCount()), Name);
  }
  sort(Ranked);
}

std::string Signature::text() const {
  std::string Text = Phase + " " + File;
  for (const auto &[Rank, Size, Name] : ArrayRef(Ranked).take_front(MostNames))
    Text += " " + Name;
  return Text;
}

bool Signature::matches(StringRef Other) const {
  SmallVector<StringRef, MostNames + 2> Words;
  Other.split(Words, ' ');
  if (Words[0] != Phase || Words.size() == 1)
    return Words[0] == Phase;
  const auto IsHere = [this](StringRef Name) { return Names.contains(Name); };
  const size_t Found = count_if(drop_begin(Words, 2), IsHere), Listed = Words.size() - 2;
  return Words[1] == File && (!Listed || 2 * Found > Listed);
}

} // namespace compiler_opt
