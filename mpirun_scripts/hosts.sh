#!/usr/bin/env bash
# Runs a ppdm command on the hosts of a file, with MPICH or Open MPI.
#
#   mpirun_scripts/hosts.sh hosts.txt train '/data/site-{site}.csv' --sites 4 -o model.h5
#
# A line is HOST, HOST:RANKS or HOST slots=RANKS, and # starts a comment. Ranks are numbered down the file,
# and site i runs on rank i modulo their number. ppdm must have the same path on every host.
set -euo pipefail
# shellcheck source=mpirun_scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
[[ $# -ge 2 ]] || fail "usage: $0 HOSTFILE COMMAND [ARGUMENT...]"
[[ -r $1 && ! -d $1 ]] || fail "$1: cannot read the host file"

entry='^[[:space:]]*([[:alnum:]][[:alnum:]._-]*)((:|[[:space:]]+slots=)([1-9][0-9]*))?[[:space:]]*$'
hosts='' ranks=0 number=0
while IFS= read -r line || [[ $line ]]; do
    number=$((number + 1)) line=${line%%#*}
    [[ $line =~ [^[:space:]] ]] || continue
    [[ $line =~ $entry ]] || fail "$1, line $number: expected HOST, HOST:RANKS or HOST slots=RANKS"
    host=${BASH_REMATCH[1]} slots=${BASH_REMATCH[4]:-1}
    # The two launchers would number a repeated host's ranks differently.
    [[ ,$hosts != *,$host:* ]] || fail "$1, line $number: $host is listed twice; write $host:RANKS once"
    hosts=${hosts:+$hosts,}$host:$slots ranks=$((ranks + slots))
done <"$1"
[[ $hosts ]] || fail "$1: the host file lists no host"

if is_open_mpi; then
    flags+=(--host "$hosts" --map-by slot --bind-to none)
else
    flags+=(-hosts "$hosts")
fi
launch -n "$ranks" "$ppdm" "${@:2}"
