#!/usr/bin/env bash
# Runs clang-format and clang-tidy on the plugin. Their verdicts vary by release, so it takes 22's.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../compiler_opt/plugin"

if ! type clang-format-22 clang-tidy-22 llvm-config-22 &>/dev/null; then
  echo 'The C++ is not linted: apt install clang-format-22 clang-tidy-22 llvm-22-dev' >&2
  exit 0
fi
clang-format-22 --dry-run --Werror ./*.cpp ./*.h
clang-tidy-22 --quiet "$PWD"/{loader,unity}.cpp -- -std=c++17 -DNDEBUG -fno-rtti -fno-exceptions -Wall -Wextra \
  -isystem "$(llvm-config-22 --includedir)"
