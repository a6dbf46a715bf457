#!/usr/bin/env bash
# Trains on real projects, measures others, and tunes Lua. Arguments go to `compiler-opt demo`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
scripts/setup.sh
exec .venv/bin/compiler-opt demo "$@"
