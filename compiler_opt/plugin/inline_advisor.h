// Asks the policy about each call that LLVM is free both to inline and to keep.
#pragma once

#include "frames.h"
#include "module_state.h"
#include "summary.h"

#include "llvm/Analysis/AssumptionCache.h"
#include "llvm/Analysis/InlineAdvisor.h"
#include "llvm/Analysis/InlineCost.h"
#include "llvm/Analysis/InlineModelFeatureMaps.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/InstIterator.h"

namespace compiler_opt {

// Wraps LLVM's default advisor. Its choice is a feature, and stands wherever the policy is not
// asked.
class PolicyInlineAdvisor : public llvm::InlineAdvisor {
public:
  PolicyInlineAdvisor(llvm::Module &M, llvm::FunctionAnalysisManager &FAM,
                      const llvm::InlineParams &Params, llvm::InlineContext Context,
                      ModuleState &State);

private:
  // The limits on growth, in instructions. Past any of them, the choice is LLVM's.
  static constexpr int32_t LargestSharedCallee = 300, LargestCaller = 30000, FreeGrowth = 20000;

  std::unique_ptr<llvm::InlineAdvice> getAdviceImpl(llvm::CallBase &Call) override;

  bool hasLargeFrame(llvm::Function &Caller, const Summary &Inner);

  // On bare metal, any function may be the one that turns the FPU on, or may be inlined into that
  // one. Its prologue would then save the callee's FPU registers too early.
  bool usesFirmwareFPU(llvm::Function &Callee, const Summary &Inner);

  bool choose(llvm::CallBase &Call, const Summary &Outer, Summary &Inner, bool Theirs,
              bool NeedsPin);

  // A program-wide threshold decides the calls on which it disagrees with LLVM's own threshold.
  std::optional<bool> byThreshold(llvm::CallBase &Call, bool Theirs);

  // Returns false if the cost model finds that the call cannot be inlined.
  bool describeCost(Features &Row, llvm::CallBase &Call, Summary &Inner);

  static void describeCall(Features &Row, const llvm::CallBase &Call);

  llvm::DefaultInlineAdvisor Default;
  std::optional<llvm::DefaultInlineAdvisor> Shifted;
  ModuleState &State;
  KeptCalls Kept;
  Frames Stack;
  int64_t Growth = 0;
};

} // namespace compiler_opt
