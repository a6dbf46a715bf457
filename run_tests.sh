#!/usr/bin/env bash
# Lints, checks types and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
scripts/setup.sh
.venv/bin/ruff check .
.venv/bin/ruff format --check --quiet .
scripts/lint_plugin.sh &
plugin=$!
.venv/bin/mypy
wait $plugin
exec .venv/bin/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal "$@"
