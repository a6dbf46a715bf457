#include "options.h"

namespace compiler_opt {
using namespace llvm;

void Options::read(ArrayRef<StringRef> Given, bool AtLink, bool IsAlone, StringRef Family) {
  for (StringRef Each : Given) {
    if (!Each.consume_front(AtLink ? "link " : "compile "))
      continue;
    auto [Name, Value] = Each.split('=');
    if (const auto *Flag = find(FeatureNames, Name); Flag != std::end(FeatureNames))
      Everywhere.set(Flag - FeatureNames);
    else
      Value.getAsDouble(Own[Name]);
  }
  for (const auto &[Index, Option] : enumerate(FunctionOptions))
    if (IsAlone && all_of(split(Option.Settings, ' '), isAvailable)) {
      Offered[Index] = is_contained(split(Option.Targets, ' '), Family);
      ProgramWide[Index] = Everywhere[Option.Flag];
    }
}

std::optional<double> Options::get(StringRef Name) const {
  const auto Found = Own.find(Name);
  return Found == Own.end() ? std::nullopt : std::optional(Found->second);
}

void Options::choose(const Function &F, Feature Pass,
                     function_ref<bool(const FunctionOption &)> Takes) {
  for (const auto &[Index, Option] : enumerate(FunctionOptions))
    if (Option.AskedBefore == Pass && Offered[Index]) {
      const bool Answer = Takes(Option);
      if (Answer || ProgramWide[Index]) {
        Decided &Known = ByFunction[F.getName()];
        Known.Asked.set(Index);
        Known.Taken[Index] = Answer;
      }
    }
}

void Options::enter(const Function *F, bool IsFree) {
  const Decided Known = F ? ByFunction.lookup(F->getName()) : Decided();
  const OptionSet Wanted = Known.Taken | (IsFree ? ProgramWide & ~Known.Asked : OptionSet());
  if (std::exchange(Current, Wanted) == Wanted)
    return;
  restore();
  for (const auto &[Index, Option] : enumerate(FunctionOptions))
    if (Wanted[Index])
      for_each(split(Option.Settings, ' '), set);
}

cl::Option *Options::lookUp(StringRef Setting) {
  return cl::getRegisteredOptions().lookup(Setting.split('=').first);
}

bool Options::isAvailable(StringRef Setting) {
  cl::Option *Found = lookUp(Setting);
  return Found && (!Found->getNumOccurrences() || EverSet.contains(Found));
}

void Options::set(StringRef Setting) {
  const std::scoped_lock Held(Lock);
  cl::Option *Option = lookUp(Setting);
  Option->addOccurrence(0, Option->ArgStr, Setting.split('=').second);
  NowSet.insert(Option);
  EverSet.insert(Option);
}

void Options::restore() {
  const std::scoped_lock Held(Lock);
  for (cl::Option *Each : NowSet)
    if (Each->ArgStr == "pre-RA-sched") // `reset` would leave it with no scheduler at all.
      Each->addOccurrence(0, Each->ArgStr, "default");
    else
      Each->reset();
  NowSet.clear();
}

} // namespace compiler_opt
