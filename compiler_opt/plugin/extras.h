// Asks the policy whether to add something of extras.def for one function.
#pragma once

#include "decider.h"
#include "patterns.h"

#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/PassManager.h"

#include <vector>

namespace compiler_opt {

// In a smaller function a pass has too little to change to be worth a question.
inline constexpr int32_t FewestInstructions = 16;

// The questions about one function, as it is when this is made.
class ExtraQuestions {
public:
  ExtraQuestions(Decider &Decide, Function &F) : Decide(Decide), F(F), Body(F) {
    Shared[is_pass] = 1;
    describeCaller(Shared, Body, Traits(F));
    if (Body.instructions >= FewestInstructions)
      PatternFinder(F, Body).describe(Shared);
  }

  bool hasBranchesToWeigh() const {
    return Body.instructions >= FewestInstructions && Body.blocks > 1 && !F.hasProfileData();
  }

  uint32_t ask(Feature Flag, StringRef Name, uint32_t Actions = 2) {
    Features Row = Shared;
    Row[Flag] = 1;
    return Decide.decide(F, {"add", Name, 1, Flag, false, Actions}, Row);
  }

private:
  Decider &Decide;
  Function &F;
  Summary Body;
  Features Shared{};
};

// It is called before the first pass. A function at -Os may be compiled as at -Oz.
inline void chooseMinSize(Decider &Decide, Module &M) {
  for (Function &F : M)
    if (!F.isDeclaration() && !F.hasMinSize() && Decide.steers(F) &&
        ExtraQuestions(Decide, F).ask(pass_add_minsize, "minsize"))
      F.addFnAttr(Attribute::MinSize);
}

// The last pass before the code generator.
class LastHints : public PassInfoMixin<LastHints> {
public:
  explicit LastHints(Decider &Decide) : Decide(&Decide) {}

  PreservedAnalyses run(Module &M, ModuleAnalysisManager &MAM) {
    if (Decide->isBeforeLink()) {
      Decide->remindOfLink(M);
      Decide->removeUnusedMarks(M);
      return PreservedAnalyses::all();
    }
    Decide->saveSnapshot(M);
    auto &FAM = MAM.getResult<FunctionAnalysisManagerModuleProxy>(M).getManager();
    for (Function &F : M) {
      if (F.isDeclarationForLinker() || !Decide->steers(F))
        continue;
      if (Decide->mayAdd(pass_add_branch_odds))
        chooseOdds(F, FAM);
      if (Decide->target().isRISCV() && Decide->mayAdd(pass_add_save_restore))
        chooseSaveRoutines(F);
    }
    return PreservedAnalyses::all(); // `chooseOdds` has invalidated what it changed.
  }

private:
  static constexpr uint32_t KindsOfOdds = 5; // llvm/sites.py has the same number.

  void chooseOdds(Function &F, FunctionAnalysisManager &FAM) {
    ExtraQuestions Questions(*Decide, F);
    if (!Questions.hasBranchesToWeigh())
      return;
    if (const uint32_t Odds = Questions.ask(pass_add_branch_odds, "branch_odds", KindsOfOdds)) {
      setOdds(F, Odds);
      FAM.invalidate(F, PreservedAnalyses::none());
    }
  }

  // Branch odds steer block placement and register allocation, and LLVM's guesses are for speed.
  static void setOdds(Function &F, uint32_t Kind) {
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
      End->setMetadata(LLVMContext::MD_prof,
                       MDBuilder(F.getContext()).createBranchWeights(Weights));
    }
  }

  // As -msave-restore does. Under the ABIs of RV32E and RV64E, libgcc's routines take more stack
  // than LLVM expects, so a function would read the wrong words for its arguments.
  void chooseSaveRoutines(Function &F) {
    const auto *ABI = dyn_cast_or_null<MDString>(F.getParent()->getModuleFlag("target-abi"));
    const StringRef Before = F.getFnAttribute("target-features").getValueAsString();
    // An empty list stands for the target's defaults, which would be lost.
    if (ABI && !ABI->getString().ends_with("e") && !Before.empty() &&
        ExtraQuestions(*Decide, F).ask(pass_add_save_restore, "save_restore"))
      F.addFnAttr("target-features", (Before + ",+save-restore").str());
  }

  Decider *Decide;
};

} // namespace compiler_opt
