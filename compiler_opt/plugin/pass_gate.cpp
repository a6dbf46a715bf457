#include "pass_gate.h"

namespace compiler_opt {
using namespace llvm;

PassGate::PassGate(ModuleState &State) : State(State) {
  for (const SkippablePass &Pass : reverse(SkippablePasses))
    ByName[Pass.LLVMName] = ByName[Pass.OlderName] = &Pass;
  ByName.erase("");
  codeGenerator().Latest = nullptr;
}

void PassGate::watch(PassInstrumentationCallbacks &Callbacks) {
  // It is destroyed with the callbacks, after the last IR pass.
  const std::shared_ptr<Record> Flusher(&State.Log, [](Record *Log) { Log->flush(); });
  Pipeline = Flusher;
  Callbacks.registerBeforeNonSkippedPassCallback([this, Flusher](StringRef, const Any &Unit) {
    if (const auto *const *M = any_cast<const Module *>(&Unit)) {
      if (!Watched)
        begin(const_cast<Module &>(**M));
      State.Steer.lookForProfile(*Watched);
    }
    State.enter(functionOf(Unit));
  });
  Callbacks.registerShouldRunOptionalPassCallback([this](StringRef Pass, const Any &Unit) {
    if (const auto *const *L = any_cast<const Loop *>(&Unit))
      return runsOnLoop(Pass, *(*L)->getHeader()->getParent());
    LoopAnswers.clear();
    const auto *const *F = any_cast<const Function *>(&Unit);
    const size_t Before = State.Log.size();
    const bool Runs = !F || runs(Pass, const_cast<Function &>(**F));
    JustAsked = Runs && State.Log.size() != Before;
    return Runs;
  });
  Callbacks.registerAfterPassCallback([this](StringRef, const Any &, const PreservedAnalyses &PA) {
    State.enter(nullptr);
    Counted = PA.areAllPreserved() ? Counted : nullptr;
    if (std::exchange(JustAsked, false) && PA.areAllPreserved())
      State.Log.markIdle();
  });
}

PassGate::CodeGeneratorGate &PassGate::codeGenerator() {
  thread_local CodeGeneratorGate Gate;
  return Gate;
}

const Function *PassGate::functionOf(const Any &Unit) {
  if (const auto *const *L = any_cast<const Loop *>(&Unit))
    return (*L)->getHeader()->getParent();
  const auto *const *F = any_cast<const Function *>(&Unit);
  return F ? *F : nullptr;
}

void PassGate::begin(Module &M) {
  Watched = &M;
  ImportGate::removeMarks(M);
  State.begin(M);
  if (!State.Facts.IsTrial)
    chooseMinSize(State, M);
  codeGenerator().Latest = this;
  if (State.recordsFrames())
    FrameSizes::listen(M.getContext(), State.Log);
  if (!M.getContext().getOptPassGate().isEnabled()) // -opt-bisect-limit keeps its place.
    M.getContext().setOptPassGate(codeGenerator());
}

bool PassGate::runsInCodeGenerator(StringRef Pass, StringRef Unit) {
  const SkippablePass *Listed = ByName.lookup(Pass);
  if (Unit == "loop") {
    Function *F = Listed ? ownerOfLoop() : nullptr;
    const bool Runs = !F || runsOnLoop(Listed->LLVMName, *F);
    if (F)
      State.enter(F);
    return Runs;
  }
  const bool IsFunction = Unit.consume_front("function (") && Unit.consume_back(")");
  Function *F = IsFunction ? Watched->getFunction(Unit) : nullptr;
  if (State.Facts.IsTrial && !std::exchange(HasDropped, true))
    snapshot::dropUnselected(*Watched, F);
  const bool Runs = !F || !Listed || runs(Pass, *F);
  State.enter(F);
  if (!F || !Listed)
    return true;
  PastLoops = F;
  if (Listed->Flag == pass_codegenprepare && State.Steer.steers(*F))
    chooseModes(*F);
  if (State.recordsFrames())
    FrameSizes::request(*F);
  if (State.Facts.AtLink) // lld exits without running destructors.
    State.Log.flush();
  return Runs;
}

Function *PassGate::ownerOfLoop() const {
  const auto Next = PastLoops ? std::next(PastLoops->getIterator()) : Watched->begin();
  const auto Found =
      std::find_if(Next, Watched->end(), [](Function &F) { return !F.isDeclaration(); });
  return Found == Watched->end() ? nullptr : &*Found;
}

void PassGate::chooseModes(Function &F) {
  const Modes Choices(F, State.Facts.Target);
  Choices.choose([&](Feature Flag, StringRef Name) {
    Features Row{};
    Row[is_pass] = Row[is_mode] = Row[Flag] = 1;
    describeCaller(Row, Counted == &F ? Body : Summary(F), Traits(F));
    Choices.describe(Row);
    return State.Decide.decide(F, {"skip", Name, 1, Flag}, Row) != 0;
  });
}

void PassGate::chooseOptions(Function &F, Feature Pass, const Features &Shared) {
  State.Chosen.choose(F, Pass, [&](const FunctionOption &Option) {
    Features Row = Shared;
    Row[Option.Flag] = 1;
    return State.Decide.decide(F, {"add", Option.Name, 1, Option.Flag}, Row) != 0;
  });
}

void PassGate::chooseOrder(Function &F, Features Row) {
  if (State.Orders.empty())
    return;
  Row[pass_add_allocation_order] = 1;
  const auto Actions = static_cast<uint32_t>(1 + State.Orders.size());
  const Question Asked{"add", "allocation_order", 1, pass_add_allocation_order, false, Actions};
  if (const uint32_t Action = State.Decide.decide(F, Asked, Row))
    State.ChosenOrders[F.getName()] = State.Orders[Action - 1];
}

bool PassGate::runsOnLoop(StringRef Pass, Function &F) {
  const auto [Answer, IsNew] = LoopAnswers.try_emplace({&F, Pass}, true);
  if (IsNew)
    Answer->second = runs(Pass, F);
  return Answer->second;
}

bool PassGate::runs(StringRef Name, Function &F) {
  const SkippablePass *Pass = ByName.lookup(Name);
  if (!Pass || !Watched || !State.Steer.steers(F))
    return true;
  auto &Counts = Runs[F.getName()].Runs;
  while (Counts[Pass - SkippablePasses] == Pass->Runs) {
    ++Pass;
    if (Pass == std::end(SkippablePasses) || Pass->LLVMName != Name)
      return true;
  }
  uint8_t &Earlier = Counts[Pass - SkippablePasses];
  assert(Earlier < Pass->Runs && "passes.def allows no skip of this run");
  Features Row{};
  Row[earlier_runs] = Earlier++;
  if (Counted != &F) {
    Body = Summary(F);
    if (Body.instructions >= FewestInstructions)
      Found = PatternFinder(F, Body);
  }
  Counted = &F;
  if (Body.instructions < FewestInstructions)
    return !(State.Chosen.isEverywhere(Pass->Flag) && State.Steer.isFree(F));
  if (Pass->Flag == pass_indvars && Body.back_edges > MostLoopsWithoutIndVars)
    return true;
  Row[is_pass] = 1;
  describeCaller(Row, Body, Traits(F));
  Found.describe(Row);
  if (Earlier == 1)
    chooseOptions(F, Pass->Flag, Row);
  // The constraints of inline assembly can leave the allocator no room for another order.
  if (Pass->Flag == pass_codegenprepare && !Modes::hasAssembly(F))
    chooseOrder(F, Row);
  Row[Pass->Flag] = 1;
  return !State.Decide.decide(F, {"skip", Pass->Name, static_cast<unsigned>(Earlier), Pass->Flag},
                              Row);
}

} // namespace compiler_opt
