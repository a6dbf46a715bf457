// Asks the policy whether to add something of extras.def for one function.
#pragma once

#include "decider.h"
#include "patterns.h"
#include "string_tails.h"

#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/PassManager.h"
#include "llvm/Passes/PassBuilder.h"

#include <vector>

namespace compiler_opt {

struct Extra {
  StringRef Name, Passes;
  Feature Flag;
};

#define EXTRA(name, passes, why) {#name, passes, pass_add_##name},
inline constexpr Extra Extras[] = {
#include "extras.def"
};
#undef EXTRA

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

  bool isWorthAsking(Feature Flag) const {
    if (Flag == pass_add_comparisons)
      return Body.switch_cases != 0;
    return Body.instructions >= FewestInstructions &&
           (Flag != pass_add_branch_odds || (Body.blocks > 1 && !F.hasProfileData()));
  }

  uint32_t ask(Feature Flag, StringRef Name, uint32_t Actions = 2) {
    Features Row = Shared;
    Row[Flag] = 1;
    return Decide.decide(F, {"add", Name, 1, Decide.knows(Flag), false, Actions}, Row);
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
class ExtraPasses : public PassInfoMixin<ExtraPasses> {
public:
  explicit ExtraPasses(Decider &Decide) : Decide(&Decide) {}

  PreservedAnalyses run(Module &M, ModuleAnalysisManager &MAM) {
    if (Decide->isBeforeLink()) {
      Decide->remindOfLink(M);
      return PreservedAnalyses::all();
    }
    auto &FAM = MAM.getResult<FunctionAnalysisManagerModuleProxy>(M).getManager();
    Decide->AddsPasses = true;
    for (Function &F : M)
      if (!F.isDeclarationForLinker() && Decide->steers(F) && Decide->mayAdd())
        extend(F, FAM);
    Decide->AddsPasses = false;
    for (Function &F : M)
      if (Decide->setting("save_restore") > 0 && !F.isDeclaration() && Decide->steers(F))
        addTargetFeature(F, "+save-restore");
    if (Decide->setting("share_strings") <= 0)
      return PreservedAnalyses::all(); // `extend` has invalidated what it changed.
    shareStringTails(M);
    return PreservedAnalyses::none();
  }

private:
  static constexpr uint32_t KindsOfOdds = 5; // llvm/sites.py has the same number.

  void extend(Function &F, FunctionAnalysisManager &FAM) {
    ExtraQuestions Questions(*Decide, F);
    std::string Pipeline;
    uint32_t Odds = 0;
    for (const Extra &Each : Extras) {
      if (!Questions.isWorthAsking(Each.Flag))
        continue;
      if (Each.Flag == pass_add_branch_odds)
        Odds = Questions.ask(Each.Flag, Each.Name, KindsOfOdds);
      else if (!Each.Passes.empty() && Questions.ask(Each.Flag, Each.Name))
        Pipeline += (Pipeline.empty() ? "" : ",") + Each.Passes.str();
    }
    if (!Pipeline.empty()) {
      FunctionPassManager Passes;
      if (Error Fault = PassBuilder().parsePassPipeline(Passes, Pipeline))
        F.getContext().emitError("this LLVM lacks a pass of the policy: " +
                                 toString(std::move(Fault)));
      FAM.invalidate(F, Passes.run(F, FAM));
    }
    if (Odds) {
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

  static void addTargetFeature(Function &F, StringRef Name) {
    const StringRef Before = F.getFnAttribute("target-features").getValueAsString();
    if (!Before.empty()) // An empty list stands for the target's defaults, which would be lost.
      F.addFnAttr("target-features", (Before + "," + Name).str());
  }

  Decider *Decide;
};

} // namespace compiler_opt
