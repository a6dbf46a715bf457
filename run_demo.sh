#!/usr/bin/env bash
# Trains on real projects and measures ones that it never saw. Arguments go to `compiler-opt demo`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
scripts/setup.sh
exec .venv/bin/compiler-opt demo "$@"
