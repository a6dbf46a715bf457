// Finds the calls whose inlining could cost much stack. An inlined callee's variables stay on the
// stack for as long as its caller runs, under every deeper call and at each level of a recursion.
#pragma once

#include "llvm/ADT/SCCIterator.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Analysis/CallGraph.h"
#include "llvm/IR/Module.h"

#include <optional>

namespace compiler_opt {
using namespace llvm;

class Frames {
public:
  bool isTooLarge(int32_t CalleeBytes, Function &Caller, bool IsBareMetal) {
    return CalleeBytes > LargestWhereTight &&
           (IsBareMetal || CalleeBytes > LargestWhereHosted || isRecursive(Caller));
  }

private:
  // In bytes of a callee's variables. The first is what a recursive frame of a hosted program may
  // grow by. The second lets a path of 16 such calls grow by no more than its page.
  static constexpr int32_t LargestWhereTight = 64, LargestWhereHosted = 256;

  bool isRecursive(Function &F) {
    if (!Recursive) {
      Recursive.emplace();
      CallGraph Graph(*F.getParent());
      for (auto Component = scc_begin(&Graph); !Component.isAtEnd(); ++Component)
        if (Component.hasCycle())
          for (const CallGraphNode *Node : *Component)
            if (const Function *Member = Node->getFunction())
              Recursive->insert(Member->getName());
    }
    return Recursive->contains(F.getName());
  }

  std::optional<StringSet<>> Recursive;
};

} // namespace compiler_opt
