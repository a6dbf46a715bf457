#include "inline_advisor.h"

namespace compiler_opt {
using namespace llvm;

PolicyInlineAdvisor::PolicyInlineAdvisor(Module &M, FunctionAnalysisManager &FAM,
                                         const InlineParams &Params, InlineContext Context,
                                         ModuleState &State)
    : InlineAdvisor(M, FAM, Context), Default(M, FAM, Params, Context), State(State) {
  if (const std::optional<double> Threshold = State.Chosen.get("inline_threshold")) {
    InlineParams Other = Params; // As LLVM's -inline-threshold would make them.
    Other.DefaultThreshold = static_cast<int>(*Threshold);
    Other.OptSizeThreshold = Other.OptMinSizeThreshold = Other.ColdThreshold = std::nullopt;
    Shifted.emplace(M, FAM, Other, Context);
  }
}

std::unique_ptr<InlineAdvice> PolicyInlineAdvisor::getAdviceImpl(CallBase &Call) {
  std::unique_ptr<InlineAdvice> Advice = Default.getAdvice(Call);
  Function &Caller = *Call.getCaller(), &Callee = *Call.getCalledFunction();
  const bool Theirs = Advice->isInliningRecommended();
  bool Ours = Theirs;
  if (&Caller != &Callee && State.Steer.steers(Caller)) {
    Summary &Outer = FAM.getResult<SummaryAnalysis>(Caller);
    Summary &Inner = FAM.getResult<SummaryAnalysis>(Callee);
    // Such a call is never inlined against LLVM's choice, but a pin may keep it.
    const bool IsRisky = hasLargeFrame(Caller, Inner) || usesFirmwareFPU(Callee, Inner);
    if (State.Steer.steersCall(Caller, Callee) && (Theirs || !IsRisky))
      Ours = choose(Call, Outer, Inner, Theirs, IsRisky);
    if (Ours)
      Outer.inlineCall(Inner);
    else
      Kept[&Call] = true;
  }
  if (Ours)
    State.Steer.noteInlining(Caller, Callee);
  if (Ours == Theirs)
    return Advice;
  Advice->recordUnattemptedInlining();
  return std::make_unique<InlineAdvice>(this, Call, getCallerORE(Call), Ours);
}

bool PolicyInlineAdvisor::hasLargeFrame(Function &Caller, const Summary &Inner) {
  return !State.Policy.Given.MayGrowStack &&
         Stack.isTooLarge(Inner.frame_bytes, Caller, isBareMetal(State.Facts.Target));
}

bool PolicyInlineAdvisor::usesFirmwareFPU(Function &Callee, const Summary &Inner) {
  const auto IsFloat = [](const Argument &Each) { return Each.getType()->isFloatingPointTy(); };
  return isBareMetal(State.Facts.Target) &&
         (Inner.float_operations || any_of(Callee.args(), IsFloat)) &&
         FAM.getResult<TargetIRAnalysis>(Callee).getFPOpCost(
             Type::getFloatTy(Callee.getContext())) == TargetTransformInfo::TCC_Basic;
}

bool PolicyInlineAdvisor::choose(CallBase &Call, const Summary &Outer, Summary &Inner, bool Theirs,
                                 bool NeedsPin) {
  Function &Caller = *Call.getCaller(), &Callee = *Call.getCalledFunction();
  const Traits Head(Callee, &Call, &Kept);
  const bool IsLastCall = Head.goes_away && Head.direct_calls == 1;
  const int32_t Added = IsLastCall ? 0 : Inner.instructions;
  if (Added > LargestSharedCallee || Outer.instructions > LargestCaller ||
      Growth > State.Facts.Size + FreeGrowth ||
      getMandatoryKind(Call, FAM, getCallerORE(Call)) != MandatoryInliningKind::NotMandatory)
    return Theirs;

  Features Row{};
  if (!describeCost(Row, Call, Inner) || (!Theirs && !isInlineViable(Callee).isSuccess()))
    return Theirs;
  Row[llvm_choice] = Theirs;
  Row[calls_from_caller] = Head.CallsFromCaller;
  Row[is_last_call] = IsLastCall;
  Row[callee_is_held] = Head.IsHeld;
  Row[caller_twins] = State.Alike.of(Caller);
  Row[callee_twins] = State.Alike.of(Callee);
  describeCall(Row, Call);
  describeCaller(Row, Outer, Traits(Caller));
  describeCallee(Row, Inner, Head);
  const Question Asked{"inline", Callee.getName(),          0,    {}, NeedsPin,
                       2,        byThreshold(Call, Theirs), &Call};
  const bool Ours = State.Decide.decide(Caller, Asked, Row);
  Growth += Ours && !Theirs ? Added : 0;
  return Ours;
}

std::optional<bool> PolicyInlineAdvisor::byThreshold(CallBase &Call, bool Theirs) {
  if (!Shifted)
    return std::nullopt;
  const std::unique_ptr<InlineAdvice> Advice = Shifted->getAdvice(Call);
  Advice->recordUnattemptedInlining();
  return Advice->isInliningRecommended() == Theirs ? std::nullopt : std::optional(!Theirs);
}

bool PolicyInlineAdvisor::describeCost(Features &Row, CallBase &Call, Summary &Inner) {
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
#define COST(name, ...) Row[name] = (*Costs)[static_cast<size_t>(InlineCostFeatureIndex::name)];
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

void PolicyInlineAdvisor::describeCall(Features &Row, const CallBase &Call) {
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

} // namespace compiler_opt
