// A mode is a way of the code generator that an attribute turns off for one function, as a flag of
// clang does for a file. It is skipped like a pass, but only asked about where that can pay.
#pragma once

#include "feature_list.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/TargetParser/Triple.h"

#include <algorithm>
#include <utility>

namespace compiler_opt {

// What the modes would change in one function.
class Modes {
public:
  Modes(llvm::Function &F, const llvm::Triple &Target);

  // Calls `Skips` with the flag and the name of each mode that is in play.
  void choose(llvm::function_ref<bool(Feature, llvm::StringRef)> Skips) const;

  static bool hasAssembly(const llvm::Function &F);

  void describe(Features &Row) const;

private:
  static constexpr unsigned FewestCases = 4; // LLVM makes no table for fewer.
  static constexpr uint64_t WidestGap = 8;   // Nor would it span many wider ones.

  bool hasFramePointer() const;

  static bool isSmall(const llvm::Value *Operand);

  void visit(const llvm::Instruction &Each);

  // A table takes room for each value that it spans, and comparisons for each range of values.
  void visitSwitch(const llvm::SwitchInst &Switch);

  llvm::Function &F;
  bool IsX86;
#define MODE_FIELD(name, ...) int32_t name = 0;
  MODE_COUNTS(MODE_FIELD)
};

} // namespace compiler_opt
