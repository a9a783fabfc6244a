#!/usr/bin/env bash
# Installs the oldest version of each dependency that setup.cfg allows into DIR, and runs the demo on them.
#
#   .ci/oldest.sh DIR
set -euo pipefail
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
mkdir -p "$1"
cd "$1"
unset PYTHONPATH

# The oldest supported Python if the machine has it, also through pyenv, and otherwise the checkout's.
PYENV_VERSION=3.10 python3.10 -m venv --clear venv 2>/dev/null || "$checkout/.venv/bin/python" -m venv --clear venv
sed -En 's/^ +([[:alnum:]_.-]+)>=([0-9.]+).*/\1==\2/p' "$checkout/setup.cfg" | sort -u >oldest.txt
venv/bin/pip install --quiet --no-compile --constraint oldest.txt "${checkout}[broker,mpich,privacy,stats,xlsx]"
venv/bin/python --version
venv/bin/pip freeze --exclude ppdm-mpi | xargs

export UCX_NET_DEVICES=lo
timeout 300 venv/bin/mpiexec -n 3 venv/bin/ppdm demo -o model.h5
venv/bin/ppdm report model.h5 -o report.html
venv/bin/ppdm dictionary demo
venv/bin/python -c 'import openpyxl, opendp, paho.mqtt.client, pyreadstat'
venv/bin/python -c 'import ppdm_mpi; print(ppdm_mpi.load("model.h5"))'
