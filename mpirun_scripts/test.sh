#!/usr/bin/env bash
# Installs what the tests need into .venv, then runs the quick ones, real mpiexec runs among them.
#
#   mpirun_scripts/test.sh [PYTEST-ARGUMENT...]
#
# `-m ""` adds the slow tests and those that need SLURM or namespaces; `-m cluster` runs only the latter.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
mpirun_scripts/setup.sh test
# Hundreds of processes are started, and none should have to compile the package again.
unset PYTHONDONTWRITEBYTECODE
# Many tests start ranks of their own, so more workers would only crowd them.
PATH=$PWD/.venv/bin:$PATH exec python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal \
    -m "not slow and not cluster" "$@"
