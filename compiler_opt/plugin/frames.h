// Finds the calls whose inlining could cost much stack. An inlined callee's variables stay on the
// stack for as long as its caller runs, under every deeper call and at each level of a recursion.
#pragma once

#include "llvm/ADT/SCCIterator.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Analysis/CallGraph.h"
#include "llvm/IR/Module.h"

#include <optional>

namespace compiler_opt {

// Finds the recursive functions when it is first asked about one.
class Frames {
public:
  bool isTooLarge(int32_t CalleeBytes, llvm::Function &Caller, bool IsBareMetal);

private:
  // In bytes of a callee's variables. The first is what a recursive frame of a hosted program may
  // grow by. The second lets a path of 16 such calls grow by no more than its page.
  static constexpr int32_t LargestWhereTight = 64, LargestWhereHosted = 256;

  bool isRecursive(llvm::Function &F);

  std::optional<llvm::StringSet<>> Recursive;
};

} // namespace compiler_opt
