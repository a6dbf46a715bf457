// Tells the user, once, when a bundle can have no effect on a build.
#pragma once

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

#include <array>
#include <ctime>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace compiler_opt::advice {

// Whether the user has not had this advice lately. A build's compiles share STEM.advised, which
// holds the last advice, its terminal session and its time. If that cannot be written, each
// advises.
bool isNew(const std::string &Stem, llvm::StringRef Advice);

// Only optimised code gets advice, and none of Autoconf's checks, since it reads their output.
bool mayAdvise(const llvm::Module &M);

// Warns that a file is not built with -Os or -Oz, so that the policy leaves it alone.
void checkLevel(const llvm::Module &M, const std::string &Stem);

// Warns that the policy must first be fitted to the program's link.
void askForFitting(const llvm::Module &M, const std::string &Stem, llvm::StringRef Where);

// A link that lacks the flag runs none of our code. So each LTO object gets an unused function, for
// which LLVM's own code generator prints a warning, and which the plugin removes in the link.
inline constexpr llvm::StringLiteral Reminder = "compiler_opt_policy_not_in_link";

bool removeReminder(llvm::Module &M);

void addReminder(llvm::Module &M);

} // namespace compiler_opt::advice
