#include "steering.h"

namespace compiler_opt {
using namespace llvm;

Steering::Steering(const PolicyFile &Policy, const ModuleFacts &Facts, Record &Log)
    : Policy(Policy), Facts(Facts), Log(Log), Protect(Policy.Given, Log), Order(Policy.Given, Log) {
}

bool Steering::read(Module &M) {
  assert(!Facts.IsTrial && "a snapshot has recorded what is steered");
  findScope(M);
  AwaitsProfile &= !Facts.AtLink;
  findProtected(M);
  if (!Policy.Fault.empty() || !IsInScope)
    return false;
  Order.find(M, Facts.AtLink);
  markMeasured(M);
  return true;
}

void Steering::lookForProfile(Module &M) {
  if (AwaitsProfile && M.getProfileSummary(false)) {
    AwaitsProfile = false;
    findProtected(M);
  }
}

bool Steering::steers(const Function &F) const {
  if (Facts.IsTrial)
    return snapshot::hasOrigin(F);
  return Policy.Fault.empty() && IsInScope && F.hasOptSize() && !F.hasOptNone() && !AwaitsProfile &&
         !Protection::coversBody(F) && isMeasured(F);
}

bool Steering::steersCall(const Function &Caller, const Function &Callee) const {
  return !Protection::coversCallsTo(Callee) && !Order.covers(Caller, Callee);
}

bool Steering::isFree(const Function &F) const {
  if (Facts.IsTrial)
    return snapshot::originOf(F).IsFree;
  return steers(F) &&
         (Policy.Given.Unsteered.empty() || !Policy.Given.Unsteered.contains(baseName(F)));
}

void Steering::noteInlining(Function &Caller, const Function &Callee) {
  Log.note("inlined", baseName(Callee) + " " + baseName(Caller));
  Protect.noteInlining(Caller, Callee);
  Order.noteInlining(Caller, Callee);
  if (Changed.contains(Callee.getName()))
    noteChange(Caller);
}

void Steering::noteChange(Function &F) {
  if (!Facts.FullLTO && Protect.isExposedToOutliner()) {
    Changed.insert(F.getName());
    F.addFnAttr("nooutline");
  }
}

void Steering::markPrebuiltRust(Module &M) const {
  for (Function &F : M)
    if (isPrebuiltRust(F) && !Protection::coversBody(F) && isMeasured(F) &&
        !Policy.Given.Unsteered.contains(baseName(F))) {
      F.addFnAttr(Attribute::OptimizeForSize);
      F.addFnAttr(Attribute::MinSize);
    }
}

void Steering::markMeasured(Module &M) const {
  const bool MarksAll = Facts.isBeforeLink() && Policy.Given.IsChecked;
  for (Function &F : M)
    if (!F.isDeclaration() &&
        (MarksAll || (!isMeasured(F) && Policy.Given.Hosts.contains(baseName(F)))))
      F.addFnAttr(MeasuredMark);
}

void Steering::findScope(const Module &M) {
  const bool AtLink = Facts.AtLink;
  if (Policy.Given.NeedsFitting && isBareMetal(Facts.Target)) {
    IsInScope = false;
    if (Policy.Advises)
      advice::askForFitting(M, Policy.Stem, "on bare metal");
    return;
  }
  NeedsMark = AtLink && Policy.Given.IsChecked &&
              any_of(Policy.Given.Sources.keys(),
                     [](StringRef Each) { return Each.starts_with("compile"); });
  if (!Policy.TakesNotes && Policy.Given.Sources.empty())
    return;
  const Signature Own(M, AtLink);
  const auto IsSized = [](const Function &F) { return F.hasOptSize() && !F.isDeclaration(); };
  const bool MayBeTuned = AtLink || any_of(M, IsSized);
  if (MayBeTuned)
    Log.note("source", Own.text());
  for (const Function &F : M)
    if (!F.isDeclaration() && !AtLink)
      Log.note("defines", asWord(F.getName()));
  const auto Matches = [&](StringRef Other) { return Own.matches(Other); };
  IsInScope = Policy.Given.Sources.empty() || any_of(Policy.Given.Sources.keys(), Matches);
  if (MayBeTuned && !IsInScope)
    Log.note("outside", Own.text());
}

void Steering::findProtected(Module &M) {
  if (!IsInScope)
    return;
  Protect.find(M);
  // The outliner's choices in a function depend on all the module's others. So only a plain
  // module is sure to give plain instructions to a protected function that no fitting has seen.
  if (Protect.hasNewFunction() && !Facts.FullLTO && !Facts.Target.isX86()) {
    IsInScope = false;
    Log.note("outside", Signature(M, Facts.AtLink).text());
    if (Policy.Advises)
      advice::askForFitting(M, Policy.Stem, "in a file with a newly protected function");
    return;
  }
  // Under full LTO it would cost too much to keep the outliner from every changed function, as
  // `noteChange` does. So it is kept from the protected ones, which then gain no call either.
  const bool Shields = Facts.FullLTO && Facts.AtLink && Protect.isExposedToOutliner() && Policy.Net;
  for (Function &F : M)
    if ((Shields && Protection::coversBody(F)) || Policy.Given.NotOutlined.contains(baseName(F)))
      F.addFnAttr("nooutline");
}

} // namespace compiler_opt
