// Asks the policy whether to skip a pass of passes.def for one function.
#pragma once

#include "extras.h"
#include "frame_sizes.h"
#include "imports.h"
#include "modes.h"
#include "module_state.h"
#include "patterns.h"
#include "summary.h"

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/IR/PassInstrumentation.h"

#include <memory>
#include <utility>

namespace compiler_opt {

struct SkippablePass {
  llvm::StringRef Name, LLVMName, OlderName;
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
  explicit PassGate(ModuleState &State);

  // Registers for every pass of one pipeline. The first pass over the module calls `begin`.
  void watch(llvm::PassInstrumentationCallbacks &Callbacks);

  bool isWatching() const { return !Pipeline.expired(); }

private:
  // Without `indvars`, later passes take time that grows as the cube of a function's loops: eight
  // times plain clang's for 200 loops. Up to this many, the difference is lost in the rest.
  static constexpr int32_t MostLoopsWithoutIndVars = 48;

  // A context keeps its gate, and clang keeps the context for its next input. So this one lasts
  // as long as its thread, and hands each question to the module that began last.
  struct CodeGeneratorGate : llvm::OptPassGate {
    PassGate *Latest = nullptr;

    bool isEnabled() const override { return true; }

    // LLVM 21 made it const.
#if LLVM_VERSION_MAJOR >= 21
    bool shouldRunPass(llvm::StringRef Pass, llvm::StringRef Unit) const override {
      return runs(Pass, Unit);
    }
#else
    bool shouldRunPass(llvm::StringRef Pass, llvm::StringRef Unit) override {
      return runs(Pass, Unit);
    }
#endif

    bool runs(llvm::StringRef Pass, llvm::StringRef Unit) const {
      return !Latest || Latest->runsInCodeGenerator(Pass, Unit);
    }
  };

  static CodeGeneratorGate &codeGenerator();

  struct Asked {
    uint8_t Runs[std::size(SkippablePasses)] = {};
  };

  static const llvm::Function *functionOf(const llvm::Any &Unit);

  void begin(llvm::Module &M);

  bool runsInCodeGenerator(llvm::StringRef Pass, llvm::StringRef Unit);

  // The gate is not told which function a loop is in. But the code generator takes the functions in
  // the module's order, and runs a function's loop passes before any other pass that is listed.
  llvm::Function *ownerOfLoop() const;

  // By now the function's IR is all but final, and no later link can inline it.
  void chooseModes(llvm::Function &F);

  // Decides the options of options.def that are asked about before this pass.
  void chooseOptions(llvm::Function &F, Feature Pass, const Features &Shared);

  void chooseOrder(llvm::Function &F, Features Row);

  // One answer serves all the loops of a function.
  bool runsOnLoop(llvm::StringRef Pass, llvm::Function &F);

  // Returns false if the policy skips this run of the pass.
  bool runs(llvm::StringRef Name, llvm::Function &F);

  ModuleState &State;
  std::weak_ptr<Record> Pipeline;
  llvm::Module *Watched = nullptr;
  llvm::StringMap<const SkippablePass *> ByName;
  llvm::StringMap<Asked> Runs;
  llvm::SmallDenseMap<std::pair<const llvm::Function *, llvm::StringRef>, bool, 8> LoopAnswers;
  // The last function whose loops the code generator has finished.
  llvm::Function *PastLoops = nullptr;
  const llvm::Function *Counted = nullptr;
  bool HasDropped = false; // The functions that a trial from a snapshot leaves out.
  bool JustAsked = false;  // About the IR pass that is running.
  Summary Body;
  Patterns Found;
};

} // namespace compiler_opt
