// Finds the functions whose inlining can change what a working program does, and marks them so that
// LLVM decides it. A policy may still skip their passes.
//
// A call is a barrier: nothing of the callee happens before it or after it. Once the callee is
// inlined, its registers are saved in the caller's prologue, and its loads and stores can move past
// the caller's. That breaks a caller that changes the machine's state, as one does that turns the
// FPU on, masks interrupts or fills the data section. Such a function is called "ordered" here.
#pragma once

#include "constraints.h"
#include "marks.h"
#include "record.h"
#include "summary.h"

#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsX86.h"

namespace compiler_opt {

// Its marks are function attributes, so that an LTO link still sees them.
class Ordering {
public:
  Ordering(const Constraints &Given, Record &Log) : Given(Given), Log(Log) {}

  // Whether LLVM must decide this call.
  bool covers(const llvm::Function &Caller, const llvm::Function &Callee) const;
  static bool coversCallsTo(const llvm::Function &F) { return Mark.of(F) & Calls; }

  // Marks the ordered functions, and those that `Given` names.
  void find(llvm::Module &M, bool AtLink);

  // A function into which LLVM inlines an ordered one is ordered from then on.
  void noteInlining(llvm::Function &Caller, const llvm::Function &Callee);

private:
  enum : uint8_t {
    Calls = 1,   // LLVM decides every call to the function.
    Inside = 2,  // LLVM decides every call in it.
    Helpers = 4, // The same holds in the functions that LLVM is likely to inline into it.
    Spreads = 8, // A function into which it is inlined gets the same marks.
    Barrier = Calls | Helpers | Spreads,
  };
  static constexpr Marks Mark{"compiler-opt-ordered"};
  // In instructions before any pass. At -Os and -Oz, LLVM inlines a larger function only into its
  // last caller. On a fitted policy, reward/inlining_rules.py checks what LLVM really inlined.
  static constexpr unsigned LargestWrapper = 60;

  static unsigned marksFor(const llvm::Instruction &Each);

  // That is a built-in such as `__builtin_arm_isb`, or a function of <fenv.h>.
  static bool touchesMachineState(const llvm::Function &Callee, const llvm::CallBase &Call);

  static bool isLikelyInlined(const llvm::Function &F);

  void order(llvm::Function &Root, unsigned Bits);

  // LLVM's choice to inline a callee depends on the callee's other calls, so it keeps those too.
  static void markInside(llvm::Function &Root, bool WithHelpers);

  // A link can wrap or replace a global function, and an inlined copy would escape that. A policy
  // that has not seen the link must assume so of each, and must not shrink one until LLVM inlines
  // it.
  void noteGlobal(llvm::Function &F);

  void markByName(llvm::Function &F, llvm::StringRef Name) const;

  // Only the whole program shows which code runs before `main`, so the trainer gets the call graph.
  void noteCalls(llvm::Module &M);

  const Constraints &Given;
  Record &Log;
  // By name: whether it is small. These are no marks, as an LTO link knows what it replaces.
  llvm::StringMap<bool> Replaceable;
};

} // namespace compiler_opt
