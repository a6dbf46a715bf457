#include "frames.h"

namespace compiler_opt {
using namespace llvm;

bool Frames::isTooLarge(int32_t CalleeBytes, Function &Caller, bool IsBareMetal) {
  return CalleeBytes > LargestWhereTight &&
         (IsBareMetal || CalleeBytes > LargestWhereHosted || isRecursive(Caller));
}

bool Frames::isRecursive(Function &F) {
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

} // namespace compiler_opt
