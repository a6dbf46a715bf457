// Sets LLVM's options for one function at a time, and holds a policy's program-wide options.
//
// Each program-wide option reaches the plugin as "PHASE NAME=VALUE", and is of one of two kinds:
//
//   pass_NAME=1    Every function takes action 1 at that decision, unless a pin says otherwise.
//   NAME=VALUE     A setting of the plugin. llvm/options.py lists them.
#pragma once

#include "feature_list.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Function.h"
#include "llvm/Support/CommandLine.h"

#include <bitset>
#include <mutex>
#include <optional>
#include <utility>

namespace compiler_opt {
using namespace llvm;

// An entry of options.def.
struct FunctionOption {
  StringRef Name, Settings, Targets;
  Feature Flag, AskedBefore;
};

#define OPTION(name, settings, pass, targets, why)                                                 \
  {#name, settings, targets, pass_add_##name, pass_##pass},
inline constexpr FunctionOption FunctionOptions[] = {
#include "options.def"
};
#undef OPTION

class Options {
public:
  // An earlier module of this process leaves the options of its last function set.
  Options() { restore(); }

  // LLVM's options are global to the process. So they are ignored unless `IsAlone` says that no
  // other module is being compiled meanwhile, as ThinLTO's back ends are.
  void read(ArrayRef<StringRef> Given, bool AtLink, bool IsAlone, StringRef Family) {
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

  bool empty() const { return Everywhere.none() && Own.empty(); }

  // Whether every function takes action 1 at this decision.
  bool isEverywhere(Feature Flag) const { return Everywhere[Flag]; }

  // The value of one of the plugin's own settings, if the policy has it.
  std::optional<double> get(StringRef Name) const {
    const auto Found = Own.find(Name);
    return Found == Own.end() ? std::nullopt : std::optional(Found->second);
  }

  // Calls `Takes` for each option that is decided before this pass, and remembers the answers.
  void choose(const Function &F, Feature Pass, function_ref<bool(const FunctionOption &)> Takes) {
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

  bool maySetAny() const { return ProgramWide.any() || !ByFunction.empty(); }

  // Gives LLVM the options of this function, or its defaults if there is none. Program-wide options
  // apply only if `IsFree`.
  void enter(const Function *F, bool IsFree) {
    const Decided Known = F ? ByFunction.lookup(F->getName()) : Decided();
    const OptionSet Wanted = Known.Taken | (IsFree ? ProgramWide & ~Known.Asked : OptionSet());
    if (std::exchange(Current, Wanted) == Wanted)
      return;
    restore();
    for (const auto &[Index, Option] : enumerate(FunctionOptions))
      if (Wanted[Index])
        for_each(split(Option.Settings, ' '), set);
  }

private:
  using OptionSet = std::bitset<std::size(FunctionOptions)>;

  struct Decided {
    OptionSet Asked, Taken;
  };

  static cl::Option *lookUp(StringRef Setting) {
    return cl::getRegisteredOptions().lookup(Setting.split('=').first);
  }

  // An older LLVM may lack the option, and the user's own -mllvm flag wins.
  static bool isAvailable(StringRef Setting) {
    cl::Option *Found = lookUp(Setting);
    return Found && (!Found->getNumOccurrences() || EverSet.contains(Found));
  }

  static void set(StringRef Setting) {
    const std::scoped_lock Held(Lock);
    cl::Option *Option = lookUp(Setting);
    Option->addOccurrence(0, Option->ArgStr, Setting.split('=').second);
    NowSet.insert(Option);
    EverSet.insert(Option);
  }

  static void restore() {
    const std::scoped_lock Held(Lock);
    for (cl::Option *Each : NowSet)
      if (Each->ArgStr == "pre-RA-sched") // `reset` would leave it with no scheduler at all.
        Each->addOccurrence(0, Each->ArgStr, "default");
      else
        Each->reset();
    NowSet.clear();
  }

  static inline std::mutex Lock;
  static inline SmallPtrSet<cl::Option *, 8> NowSet, EverSet;

  std::bitset<FeatureCount> Everywhere;
  StringMap<double> Own;
  OptionSet Offered, ProgramWide, Current;
  StringMap<Decided> ByFunction;
};

} // namespace compiler_opt
