// Finds functions that are alike, as many instances of a template are. A linker may fold them into
// one, so inlining one of them need not remove any code.
#pragma once

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/xxhash.h"

#include <map>

namespace compiler_opt {

class Twins {
public:
  // Hashes each function's instructions with those of its callees, before any pass.
  void find(const llvm::Module &M);

  // How many others were like it, before any pass.
  int32_t of(const llvm::Function &F) const { return Counts.lookup(F.getName()); }

private:
  static constexpr int Depth = 5; // Of the calls that are followed.

  struct Shape {
    uint64_t Hash = 0, Next = 0;
    llvm::SmallVector<const llvm::Function *, 4> Callees = {};
  };

  static void mix(uint64_t &Hash, uint64_t More);

  // Types count by their size alone, as they do in machine code.
  static Shape shapeOf(const llvm::Function &F);

  llvm::StringMap<int32_t> Counts;
};

} // namespace compiler_opt
