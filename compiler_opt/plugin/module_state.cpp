#include "module_state.h"

namespace compiler_opt {
using namespace llvm;

ModuleState::ModuleState(const std::string &Stem)
    : Policy(Stem), Names(Facts), Steer(Policy, Facts, Log),
      Decide(Policy, Facts, Chosen, Names, Steer, Log) {}

void ModuleState::begin(Module &M) {
  assert(Facts.Family.empty() && "a state serves one module");
  if (!Policy.Fault.empty())
    M.getContext().emitError(Policy.Stem + ".policy " + Policy.Fault +
                             "; make it again with `compiler-opt bundle`");
  else if (Policy.Records && !Log.open(Policy.Stem, Policy.TakesNotes))
    M.getContext().emitError("cannot write a record beside " + Policy.Stem +
                             "; free some disk space");
  advice::removeReminder(M);
  Facts.IsTrial = !Policy.Generated.empty();
  if (Facts.IsTrial)
    snapshot::select(M, Policy.Generated);
  Facts.read(M);
  if (Facts.IsTrial)
    return readOptions();
  if ((Facts.FullLTO || Facts.ThinLTO) && (Policy.Records || Policy.Known[callee_twins]))
    Alike.find(M);
  Names.read(M, Policy.Pins, Log);
  if (!Steer.read(M))
    return;
  readOptions();
  for (Function &F : M)
    if (!Chosen.empty() && !F.isDeclaration() && Steer.isFree(F))
      Steer.noteChange(F);
  if (Policy.FollowsRules && isRustForSize(M))
    Steer.markPrebuiltRust(M);
  IsForSize = any_of(M, [](const Function &F) { return F.hasOptSize(); });
  if (Policy.Advises && (!Facts.AtLink || Facts.FullLTO))
    advice::checkLevel(M, Policy.Stem);
}

void ModuleState::enter(const Function *F) {
  if (Chosen.maySetAny())
    Chosen.enter(F, F && Steer.isFree(*F));
}

void ModuleState::endBeforeLink(Module &M) const {
  assert(Facts.isBeforeLink());
  if (Policy.Advises && IsForSize && !advice::removeReminder(M))
    advice::addReminder(M);
  // A policy that makes no move needs no marks, and they would change ThinLTO's hashed symbols.
  if (Policy.Net || !Policy.Pins.empty() || !Chosen.empty())
    return;
  for (Function &F : M)
    for (const Attribute Each : F.getAttributes().getFnAttrs())
      if (Each.isStringAttribute() && Each.getKindAsString().starts_with("compiler-opt-"))
        F.removeFnAttr(Each.getKindAsString());
}

void ModuleState::saveSnapshot(Module &M) const {
  if (!Policy.SavesSnapshot || !Steer.isInScope())
    return;
  std::error_code Failure;
  raw_fd_ostream File(Log.snapshotPath(), Failure);
  snapshot::write(M, File, [this](const Function &F) -> std::optional<snapshot::Origin> {
    if (F.isDeclarationForLinker() || !Steer.steers(F))
      return std::nullopt;
    return {{Names.place(F), Facts.First.lookup(F.getName()).Size, Steer.isFree(F), Facts.ThinLTO,
             Facts.FullLTO}};
  });
}

bool ModuleState::mayAdd(Feature Extra) const {
  return Policy.Records || !Policy.Pins.empty() || Policy.Known[Extra] ||
         Chosen.isEverywhere(Extra);
}

void ModuleState::readOptions() {
  Chosen.read(Policy.GivenOptions, Facts.AtLink, Facts.isAlone(), Facts.Family);
  // Another advisor, such as the channel's, keeps its place.
  const cl::Option *Advisor = cl::getRegisteredOptions().lookup("regalloc-enable-priority-advisor");
  if (Advisor && Advisor->getNumOccurrences())
    return;
  Orders = ordersFor(Facts.Family);
  // The benchmark that learns the orders tries its weights in place of the first order.
  if (Chosen.get("order_weight_0") && COMPILER_OPT_ORDERS_RANGES) {
    Orders.resize(1);
    for (auto &&[Index, Weight] : enumerate(Orders[0]))
      Weight = Chosen.get("order_weight_" + utostr(Index)).value_or(0);
  }
}

} // namespace compiler_opt
