#!/usr/bin/env bash
# Installs what the tests need into .venv, then runs them, real mpiexec runs among them.
#
#   mpirun_scripts/test.sh [PYTEST-ARGUMENT...]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
mpirun_scripts/setup.sh test
# Many tests start ranks of their own, so more workers would only crowd them.
PATH=$PWD/.venv/bin:$PATH exec python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
