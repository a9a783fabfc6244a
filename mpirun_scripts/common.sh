# shellcheck shell=bash
# Sourced by the launchers: finds ppdm and the launcher that belongs to its MPI library.
#
# The active environment comes first, then the checkout's .venv. MPIEXEC names another launcher, and
# MPIEXEC_FLAGS adds to its options.

fail() {
    printf 'Error: %s\n' "$*" >&2
    exit 2
}

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
ppdm=$(PATH=$PATH:$checkout/.venv/bin command -v ppdm) ||
    fail "ppdm is not installed. Run mpirun_scripts/setup.sh, or activate its environment."

# mpi4py prefers the environment's own MPI library, so the environment's launcher must come first too.
mpiexec=$(PATH=$(dirname "$ppdm"):$PATH command -v "${MPIEXEC:-mpiexec}") ||
    fail "there is no ${MPIEXEC:-mpiexec}. Run \`pip install mpich\`, or load the cluster's MPI module."
read -ra flags <<<"${MPIEXEC_FLAGS:-}"

is_open_mpi() {
    [[ $("$mpiexec" --version 2>&1) =~ Open\ ?MPI|OpenRTE ]]
}

launch() {
    exec "$mpiexec" ${flags[@]+"${flags[@]}"} "$@"
}
