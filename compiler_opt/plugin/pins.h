// Decisions that are fixed by name. Each is a line "SITE\tACTION\tSIZE", in byte order.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>

namespace compiler_opt {
using namespace llvm;

// A pin no longer fits a function whose size has changed by this factor. 0 fits any.
inline bool fits(int64_t Then, int64_t Now) {
  return !Then || (2 * Now <= 3 * Then && 2 * Then <= 3 * Now);
}

inline std::optional<bool> findPin(StringRef Lines, StringRef Site, int64_t FunctionSize) {
  while (!Lines.empty()) {
    const size_t Start = Lines.rfind('\n', Lines.size() / 2) + 1;
    const auto [Line, Later] = Lines.substr(Start).split('\n');
    const auto [Name, Value] = Line.split('\t');
    if (Name == Site) {
      const auto [Action, Digits] = Value.split('\t');
      int64_t Size = 0;
      if (Digits.getAsInteger(10, Size) || !fits(Size, FunctionSize))
        return std::nullopt;
      return Action == "1";
    }
    Lines = Name < Site ? Later : Lines.take_front(Start ? Start - 1 : 0);
  }
  return std::nullopt;
}

} // namespace compiler_opt
