// Asks the policy whether to skip a pass of passes.def for one function.
#pragma once

#include "decider.h"
#include "extras.h"
#include "frame_sizes.h"
#include "imports.h"
#include "modes.h"
#include "patterns.h"
#include "summary.h"

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/IR/PassInstrumentation.h"

#include <memory>
#include <utility>

namespace compiler_opt {

struct SkippablePass {
  StringRef Name, LLVMName, OlderName;
  uint8_t Runs;
  Feature Flag;
};

#define PASS(name, now, older, runs, why) {#name, now, older, runs, pass_##name},
inline constexpr SkippablePass SkippablePasses[] = {
#include "passes.def"
};
#undef PASS

// IR passes come through the callbacks, and the code generator's through OptPassGate.
class PassGate {
public:
  explicit PassGate(Decider &Decide) : Decide(Decide) {
    for (const SkippablePass &Pass : reverse(SkippablePasses))
      ByName[Pass.LLVMName] = ByName[Pass.OlderName] = &Pass;
    ByName.erase("");
    codeGenerator().Latest = nullptr;
  }

  void watch(PassInstrumentationCallbacks &Callbacks) {
    // It is destroyed with the callbacks, after the last IR pass.
    const std::shared_ptr<Record> Flusher(&Decide.Log, [](Record *Log) { Log->flush(); });
    Pipeline = Flusher;
    Callbacks.registerBeforeNonSkippedPassCallback([this, Flusher](StringRef, const Any &Unit) {
      if (const auto *const *M = any_cast<const Module *>(&Unit)) {
        if (!Watched)
          begin(const_cast<Module &>(**M));
        Decide.lookForProfile(*Watched);
      }
      Decide.enter(functionOf(Unit));
    });
    Callbacks.registerShouldRunOptionalPassCallback([this](StringRef Pass, const Any &Unit) {
      if (const auto *const *L = any_cast<const Loop *>(&Unit))
        return runsOnLoop(Pass, *(*L)->getHeader()->getParent());
      LoopAnswers.clear();
      const auto *const *F = any_cast<const Function *>(&Unit);
      const size_t Before = Decide.Log.size();
      const bool Runs = !F || runs(Pass, const_cast<Function &>(**F));
      JustAsked = Runs && Decide.Log.size() != Before;
      return Runs;
    });
    Callbacks.registerAfterPassCallback(
        [this](StringRef, const Any &, const PreservedAnalyses &PA) {
          Decide.enter(nullptr);
          Counted = PA.areAllPreserved() ? Counted : nullptr;
          if (std::exchange(JustAsked, false) && PA.areAllPreserved())
            Decide.Log.markIdle();
        });
  }

  bool isWatching() const { return !Pipeline.expired(); }

private:
  // Without `indvars`, later passes take time that grows as the cube of a function's loops: eight
  // times plain clang's for 200 loops. Up to this many, the difference is lost in the rest.
  static constexpr int32_t MostLoopsWithoutIndVars = 48;

  // A context keeps its gate, and clang keeps the context for its next input. So this one lasts
  // as long as its thread, and hands each question to the module that began last.
  struct CodeGeneratorGate : OptPassGate {
    PassGate *Latest = nullptr;

    bool isEnabled() const override { return true; }

    // LLVM 21 made it const.
#if LLVM_VERSION_MAJOR >= 21
    bool shouldRunPass(StringRef Pass, StringRef Unit) const override { return runs(Pass, Unit); }
#else
    bool shouldRunPass(StringRef Pass, StringRef Unit) override { return runs(Pass, Unit); }
#endif

    bool runs(StringRef Pass, StringRef Unit) const {
      return !Latest || Latest->runsInCodeGenerator(Pass, Unit);
    }
  };

  static CodeGeneratorGate &codeGenerator() {
    thread_local CodeGeneratorGate Gate;
    return Gate;
  }

  struct Asked {
    uint8_t Runs[std::size(SkippablePasses)] = {};
  };

  static const Function *functionOf(const Any &Unit) {
    if (const auto *const *L = any_cast<const Loop *>(&Unit))
      return (*L)->getHeader()->getParent();
    const auto *const *F = any_cast<const Function *>(&Unit);
    return F ? *F : nullptr;
  }

  void begin(Module &M) {
    Watched = &M;
    ImportGate::removeMarks(M);
    Decide.begin(M);
    if (!Decide.isTrial())
      chooseMinSize(Decide, M);
    codeGenerator().Latest = this;
    if (Decide.recordsFrames())
      FrameSizes::listen(M.getContext(), Decide.Log);
    if (!M.getContext().getOptPassGate().isEnabled()) // -opt-bisect-limit keeps its place.
      M.getContext().setOptPassGate(codeGenerator());
  }

