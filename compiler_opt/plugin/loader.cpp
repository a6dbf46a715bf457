// What clang and lld load:
//
//   clang -fpass-plugin=STEM.so …        ld.lld --load-pass-plugin=STEM.so …
//
// It needs no symbol of LLVM, so it can say that the compiler is the wrong one. It then hands over
// to STEM.plugin, which is unity.cpp, and that reads STEM.policy.

#include "entry.h"

#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <string>

namespace {

[[noreturn]] void fail(const std::string &Path, const std::string &Fault) {
  (void)std::fprintf(stderr,
                     "error: %s %s; make it again with `compiler-opt bundle --clang_path CLANG`\n",
                     Path.c_str(), Fault.c_str());
  std::_Exit(1);
}

// 0 if it does not say.
unsigned hostMajor() {
  unsigned Major = 0;
  if (void *Found = dlsym(RTLD_DEFAULT, "LLVMGetVersion"))
    reinterpret_cast<void (*)(unsigned *, unsigned *, unsigned *)>(Found)(&Major, nullptr, nullptr);
  return Major;
}

} // namespace

extern "C" __attribute__((visibility("default"))) llvm::PassPluginLibraryInfo
llvmGetPassPluginInfo() {
  Dl_info Own;
  dladdr(reinterpret_cast<void *>(&hostMajor), &Own);
  const std::string Path = Own.dli_fname, Stem = Path.substr(0, Path.rfind('.'));
  if (const unsigned Major = hostMajor(); Major && Major != LLVM_VERSION_MAJOR)
    fail(Path, "is for LLVM " + std::to_string(LLVM_VERSION_MAJOR) + ", and this is LLVM " +
                   std::to_string(Major));
  void *Plugin = dlopen((Stem + ".plugin").c_str(), RTLD_NOW);
  void *Entry = Plugin ? dlsym(Plugin, "compilerOptPlugin") : nullptr;
  if (!Entry)
    fail(Path, std::string("cannot load its plugin (") + dlerror() + ")");
  return reinterpret_cast<decltype(&compilerOptPlugin)>(Entry)(Stem.c_str());
}
