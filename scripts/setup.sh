#!/usr/bin/env bash
# Leaves .venv/bin/compiler-opt and a usable clang and lld, and LLVM's headers. Safe to run again.
# With --sudo it may install Debian's packages through sudo; it never does so unasked.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() { echo "error: $*" >&2; exit 1; }

as_root=()
case "${1:-}" in
  '') ;;
  --sudo) as_root=(sudo) ;;
  *) fail "unknown argument $1; the only one is --sudo" ;;
esac

from_conda_forge() {  # FOLDER PACKAGE...
  local folder=$PWD/$1 tool
  shift
  for tool in micromamba mamba conda; do
    if command -v "$tool" >/dev/null; then
      "$tool" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@"
      return
    fi
  done
  python3 -m venv .installer &&
    .installer/bin/pip install --quiet py-rattler &&
    .installer/bin/python scripts/conda_install.py "$folder" "$@"
}

find_python() {  # TF-Agents pins a pygame that has no wheel after Python 3.11.
  local python
  for python in python3.11 python3.10 python3 .python/bin/python; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info[:2] not in [(3, 10), (3, 11)])' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  return 1
}

wanted=$(pwd; cat requirements.txt setup.cfg)
if [[ ! -x .venv/bin/compiler-opt || $(cat .venv/installed 2>/dev/null) != "$wanted" ]]; then
  if ! python=$(find_python); then
    echo 'Installing Python 3.11 into .python ...'
    from_conda_forge .python python=3.11 pip ||
      fail 'Python 3.10 or 3.11 with venv is needed; install one, or micromamba, and run this again'
    python=.python/bin/python
  fi
  echo 'Installing the Python packages into .venv ...'
  "$python" -m venv --clear .venv
  # uv is six times as fast, but does not read pip's configuration.
  { .venv/bin/pip install --quiet uv &&
    .venv/bin/uv pip install --quiet --compile-bytecode --python .venv/bin/python -r requirements.txt -e .; } ||
    .venv/bin/pip install --quiet -r requirements.txt -e . ||
    fail 'the Python packages cannot be installed; check the network and the free disk space'
  .venv/bin/python -m compileall -q compiler_opt  # The launcher starts once for each compile.
  echo "$wanted" >.venv/installed
fi

doctor=(.venv/bin/compiler-opt doctor --problem size)
report=$("${doctor[@]}") && exit 0

if command -v apt-get >/dev/null && [[ $EUID == 0 || ${#as_root[@]} != 0 ]]; then
  # The plugin needs the headers of the clang that is in use, if there is one.
  headers=$(grep -om1 'llvm-[0-9]*-dev' <<<"$report" || echo llvm-22-dev)
  major=${headers//[^0-9]/}
  echo "Installing Debian's clang-$major, lld-$major and $headers ..."
  { "${as_root[@]}" apt-get update -qq &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
      "clang-$major" "lld-$major" "$headers" g++ >/dev/null; } ||
    echo 'They are not available.'
  "${doctor[@]}" >/dev/null && exit 0
fi

echo "Installing conda-forge's clang, lld and LLVM's headers into .toolchain ..."
# One release of all: an older lld cannot read a newer clang's LTO objects.
from_conda_forge .toolchain clang=22 clangxx=22 lld=22 llvmdev=22 ||
  fail 'clang cannot be installed; install clang and lld 19 or newer, or run this with --sudo'
"${doctor[@]}"
