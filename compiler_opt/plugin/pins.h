// Decisions that are fixed by name. Each is a line "SITE\tACTION\tSIZE\tCALLS", in byte order.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>

namespace compiler_opt {

// A function before any pass: its instructions, and the calls to it in its module.
struct FirstCounts {
  int32_t Size = 0, Calls = 0;
};

// A fixed action, with the counts that its function had when it was pinned.
struct Pin {
  uint32_t Action = 0;
  int64_t Size = 0, Calls = 0; // 0 fits any.

  // Inlining every call pays by removing the callee, and each further call reduces that gain.
  bool fits(FirstCounts Now) const;
};

// A binary search in the sorted lines.
std::optional<Pin> findPin(llvm::StringRef Lines, llvm::StringRef Site);

} // namespace compiler_opt
