// What the loader calls in the plugin.
#pragma once

#include "llvm/Config/llvm-config.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

#pragma clang diagnostic ignored "-Wreturn-type-c-linkage" // As LLVM's own entry point does.
extern "C" __attribute__((visibility("default"))) llvm::PassPluginLibraryInfo
compilerOptPlugin(const char *Stem);
