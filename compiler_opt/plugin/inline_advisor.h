// Asks the policy about each call that LLVM is free both to inline and to keep.
#pragma once

#include "decider.h"
#include "frames.h"
#include "summary.h"

#include "llvm/Analysis/AssumptionCache.h"
#include "llvm/Analysis/InlineAdvisor.h"
#include "llvm/Analysis/InlineCost.h"
#include "llvm/Analysis/InlineModelFeatureMaps.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/InstIterator.h"

namespace compiler_opt {

class PolicyInlineAdvisor : public InlineAdvisor {
public:
  PolicyInlineAdvisor(Module &M, FunctionAnalysisManager &FAM, const InlineParams &Params,
                      InlineContext Context, Decider &Decide)
      : InlineAdvisor(M, FAM, Context), Default(M, FAM, Params, Context), Decide(Decide) {
    if (const std::optional<double> Threshold = Decide.setting("inline_threshold")) {
      InlineParams Other = Params; // As LLVM's -inline-threshold would make them.
      Other.DefaultThreshold = static_cast<int>(*Threshold);
      Other.OptSizeThreshold = Other.OptMinSizeThreshold = Other.ColdThreshold = std::nullopt;
      Shifted.emplace(M, FAM, Other, Context);
    }
  }

private:
  // The limits on growth, in instructions. Past any of them, the choice is LLVM's.
  static constexpr int32_t LargestSharedCallee = 300, LargestCaller = 30000, FreeGrowth = 20000;

  std::unique_ptr<InlineAdvice> getAdviceImpl(CallBase &Call) override {
    std::unique_ptr<InlineAdvice> Advice = Default.getAdvice(Call);
    Function &Caller = *Call.getCaller(), &Callee = *Call.getCalledFunction();
    const bool Theirs = Advice->isInliningRecommended();
    bool Ours = Theirs;
    if (&Caller != &Callee && Decide.steers(Caller)) {
      Summary &Outer = FAM.getResult<SummaryAnalysis>(Caller);
      Summary &Inner = FAM.getResult<SummaryAnalysis>(Callee);
      // Such a call is never inlined against LLVM's choice, but a pin may keep it.
      const bool IsRisky = hasLargeFrame(Caller, Inner) || usesFirmwareFPU(Callee, Inner);
      if (Decide.steersCall(Caller, Callee) && (Theirs || !IsRisky))
        Ours = choose(Call, Outer, Inner, Theirs, IsRisky);
      if (Ours)
        Outer.inlineCall(Inner);
      else
        Kept[&Call] = true;
    }
    if (Ours)
      Decide.noteInlining(Caller, Callee);
    if (Ours == Theirs)
      return Advice;
    Advice->recordUnattemptedInlining();
    return std::make_unique<InlineAdvice>(this, Call, getCallerORE(Call), Ours);
  }

  bool hasLargeFrame(Function &Caller, const Summary &Inner) {
    return !Decide.mayGrowStack() &&
           Stack.isTooLarge(Inner.frame_bytes, Caller, Decide.isBareMetal());
  }

  // On bare metal, any function may be the one that turns the FPU on, or may be inlined into that
  // one. Its prologue would then save the callee's FPU registers too early.
  bool usesFirmwareFPU(Function &Callee, const Summary &Inner) {
    const auto IsFloat = [](const Argument &Each) { return Each.getType()->isFloatingPointTy(); };
    return Decide.isBareMetal() && (Inner.float_operations || any_of(Callee.args(), IsFloat)) &&
           FAM.getResult<TargetIRAnalysis>(Callee).getFPOpCost(
               Type::getFloatTy(Callee.getContext())) == TargetTransformInfo::TCC_Basic;
  }

