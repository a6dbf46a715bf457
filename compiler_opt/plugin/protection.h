// Finds the functions that no policy may change, and marks them.
//
// A function's instructions depend on those of the helpers that LLVM inlines into it, and LLVM's
// choice to inline a helper depends on the helper's size and on its other calls. So the helpers,
// and every call to them, are left to LLVM too.
#pragma once

#include "constraints.h"
#include "marks.h"
#include "record.h"
#include "summary.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/BranchProbabilityInfo.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ProfileSummaryInfo.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/TargetParser/Triple.h"

#include <fnmatch.h>

namespace compiler_opt {

// Its marks are function attributes, so that an LTO link still sees them.
class Protection {
public:
  Protection(const Constraints &Given, Record &Log) : Given(Given), Log(Log) {}

  static bool coversBody(const llvm::Function &F) { return Mark.of(F) & Body; }
  static bool coversCallsTo(const llvm::Function &F) { return Mark.of(F) & Calls; }

  // Clang itself puts static initialisers in .text.startup, which says nothing of their place.
  static bool isPlaced(const llvm::Function &F);

  // Whether the machine outliner can move the code of a protected function that no check of the
  // link has seen. The outliner leaves placed code alone.
  bool isExposedToOutliner() const { return Exposed && (!Given.IsChecked || HasNewRoot); }

  bool hasNewFunction() const { return Given.IsChecked && HasNewRoot; }

  // Marks the protected functions and their helpers, and notes the reason for each.
  void find(llvm::Module &M);

  // A protected function's code stays protected where LLVM inlines it.
  void noteInlining(llvm::Function &Caller, const llvm::Function &Callee);

private:
  enum : uint8_t {
    Calls = 1,   // LLVM decides every call to the function.
    Body = 2,    // LLVM decides everything in it.
    Deep = 4,    // Even its large callees are helpers: a new call out of RAM breaks the program.
    Spreads = 8, // A function into which it is inlined is protected too.
  };
  static constexpr Marks Mark{"compiler-opt-protected"};
  // At -Os and -Oz, LLVM inlines a few dozen instructions at most, unless the call is the callee's
  // last or its constant arguments fold code away. This leaves a margin for unoptimised code.
  static constexpr int32_t LargestHelper = 200;

  void protect(llvm::Function &F, llvm::StringRef Reason, unsigned More = 0);

  bool mark(llvm::Function &F, unsigned Bits);

  void markHelpers(llvm::Function &Root);

  static bool staysOutOfLine(const llvm::Function &Callee, const llvm::Instruction &User);

  static bool isHandler(const llvm::Function &F);

  // A Cortex-M vector table is usually in another file, where it gives handlers CMSIS's names.
  static bool hasHandlerName(const llvm::Function &F);

  // constraints/vector_table.py looks for the same words in the linked file.
  static bool isVectorTable(const llvm::GlobalVariable &Table);

  // The reset routine is the program's start, and no interrupt handler. It follows the initial
  // stack pointer, or it comes first where the linker script writes that pointer.
  void protectHandlers(llvm::GlobalVariable &Table);

  void protectHotByProfile(llvm::Module &M);

  // A glob may match the symbol, the C++ name, or the C++ name with its parameters.
  bool matchesGlob(const llvm::GlobalValue &Named) const;

  const Constraints &Given;
  Record &Log;
  bool Exposed = false;
  bool HasNewRoot = false; // A function has become protected since the policy was fitted.
};

} // namespace compiler_opt
