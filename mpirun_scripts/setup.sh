#!/usr/bin/env bash
# Makes .venv in the checkout and installs ppdm there, with an MPI of its own. Needs no root.
#
#   mpirun_scripts/setup.sh [EXTRA...]
#
# PYTHON names the interpreter. A second call does nothing unless setup.cfg or the C kernel has changed.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
    printf 'Error: %s\n' "$*" >&2
    exit 1
}

find_python() {
    for name in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python3.10 python}; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    fail "ppdm needs Python 3.10 or newer. Install one, or name it: PYTHON=/path/to/python $0"
}

# Debian and Ubuntu leave ensurepip out of Python, so any other installer will do to put pip in place.
make_environment() {
    local python
    python=$(find_python)
    "$python" -m venv --without-pip .venv
    .venv/bin/python -m ensurepip --default-pip >/dev/null 2>&1 ||
        "$python" -m pip --python .venv/bin/python install --quiet pip 2>/dev/null ||
        uv pip install --quiet --python .venv/bin/python pip 2>/dev/null ||
        "$python" -m virtualenv --quiet .venv 2>/dev/null ||
        fail "$python cannot put pip into a virtual environment." \
            "On Debian or Ubuntu run \`sudo apt install python3-venv\`, then try again."
}

stamp=.venv/ppdm-installed
metadata=$({ pwd && cat setup.cfg setup.py ppdm_mpi/methods/kernel/networks/*.[ch] ppdm_mpi/methods/trees/*.c; } | cksum)
missing=
for extra in mpich "$@"; do
    grep -qsxF "$extra $metadata" "$stamp" || missing=${missing:+$missing,}$extra
done
[[ $missing ]] || exit 0

echo "Installing ppdm[$missing] into $PWD/.venv" >&2
.venv/bin/python -m pip --version >/dev/null 2>&1 || make_environment
.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$missing]" >&2 ||
    fail "pip could not install ppdm. Without a network or the mpich wheel, see docs/cluster.md."
for extra in mpich "$@"; do
    echo "$extra $metadata" >>"$stamp"
done
