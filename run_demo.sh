#!/usr/bin/env bash
# Trains on a real program, builds it with the policy and runs it. Arguments go to `compiler-opt demo`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
scripts/setup.sh
exec .venv/bin/compiler-opt demo "$@"
