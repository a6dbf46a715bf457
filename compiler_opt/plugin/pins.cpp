#include "pins.h"

namespace compiler_opt {
using namespace llvm;

bool Pin::fits(FirstCounts Now) const {
  const int64_t NewSize = Now.Size;
  return (!Size || (2 * NewSize <= 3 * Size && 2 * Size <= 3 * NewSize)) &&
         (!Calls || Now.Calls <= Calls);
}

std::optional<Pin> findPin(StringRef Lines, StringRef Site) {
  while (!Lines.empty()) {
    const size_t Start = Lines.rfind('\n', Lines.size() / 2) + 1;
    const auto [Line, Later] = Lines.substr(Start).split('\n');
    const auto [Name, Value] = Line.split('\t');
    if (Name == Site) {
      const auto [Action, Counts] = Value.split('\t');
      const auto [Size, Calls] = Counts.split('\t');
      Pin Found;
      if (Action.getAsInteger(10, Found.Action) || Size.getAsInteger(10, Found.Size) ||
          Calls.getAsInteger(10, Found.Calls))
        return std::nullopt;
      return Found;
    }
    Lines = Name < Site ? Later : Lines.take_front(Start ? Start - 1 : 0);
  }
  return std::nullopt;
}

} // namespace compiler_opt
