// What passes look for in a function, and how dear a register is there. Only a skip is told these.
#pragma once

#include "feature_list.h"
#include "summary.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SCCIterator.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/IR/CFG.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace compiler_opt {

struct Patterns {
#define PATTERN_FIELD(name, ...) int32_t name = 0;
  PATTERNS(PATTERN_FIELD)

  void describe(Features &Row) const;
};

// One walk in the order of the blocks. "Before" and "across a call" go by that order, not by
// dominance, which would cost more than the passes that are skipped save.
class PatternFinder : public Patterns {
public:
  PatternFinder(const llvm::Function &F, const Summary &Body);

private:
  // In calls passed so far: where a value is made, and where it is last used.
  struct Life {
    int32_t First = 0, Last = 0;
  };
  using Key = std::tuple<unsigned, const llvm::Value *, const llvm::Value *, int64_t>;

  // LLVM's own hash of a tuple is slower than all else that is done for an instruction.
  struct KeyInfo : llvm::DenseMapInfo<Key> {
    static unsigned getHashValue(const Key &What) {
      const auto [Opcode, First, Last, Offset] = What;
      const uint64_t Sum = Opcode + 7 * reinterpret_cast<uintptr_t>(First) +
                           1021 * reinterpret_cast<uintptr_t>(Last) + (uint64_t(Offset) << 20);
      return (Sum * 0x9e3779b97f4a7c15) >> 40;
    }
  };

  void visit(const llvm::Instruction &Each);

  void visitConstant(const llvm::Value *Constant);

  void visitAccess(const llvm::Instruction &Each);

  void visitExpression(const llvm::Instruction &Each);

  void visitPhi(const llvm::PHINode &Phi);

  void visitTerminator(const llvm::Instruction &End);

  // Also says, in `WasAcrossCall`, whether a call came since the last time.
  bool isRepeated(const Key &What);

  void weighLives();

  const llvm::DataLayout &Layout;
  llvm::SmallPtrSet<const llvm::BasicBlock *, 32> InLoops;
  llvm::DenseMap<const llvm::Value *, Life> Lives;
  llvm::DenseMap<Key, int32_t, KeyInfo> Seen;
  const llvm::Instruction *Previous = nullptr; // In this block, and no phi.
  const llvm::Value *LastStored = nullptr;     // The base of this block's last store.
  int32_t Calls = 0;
  bool InLoop = false, WasAcrossCall = false;
};

} // namespace compiler_opt
