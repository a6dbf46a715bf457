// Says which functions and calls the constraints leave to the policy. LLVM decides all others.
#pragma once

#include "advice.h"
#include "module_facts.h"
#include "ordering.h"
#include "policy_file.h"
#include "protection.h"
#include "record.h"
#include "rust.h"
#include "scope.h"

namespace compiler_opt {

class Steering {
public:
  // A pass is yet to load or to instrument for a profile. Until then nobody knows which functions
  // are hot, and a changed control flow graph would no longer match the profile.
  bool AwaitsProfile = false;

  Steering(const PolicyFile &Policy, const ModuleFacts &Facts, Record &Log);

  // Finds the module's scope and its protected functions. Returns whether any of it is steered.
  bool read(llvm::Module &M);

  bool isInScope() const { return IsInScope; }

  // It is called before each pass over the whole module.
  void lookForProfile(llvm::Module &M);

  // Whether the policy decides anything in F. Code that is not compiled for size is left to LLVM.
  bool steers(const llvm::Function &F) const;

  bool steersCall(const llvm::Function &Caller, const llvm::Function &Callee) const;

  // Whether the network and the options apply to F. A pin applies in any steered function.
  bool isFree(const llvm::Function &F) const;

  // It is told of every call that is inlined, whoever decided it.
  void noteInlining(llvm::Function &Caller, const llvm::Function &Callee);

  // The machine outliner could find a changed function's new instructions in a protected function
  // too, and replace them there with a call. A check of the link would show that; without one,
  // the outliner is kept from the changed function.
  void noteChange(llvm::Function &F);

  // Applies the rule of rust.h to the functions that the constraints allow.
  void markPrebuiltRust(llvm::Module &M) const;

private:
  // A compile puts it on each function of a source that was measured, for the LTO link to see.
  static constexpr llvm::StringLiteral MeasuredMark = "compiler-opt-measured";

  void markMeasured(llvm::Module &M) const;

  bool isMeasured(const llvm::Function &F) const {
    return !NeedsMark || F.hasFnAttribute(MeasuredMark);
  }

  void findScope(const llvm::Module &M);

  void findProtected(llvm::Module &M);

  const PolicyFile &Policy;
  const ModuleFacts &Facts;
  Record &Log;
  Protection Protect;
  Ordering Order;
  llvm::StringSet<> Changed; // The functions that the outliner is kept from.
  bool IsInScope = true;
  bool NeedsMark = false; // In this link, only functions with `MeasuredMark` are steered.
};

} // namespace compiler_opt
