// A policy's program-wide options. llvm/options.py lists them, with the reason why each is safe.
//
// Each is "PHASE NAME=VALUE". A name that begins with a dash is one of LLVM's own options. The
// plugin sets it, and not the command line, so that it reaches only the modules that were tuned.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/CommandLine.h"

#include <mutex>

namespace compiler_opt {
using namespace llvm;

class Options {
public:
  void apply(ArrayRef<StringRef> Given, bool AtLink) {
    static std::mutex Lock; // ThinLTO's back ends are threads. The first sets LLVM's for all.
    const std::scoped_lock Held(Lock);
    for (StringRef Each : Given) {
      if (!Each.consume_front(AtLink ? "link " : "compile "))
        continue;
      auto [Name, Value] = Each.split('=');
      if (!Name.consume_front("-")) {
        Value.getAsDouble(Own[Name]);
        continue;
      }
      cl::Option *Found = cl::getRegisteredOptions().lookup(Name);
      if (Found && !Found->getNumOccurrences()) // The user's own flag wins.
        Found->addOccurrence(0, Name, Value);
    }
  }

  // The value of one of the plugin's own options, or 0.
  double get(StringRef Name) const { return Own.lookup(Name); }

private:
  StringMap<double> Own;
};

} // namespace compiler_opt