  bool runsInCodeGenerator(StringRef Pass, StringRef Unit) {
    const SkippablePass *Listed = ByName.lookup(Pass);
    if (Unit == "loop") {
      Function *F = Listed ? ownerOfLoop() : nullptr;
      const bool Runs = !F || runsOnLoop(Listed->LLVMName, *F);
      if (F)
        Decide.enter(F);
      return Runs;
    }
    const bool IsFunction = Unit.consume_front("function (") && Unit.consume_back(")");
    Function *F = IsFunction ? Watched->getFunction(Unit) : nullptr;
    if (Decide.isTrial() && !std::exchange(HasDropped, true))
      snapshot::dropUnselected(*Watched, F);
    const bool Runs = !F || !Listed || runs(Pass, *F);
    Decide.enter(F);
    if (!F || !Listed)
      return true;
    PastLoops = F;
    if (Listed->Flag == pass_codegenprepare && Decide.steers(*F))
      chooseModes(*F);
    if (Decide.recordsFrames())
      FrameSizes::request(*F);
    if (Decide.AtLink) // lld exits without running destructors.
      Decide.Log.flush();
    return Runs;
  }

  // The gate is not told which function a loop is in. But the code generator takes the functions in
  // the module's order, and runs a function's loop passes before any other pass that is listed.
  Function *ownerOfLoop() const {
    const auto Next = PastLoops ? std::next(PastLoops->getIterator()) : Watched->begin();
    const auto Found =
        std::find_if(Next, Watched->end(), [](Function &F) { return !F.isDeclaration(); });
    return Found == Watched->end() ? nullptr : &*Found;
  }

  // By now the function's IR is all but final, and no later link can inline it.
  void chooseModes(Function &F) {
    const Modes Choices(F, Decide.target());
    Choices.choose([&](Feature Flag, StringRef Name) {
      Features Row{};
      Row[is_pass] = Row[is_mode] = Row[Flag] = 1;
      describeCaller(Row, Counted == &F ? Body : Summary(F), Traits(F));
      Choices.describe(Row);
      return Decide.decide(F, {"skip", Name, 1, Flag}, Row) != 0;
    });
  }

  // One answer serves all the loops of a function.
  bool runsOnLoop(StringRef Pass, Function &F) {
    const auto [Answer, IsNew] = LoopAnswers.try_emplace({&F, Pass}, true);
    if (IsNew)
      Answer->second = runs(Pass, F);
    return Answer->second;
  }

  bool runs(StringRef Name, Function &F) {
    const SkippablePass *Pass = ByName.lookup(Name);
    if (!Pass || !Watched || !Decide.steers(F))
      return true;
    auto &Counts = Runs[F.getName()].Runs;
    while (Counts[Pass - SkippablePasses] == Pass->Runs) {
      ++Pass;
      if (Pass == std::end(SkippablePasses) || Pass->LLVMName != Name)
        return true;
    }
    uint8_t &Earlier = Counts[Pass - SkippablePasses];
    Features Row{};
    Row[earlier_runs] = Earlier++;
    if (Counted != &F) {
      Body = Summary(F);
      if (Body.instructions >= FewestInstructions)
        Found = PatternFinder(F, Body);
    }
    Counted = &F;
    if (Body.instructions < FewestInstructions)
      return !Decide.skipsEverywhere(F, Pass->Flag);
    if (Pass->Flag == pass_indvars && Body.back_edges > MostLoopsWithoutIndVars)
      return true;
    Row[is_pass] = 1;
    describeCaller(Row, Body, Traits(F));
    Found.describe(Row);
    if (Earlier == 1)
      Decide.chooseOptions(F, Pass->Flag, Row);
    // The constraints of inline assembly can leave the allocator no room for another order.
    if (Pass->Flag == pass_codegenprepare && !Modes::hasAssembly(F))
      Decide.chooseOrder(F, Row);
    Row[Pass->Flag] = 1;
    return !Decide.decide(F, {"skip", Pass->Name, static_cast<unsigned>(Earlier), Pass->Flag}, Row);
  }

  Decider &Decide;
  std::weak_ptr<Record> Pipeline;
  Module *Watched = nullptr;
  StringMap<const SkippablePass *> ByName;
  StringMap<Asked> Runs;
  SmallDenseMap<std::pair<const Function *, StringRef>, bool, 8> LoopAnswers;
  Function *PastLoops = nullptr; // The last function whose loops the code generator has finished.
  const Function *Counted = nullptr;
  bool HasDropped = false; // The functions that a trial from a snapshot leaves out.
  bool JustAsked = false;  // About the IR pass that is running.
  Summary Body;
  Patterns Found;
};

} // namespace compiler_opt
