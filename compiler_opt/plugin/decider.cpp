#include "decider.h"

namespace compiler_opt {
using namespace llvm;

Decider::Decider(PolicyFile &Policy, const ModuleFacts &Facts, const Options &Chosen,
                 SiteNames &Names, Steering &Steer, Record &Log)
    : Policy(Policy), Facts(Facts), Chosen(Chosen), Names(Names), Steer(Steer), Log(Log) {}

uint32_t Decider::decide(Function &F, const Question &Asked, Features &Row) {
  assert(Steer.steers(F) && "a constraint leaves this function to LLVM");
  assert(Asked.Flag.has_value() == (Row[is_pass] != 0) && "only a call has no flag");
  Facts.describe(Row);
  const FirstCounts Caller = Facts.First.lookup(F.getName());
  const FirstCounts Callee = Row[is_pass] ? FirstCounts() : Facts.First.lookup(Asked.Object);
  Row[min_size] = F.hasMinSize();
  Row[caller_first_size] = Caller.Size;
  Row[callee_first_size] = Callee.Size;
  Row[callee_first_calls] = Callee.Calls;
  const bool NeedsName = Policy.Records || Policy.Seed || !Policy.Pins.empty();
  const StringRef Site = NeedsName ? Names.next(F, Asked.Verb, Asked.Object, Asked.Nth) : "";
  const std::optional<Pin> Own = findPin(Policy.Pins, Site);
  const std::optional<Pin> Found = Own || Row[is_pass] ? Own : pinOfEveryCall(Site);
  const bool Pinned = Found && Found->Action < Asked.Actions && Found->fits(Own ? Caller : Callee);
  const auto Theirs = static_cast<uint32_t>(Row[llvm_choice]);
  if (Asked.NeedsPin && !Pinned)
    return Theirs;
  // A record says whether each pin is needed, so it takes the policy's own choice even there.
  const uint32_t Unpinned =
      Asked.NeedsPin || (Pinned && !Policy.Records) ? Theirs : withoutPin(F, Asked, Row, Site);
  const uint32_t Action = Pinned ? Found->Action : Unpinned;
  assert(Action < Asked.Actions && "the decision has no such action");
  if (Action != Theirs)
    Steer.noteChange(F);
  if (Pinned || !(Policy.OmitsSkips && Row[is_pass]))
    Log.add(Site, Row, Action, Pinned, Action != Unpinned);
  if (Asked.Call || Action != Theirs) // A pass that runs as usual is not worth a remark.
    remark(F, Asked, Action, Theirs, Pinned);
  return Action;
}

uint32_t Decider::withoutPin(const Function &F, const Question &Asked, const Features &Row,
                             StringRef Site) {
  const bool IsFree = Steer.isFree(F);
  if (IsFree && Asked.Flag && Chosen.isEverywhere(*Asked.Flag))
    return 1;
  if (IsFree && Asked.ByThreshold)
    return *Asked.ByThreshold;
  if (IsFree && Policy.Net && (!Asked.Flag || Policy.Known[*Asked.Flag])) {
    const double Shift = Row[is_pass] ? 0 : Chosen.get("inline_odds").value_or(0);
    return Policy.Net->logOdds(Row) + Shift > threshold(Site);
  }
  return Row[llvm_choice] || (Policy.FollowsRules && Row[names_own_symbol] && !Row[is_wrapper]);
}

std::optional<Pin> Decider::pinOfEveryCall(StringRef Site) const {
  if (Policy.Pins.empty())
    return std::nullopt;
  const StringRef Middle = Site.split(' ').second.split(' ').second.rsplit(' ').first;
  return findPin(Policy.Pins, ("* * " + Middle + " *").str());
}

double Decider::threshold(StringRef Site) const {
  if (!Policy.Seed)
    return 0;
  const uint64_t Bits = xxh3_64bits((Twine(Policy.Seed) + Site).str());
  const double Uniform = (static_cast<double>(Bits >> 12) + 0.5) * 0x1p-52;
  return exact::log(Uniform / (1 - Uniform));
}

void Decider::remark(const Function &F, const Question &Asked, uint32_t Action, uint32_t Theirs,
                     bool Pinned) {
  constexpr const char *Pass = "compiler-opt";
  LLVMContext &Context = F.getContext();
  if (!Context.getLLVMRemarkStreamer() &&
      !Context.getDiagHandlerPtr()->isPassedOptRemarkEnabled(Pass))
    return;
  using Argument = DiagnosticInfoOptimizationBase::Argument;
  const auto Word = [&](uint32_t Answer) {
    return Asked.Actions > 2 ? utostr(Answer) : Answer ? "yes" : "no";
  };
  OptimizationRemark Remark = Asked.Call ? OptimizationRemark(Pass, Asked.Verb, Asked.Call)
                                         : OptimizationRemark(Pass, Asked.Verb, &F);
  Remark << Asked.Verb << " " << Argument("Object", Asked.Object) << " in "
         << Argument("Function", &F) << ": " << Argument("Action", Word(Action))
         << (Pinned ? ", by a pin" : "") << " (LLVM: " << Argument("LLVM", Word(Theirs)) << ")";
  Context.diagnose(Remark);
}

} // namespace compiler_opt
