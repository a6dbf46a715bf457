// Names each decision. A site is "FUNCTION FILE PHASE VERB OBJECT N", as llvm/sites.py reads it.
#pragma once

#include "lasting_names.h"
#include "module_facts.h"
#include "record.h"

#include "llvm/Support/Path.h"

namespace compiler_opt {

class SiteNames {
public:
  explicit SiteNames(const ModuleFacts &Facts) : Facts(Facts) {}

  // Finds lasting names for the symbols that change from build to build, and records them.
  void read(const llvm::Module &M, llvm::StringRef Pins, Record &Log);

  // The first three words of the function's sites.
  std::string place(const llvm::Function &F) const;

  // The site, which is valid until the next call. With `Nth` 0, sites of one name are counted.
  llvm::StringRef next(const llvm::Function &F, llvm::StringRef Verb, llvm::StringRef Object,
                       unsigned Nth);

private:
  std::string word(llvm::StringRef Symbol) const;

  const ModuleFacts &Facts;
  LastingNames Lasting;
  llvm::StringMap<unsigned> Meetings;
  std::string Name;
};

} // namespace compiler_opt
