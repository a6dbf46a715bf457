#include "extras.h"

namespace compiler_opt {
using namespace llvm;

ExtraQuestions::ExtraQuestions(ModuleState &State, Function &F) : State(State), F(F), Body(F) {
  Shared[is_pass] = 1;
  describeCaller(Shared, Body, Traits(F));
  if (Body.instructions >= FewestInstructions)
    PatternFinder(F, Body).describe(Shared);
}

bool ExtraQuestions::hasBranchesToWeigh() const {
  return Body.instructions >= FewestInstructions && Body.blocks > 1 && !F.hasProfileData();
}

uint32_t ExtraQuestions::ask(Feature Flag, StringRef Name, uint32_t Actions) {
  Features Row = Shared;
  Row[Flag] = 1;
  return State.Decide.decide(F, {"add", Name, 1, Flag, false, Actions}, Row);
}

void chooseMinSize(ModuleState &State, Module &M) {
  for (Function &F : M)
    if (!F.isDeclaration() && !F.hasMinSize() && State.Steer.steers(F) &&
        ExtraQuestions(State, F).ask(pass_add_minsize, "minsize"))
      F.addFnAttr(Attribute::MinSize);
}

PreservedAnalyses LastHints::run(Module &M, ModuleAnalysisManager &MAM) {
  if (State->Facts.isBeforeLink()) {
    State->endBeforeLink(M);
    return PreservedAnalyses::all();
  }
  State->saveSnapshot(M);
  auto &FAM = MAM.getResult<FunctionAnalysisManagerModuleProxy>(M).getManager();
  for (Function &F : M) {
    if (F.isDeclarationForLinker() || !State->Steer.steers(F))
      continue;
    if (State->mayAdd(pass_add_branch_odds))
      chooseOdds(F, FAM);
    if (State->Facts.Target.isRISCV() && State->mayAdd(pass_add_save_restore))
      chooseSaveRoutines(F);
  }
  return PreservedAnalyses::all(); // `chooseOdds` has invalidated what it changed.
}

void LastHints::chooseOdds(Function &F, FunctionAnalysisManager &FAM) {
  ExtraQuestions Questions(*State, F);
  if (!Questions.hasBranchesToWeigh())
    return;
  if (const uint32_t Odds = Questions.ask(pass_add_branch_odds, "branch_odds", KindsOfOdds)) {
    setOdds(F, Odds);
    FAM.invalidate(F, PreservedAnalyses::none());
  }
}

void LastHints::setOdds(Function &F, uint32_t Kind) {
  uint64_t State = Kind;
  for (BasicBlock &Block : F) {
    Instruction *End = Block.getTerminator();
    if (!isa<BranchInst, SwitchInst>(End) || End->getNumSuccessors() < 2)
      continue;
    std::vector<uint32_t> Weights(End->getNumSuccessors(), 1);
    for (uint32_t &Weight : Weights) {
      State = State * 6364136223846793005ULL + 1442695040888963407ULL; // Knuth's MMIX.
      Weight = Kind == 1 ? 1 : 1U << (State >> 62);
    }
    End->setMetadata(LLVMContext::MD_prof, MDBuilder(F.getContext()).createBranchWeights(Weights));
  }
}

void LastHints::chooseSaveRoutines(Function &F) {
  const auto *ABI = dyn_cast_or_null<MDString>(F.getParent()->getModuleFlag("target-abi"));
  const StringRef Before = F.getFnAttribute("target-features").getValueAsString();
  // An empty list stands for the target's defaults, which would be lost.
  if (ABI && !ABI->getString().ends_with("e") && !Before.empty() &&
      ExtraQuestions(*State, F).ask(pass_add_save_restore, "save_restore"))
    F.addFnAttr("target-features", (Before + ",+save-restore").str());
}

} // namespace compiler_opt
