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

// An entry of options.def.
struct FunctionOption {
  llvm::StringRef Name, Settings, Targets;
  Feature Flag, AskedBefore;
};

#define OPTION(name, settings, pass, targets, why)                                                 \
  {#name, settings, targets, pass_add_##name, pass_##pass},
inline constexpr FunctionOption FunctionOptions[] = {
#include "options.def"
};
#undef OPTION

// Holds each function's options, and swaps them into LLVM's global ones as its passes run.
class Options {
public:
  // An earlier module of this process leaves the options of its last function set.
  Options() { restore(); }

  // LLVM's options are global to the process. So they are ignored unless `IsAlone` says that no
  // other module is being compiled meanwhile, as ThinLTO's back ends are.
  void read(llvm::ArrayRef<llvm::StringRef> Given, bool AtLink, bool IsAlone,
            llvm::StringRef Family);

  bool empty() const { return Everywhere.none() && Own.empty(); }

  // Whether every function takes action 1 at this decision.
  bool isEverywhere(Feature Flag) const { return Everywhere[Flag]; }

  // The value of one of the plugin's own settings, if the policy has it.
  std::optional<double> get(llvm::StringRef Name) const;

  // Calls `Takes` for each option that is decided before this pass, and remembers the answers.
  void choose(const llvm::Function &F, Feature Pass,
              llvm::function_ref<bool(const FunctionOption &)> Takes);

  bool maySetAny() const { return ProgramWide.any() || !ByFunction.empty(); }

  // Gives LLVM the options of this function, or its defaults if there is none. Program-wide options
  // apply only if `IsFree`.
  void enter(const llvm::Function *F, bool IsFree);

private:
  using OptionSet = std::bitset<std::size(FunctionOptions)>;

  struct Decided {
    OptionSet Asked, Taken;
  };

  static llvm::cl::Option *lookUp(llvm::StringRef Setting);

  // An older LLVM may lack the option, and the user's own -mllvm flag wins.
  static bool isAvailable(llvm::StringRef Setting);

  static void set(llvm::StringRef Setting);

  static void restore();

  static inline std::mutex Lock;
  static inline llvm::SmallPtrSet<llvm::cl::Option *, 8> NowSet, EverSet;

  std::bitset<FeatureCount> Everywhere;
  llvm::StringMap<double> Own;
  OptionSet Offered, ProgramWide, Current;
  llvm::StringMap<Decided> ByFunction;
};

} // namespace compiler_opt
