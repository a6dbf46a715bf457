// The features of one function.
#pragma once

#include "feature_list.h"

#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/IR/CFG.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PassManager.h"
#include "llvm/IR/ValueMap.h"

#include <optional>

namespace compiler_opt {

// What a function's body holds. Debug information does not count.
struct Summary {
#define FIELD(name, ...) int32_t name = 0;
  COUNTS(FIELD)
  std::optional<int32_t> CodeSize; // Worked out when it is first a callee.

  Summary() = default;

  explicit Summary(const llvm::Function &F);

  // Counting a large caller again after each of its calls would take quadratic time.
  void inlineCall(const Summary &Callee);

private:
  static constexpr uint64_t LargestSlot = 4096; // Past it, every offset is a long one anyway.

  void count(const llvm::Instruction &Each);
};

// Keeps a summary until a pass changes its function.
struct SummaryAnalysis : llvm::AnalysisInfoMixin<SummaryAnalysis> {
  using Result = Summary;
  static inline llvm::AnalysisKey Key;
  static Summary run(llvm::Function &F, llvm::FunctionAnalysisManager &) { return Summary(F); }
};

// The calls that were decided against, for as long as they exist.
struct UntilDeleted : llvm::ValueMapConfig<const llvm::CallBase *> {
  enum : uint8_t { FollowRAUW = false };
};
using KeptCalls = llvm::ValueMap<const llvm::CallBase *, bool, UntilDeleted>;

// Null unless this use of a function calls it.
const llvm::CallBase *directCall(const llvm::Use &Each);

// How a function is declared and used.
struct Traits {
  TRAITS(FIELD)

  explicit Traits(const llvm::Function &F, const llvm::CallBase *Asked = nullptr,
                  const KeptCalls *Kept = nullptr);

  int32_t CallsFromCaller = 0;
  bool IsHeld = false; // By another call that was kept, so inlining this one cannot remove it.
};

void describeCaller(Features &Row, const Summary &Body, const Traits &Head);

void describeCallee(Features &Row, const Summary &Body, const Traits &Head);

} // namespace compiler_opt
