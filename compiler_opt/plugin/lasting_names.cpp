#include "lasting_names.h"

namespace compiler_opt {
using namespace llvm;

void nameRustFunctions(const Module &M, LastingNames &Names) {
  std::vector<std::tuple<std::string, unsigned, uint64_t, size_t, StringRef>> Found;
  for (const Function &F : M)
    if (const std::string Path = rustName(F.getName()); !Path.empty())
      Found.emplace_back(Path, F.getInstructionCount(), StructuralHash(F), Found.size(),
                         F.getName());
  sort(Found);
  StringMap<unsigned> Counts;
  for (const auto &[Path, Size, Shape, Place, Symbol] : Found) {
    const unsigned Nth = ++Counts[Path];
    Names[Symbol] = Nth > 1 ? Path + ".n" + utostr(Nth) : Path;
  }
}

bool hasNumber(StringRef Symbol) {
  const StringRef Last = Symbol.rsplit('.').second;
  return !Last.empty() && all_of(Last, isDigit);
}

void nameNamesakes(const Module &M, StringRef Pins, LastingNames &Names) {
  StringSet<> Pinned;
  for (const StringRef Line : split(Pins, '\n'))
    for (const StringRef Word : split(Line, ' '))
      if (hasNumber(Word))
        Pinned.insert(Word);
  StringMap<unsigned> Counts;
  for (const Function &F : M)
    if (const StringRef Symbol = F.getName(); hasNumber(Symbol) && !Names.contains(Symbol)) {
      const StringRef Stem = Symbol.rsplit('.').first;
      const unsigned Nth = ++Counts[Stem] + 1;
      if (!F.isDeclaration() && !Pinned.contains(Symbol))
        Names[Symbol] = Stem.str() + ".n" + utostr(Nth);
    }
}

} // namespace compiler_opt