  bool choose(CallBase &Call, const Summary &Outer, Summary &Inner, bool Theirs, bool NeedsPin) {
    Function &Caller = *Call.getCaller(), &Callee = *Call.getCalledFunction();
    const Traits Head(Callee, &Call, &Kept);
    const bool IsLastCall = Head.goes_away && Head.direct_calls == 1;
    const int32_t Added = IsLastCall ? 0 : Inner.instructions;
    if (Added > LargestSharedCallee || Outer.instructions > LargestCaller ||
        Growth > Decide.ModuleSize + FreeGrowth ||
        getMandatoryKind(Call, FAM, getCallerORE(Call)) != MandatoryInliningKind::NotMandatory)
      return Theirs;

    Features Row{};
    if (!describeCost(Row, Call, Inner) || (!Theirs && !isInlineViable(Callee).isSuccess()))
      return Theirs;
    Row[llvm_choice] = Theirs;
    Row[calls_from_caller] = Head.CallsFromCaller;
    Row[is_last_call] = IsLastCall;
    Row[callee_is_held] = Head.IsHeld;
    Row[caller_twins] = Decide.Alike.of(Caller);
    Row[callee_twins] = Decide.Alike.of(Callee);
    describeCall(Row, Call);
    describeCaller(Row, Outer, Traits(Caller));
    describeCallee(Row, Inner, Head);
    const Question Asked{"inline", Callee.getName(), 0, {}, NeedsPin, 2, byThreshold(Call, Theirs)};
    const bool Ours = Decide.decide(Caller, Asked, Row);
    Growth += Ours && !Theirs ? Added : 0;
    return Ours;
  }

  // A program-wide threshold decides the calls on which it disagrees with LLVM's own threshold.
  std::optional<bool> byThreshold(CallBase &Call, bool Theirs) {
    if (!Shifted)
      return std::nullopt;
    const std::unique_ptr<InlineAdvice> Advice = Shifted->getAdvice(Call);
    Advice->recordUnattemptedInlining();
    return Advice->isInliningRecommended() == Theirs ? std::nullopt : std::optional(!Theirs);
  }

  // Returns false if the cost model finds that the call cannot be inlined.
  bool describeCost(Features &Row, CallBase &Call, Summary &Inner) {
    Function &Callee = *Call.getCalledFunction();
    TargetTransformInfo &Target = FAM.getResult<TargetIRAnalysis>(Callee);
    const auto Assumptions = [this](Function &F) -> AssumptionCache & {
      return FAM.getResult<AssumptionAnalysis>(F);
    };
    const std::optional<int> Estimate = getInliningCostEstimate(Call, Target, Assumptions);
    const auto Costs = Estimate ? getInliningCostFeatures(Call, Target, Assumptions) : std::nullopt;
    if (!Estimate || !Costs)
      return false;
    Row[cost_estimate] = *Estimate;
#define COST(name) Row[name] = (*Costs)[static_cast<size_t>(InlineCostFeatureIndex::name)];
    COSTS(COST)
    if (!Inner.CodeSize) {
      int32_t Size = 0;
      for (const Instruction &Each : llvm::instructions(Callee))
        Size += Target.getInstructionCost(&Each, TargetTransformInfo::TCK_CodeSize) != 0;
      Inner.CodeSize = Size;
    }
    Row[callee_code_size] = *Inner.CodeSize;
    return true;
  }

  static void describeCall(Features &Row, const CallBase &Call) {
    const Instruction *Next = Call.getNextNode();
    while (Next && Next->isDebugOrPseudoInst())
      Next = Next->getNextNode();
    Row[is_invoke] = isa<InvokeInst>(Call);
    Row[is_tail] = isa_and_nonnull<ReturnInst>(Next);
    Row[result_unused] = !Call.getType()->isVoidTy() && Call.use_empty();
    Row[leads_to_unreachable] = isa<UnreachableInst>(Call.getParent()->getTerminator());
    for (const Value *Argument : Call.args())
      Row[stack_arguments] += isa<AllocaInst>(Argument->stripInBoundsConstantOffsets());
  }

  DefaultInlineAdvisor Default;
  std::optional<DefaultInlineAdvisor> Shifted;
  Decider &Decide;
  KeptCalls Kept;
  Frames Stack;
  int64_t Growth = 0;
};

} // namespace compiler_opt
