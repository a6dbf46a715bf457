// A policy's options, which apply to every function that it steers. llvm/options.py lists them,
// with the reason why each is safe. Each reaches the plugin as "PHASE NAME=VALUE", and is of one
// kind:
//
//   -NAME=VALUE    One of LLVM's own options. It is set only while a steered function is compiled.
//   pass_NAME=1    That pass of passes.def is skipped.
//   NAME=VALUE     A setting of the plugin.
#pragma once

#include "feature_list.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/CommandLine.h"

#include <bitset>
#include <mutex>
#include <utility>

namespace compiler_opt {
using namespace llvm;

class Options {
public:
  // An earlier module of this process leaves the options of its last function set.
  Options() { restore(); }

  // LLVM's options are global to the process. So they are ignored unless `IsAlone` says that no
  // other module is being compiled meanwhile, as ThinLTO's back ends are.
  void read(ArrayRef<StringRef> Given, bool AtLink, bool IsAlone) {
    for (StringRef Each : Given) {
      if (!Each.consume_front(AtLink ? "link " : "compile "))
        continue;
      auto [Name, Value] = Each.split('=');
      if (const auto *Flag = find(FeatureNames, Name); Flag != std::end(FeatureNames))
        Skipped.set(Flag - FeatureNames);
      else if (!Name.consume_front("-"))
        Value.getAsDouble(Own[Name]);
      else if (cl::Option *Found = IsAlone ? cl::getRegisteredOptions().lookup(Name) : nullptr)
        if (!Found->getNumOccurrences() || EverSet.contains(Found)) // The user's own flag wins.
          OfLLVM.emplace_back(Found, Value);
    }
  }

  bool empty() const { return OfLLVM.empty() && Skipped.none() && Own.empty(); }

  bool hasLLVMOptions() const { return !OfLLVM.empty(); }

  // Sets LLVM's options to the policy's values, or back to their defaults.
  void setLLVMOptions(bool Wanted) {
    if (std::exchange(AreSet, Wanted) == Wanted)
      return;
    if (!Wanted) {
      restore();
      return;
    }
    const std::scoped_lock Held(Lock);
    for (const auto &[Option, Value] : OfLLVM) {
      Option->addOccurrence(0, Option->ArgStr, Value);
      NowSet.insert(Option);
      EverSet.insert(Option);
    }
  }

  bool skips(Feature Pass) const { return Skipped[Pass]; }

  // The value of one of the plugin's own settings, or 0.
  double get(StringRef Name) const { return Own.lookup(Name); }

private:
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

  SmallVector<std::pair<cl::Option *, StringRef>, 8> OfLLVM;
  bool AreSet = false;
  std::bitset<FeatureCount> Skipped;
  StringMap<double> Own;
};

} // namespace compiler_opt
