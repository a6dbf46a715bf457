// Registers the inline advisor and the gates with each pipeline. loader.cpp shows how to run it.

#include "entry.h"
#include "imports.h"
#include "inline_advisor.h"
#include "pass_gate.h"

#include "llvm/Passes/PassBuilder.h"

#include <memory>

namespace compiler_opt {
using namespace llvm;

namespace {

struct Steered {
  explicit Steered(const std::string &Stem) : State(Stem), Gate(State) {}
  ModuleState State;
  PassGate Gate;
};

// It must outlive the pipeline, as code generation comes after that.
thread_local std::unique_ptr<Steered> Current;

// lld loads the plugin again for each back end, on that one's thread.
thread_local std::string Stem;

InlineAdvisor *makeAdvisor(Module &M, FunctionAnalysisManager &FAM, InlineParams Params,
                           InlineContext Context) {
  return new PolicyInlineAdvisor(M, FAM, Params, Context, Current->State);
}

// This is the plugin's one use of a private member, and there is no other way. The inliner first
// runs before a profile is loaded, so the plugin must know by then whether one is coming. The
// module does not show that yet, PassBuilder has no accessor for its options or its TargetMachine,
// and no callback lists a pipeline's passes before they run. An explicit instantiation may name a
// private member, so this one defines a function that returns it.
using ProfileMember = std::optional<PGOOptions> PassBuilder::*;
ProfileMember profileMember();
template <ProfileMember Member> struct ProfileAccess {
  friend ProfileMember profileMember() { return Member; }
};
template struct ProfileAccess<&PassBuilder::PGOOpt>;

bool hasProfilePass(const PassBuilder &Builder) {
  const std::optional<PGOOptions> &Options = Builder.*profileMember();
  return Options && Options->Action != PGOOptions::NoAction;
}

#if COMPILER_OPT_ORDERS_RANGES
void addOrderAnalysis(TargetMachine &, legacy::PassManagerBase &Passes, TargetPassConfig *) {
  if (Current && !Current->State.Orders.empty())
    Passes.add(new OrderAnalysis(Current->State.ChosenOrders));
}
#endif

void registerCallbacks(PassBuilder &Builder) {
  if (Current && Current->Gate.isWatching()) // The flag was given twice.
    return;
  Current = std::make_unique<Steered>(Stem);
  Current->State.Steer.AwaitsProfile = hasProfilePass(Builder);
  Builder.registerAnalysisRegistrationCallback([](ModuleAnalysisManager &MAM) {
    MAM.registerPass([] { return PluginInlineAdvisorAnalysis(makeAdvisor); });
  });
  Builder.registerAnalysisRegistrationCallback(
      [](FunctionAnalysisManager &FAM) { FAM.registerPass([] { return SummaryAnalysis(); }); });
  // The pipelines of a link have no such point.
  Builder.registerPipelineStartEPCallback(
      [](ModulePassManager &, OptimizationLevel) { Current->State.Facts.AtLink = false; });
  Builder.registerOptimizerLastEPCallback( // LLVM 20 added a parameter.
      [](ModulePassManager &Passes, auto...) {
        Passes.addPass(ImportGate(Current->State));
        Passes.addPass(LastHints(Current->State));
      });
  Builder.registerFullLinkTimeOptimizationLastEPCallback(
      [](ModulePassManager &Passes, OptimizationLevel) {
        Passes.addPass(LastHints(Current->State));
      });
  Builder.registerPipelineParsingCallback([](StringRef Name, ModulePassManager &Passes, auto) {
    const bool IsOurs = Name == "compiler-opt-hints"; // The pipeline of a trial from a snapshot.
    if (IsOurs)
      Passes.addPass(LastHints(Current->State));
    return IsOurs;
  });
  if (PassInstrumentationCallbacks *Callbacks = Builder.getPassInstrumentationCallbacks())
    Current->Gate.watch(*Callbacks);
}

} // namespace
} // namespace compiler_opt

llvm::PassPluginLibraryInfo compilerOptPlugin(const char *Stem) {
  compiler_opt::Stem = Stem;
#if COMPILER_OPT_ORDERS_RANGES
  static const llvm::RegisterTargetPassConfigCallback Once(compiler_opt::addOrderAnalysis);
#endif
  return {LLVM_PLUGIN_API_VERSION, "compiler-opt", "1", compiler_opt::registerCallbacks};
}
