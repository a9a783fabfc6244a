#!/usr/bin/env bash
# Runs a ppdm command on several ranks of this machine, with MPICH or Open MPI.
#
#   mpirun_scripts/local.sh 4 train site-*.csv --label class -o model.h5
set -euo pipefail
# shellcheck source=mpirun_scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
[[ $# -ge 2 && $1 =~ ^[1-9][0-9]*$ ]] || fail "usage: $0 RANKS COMMAND [ARGUMENT...]"

# Messages stay on this machine.
export UCX_NET_DEVICES=${UCX_NET_DEVICES:-lo}
if is_open_mpi; then
    export OMPI_MCA_pml=${OMPI_MCA_pml:-ob1} OMPI_MCA_btl=${OMPI_MCA_btl:-^tcp,openib,ofi,uct}
    # Open MPI would refuse more ranks than cores, and tie each rank and all its threads to one core.
    flags+=(--oversubscribe --bind-to none)
fi
launch -n "$1" "$ppdm" "${@:2}"
