#!/usr/bin/env bash
# Installs ppdm and an MPI into .venv, then runs the demo on RANKS ranks (default 4). Needs only Python.
#
#   mpirun_scripts/demo.sh [ARGUMENT...]
set -euo pipefail
scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
"$scripts/setup.sh"
PATH=$(dirname "$scripts")/.venv/bin:$PATH exec "$scripts/local.sh" "${RANKS:-4}" demo "$@"
