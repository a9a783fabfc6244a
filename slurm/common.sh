# shellcheck shell=bash
# Sourced by the job scripts: finds ppdm, sets the threads, and runs steps that requeue at the time limit.
#
# ppdm comes from the environment in which sbatch ran, or else from the checkout's .venv.
# SLURM_MPI_TYPE overrides the choice of srun's MPI plugin.

# The scripts ask for USR1 120 s before the limit. The ranks get this long to save; after that the job is
# requeued regardless, and resumes from its last checkpoint.
SAVE_SECONDS=90
# A job whose time limit is too short for any progress would otherwise never leave the queue.
MOST_REQUEUES=${PPDM_MOST_REQUEUES:-20}

warned=
trap 'warned=1' USR1

fail() {
    printf 'Error: %s\n' "$*" >&2
    exit 2
}

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
ppdm=$(PATH=$PATH:$checkout/.venv/bin command -v ppdm) ||
    fail "ppdm is not installed. Activate its environment before sbatch; see docs/cluster.md."
python=$(PATH=$(dirname "$ppdm"):$PATH command -v python3)

threads=${SLURM_CPUS_PER_TASK:-1}
# Since SLURM 22.05, srun does not inherit --cpus-per-task from sbatch.
export SRUN_CPUS_PER_TASK=$threads OMP_NUM_THREADS=$threads

if [[ -z ${SLURM_MPI_TYPE:-} ]]; then
    case $("$python" -m mpi4py --mpi-lib-version 2>/dev/null || true) in
        *CRAY*) ;;
        *"Open MPI"*) export SLURM_MPI_TYPE=pmix ;;
        *) export SLURM_MPI_TYPE=pmi2 ;;
    esac
fi

requeue() {
    # The last task of an array has the array's own number, which would name all of its tasks.
    local job=$SLURM_JOB_ID
    [[ -z ${SLURM_ARRAY_TASK_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    if ((${SLURM_RESTART_COUNT:-0} < MOST_REQUEUES)); then
        echo "Requeueing job $job" >&2
        scontrol requeue "$job"
    else
        echo "Error: job $job was requeued $MOST_REQUEUES times; give it more --time" >&2
    fi
    exit 75
}

# step [SRUN-OPTION...] PROGRAM [ARGUMENT...]: returns only if the program succeeds.
step() {
    local pid status=0 deadline=
    [[ -z $warned ]] || requeue
    # In the background, since bash runs no trap during a foreground command.
    srun --kill-on-bad-exit=1 "$@" &
    pid=$!
    while kill -0 "$pid" 2>/dev/null; do
        if [[ $warned && -z $deadline ]]; then
            deadline=$((SECONDS + SAVE_SECONDS))
            kill -USR1 "$pid" || true
        fi
        ((SECONDS < ${deadline:-SECONDS + 1})) || requeue
        sleep 0.25 || true
    done
    wait "$pid" || status=$?
    [[ $status != 0 ]] || return 0
    [[ $status != 75 && -z $warned ]] || requeue
    exit "$status"
}

# resumable COMMAND... -- ARGUMENT...: a ppdm command with a checkpoint. The arguments can override the flags.
resumable() {
    local words=() checkpoint=ppdm-checkpoint-$SLURM_JOB_ID
    while [[ $1 != -- ]]; do
        words+=("$1")
        shift
    done
    step "$ppdm" "${words[@]}" --threads "$threads" --checkpoint "$checkpoint" "${@:2}"
    # It holds the sites' private states, and a finished job has no more use for them.
    rm -f "$checkpoint"/site-*/{identity.h5,position.json,*-0[0-9][0-9][0-9][0-9][0-9].h5}
    rmdir "$checkpoint"/site-* "$checkpoint" 2>/dev/null || true
}

# sweep strong|weak [ARGUMENT...]: the scaling benchmark on 1, 2, 4, ... and all of the job's tasks.
sweep() {
    local out=ppdm-$1-scaling-$SLURM_JOB_ID per_node ranks
    per_node=$(((SLURM_NTASKS + SLURM_JOB_NUM_NODES - 1) / SLURM_JOB_NUM_NODES))
    export PYTHONPATH=$checkout${PYTHONPATH:+:$PYTHONPATH}
    mkdir -p "$out"
    for ((ranks = 1; ranks < 2 * SLURM_NTASKS; ranks *= 2)); do
        local tasks=$((ranks < SLURM_NTASKS ? ranks : SLURM_NTASKS))
        # A requeued sweep goes on with the first size that it has not finished.
        [[ ! -e $out/.finished-$tasks ]] || continue
        step --ntasks "$tasks" --nodes "$(((tasks + per_node - 1) / per_node))-$SLURM_JOB_NUM_NODES" \
            "$python" -m benchmarks.scaling "$1" --out "$out" --threads "$threads" "${@:2}"
        touch "$out/.finished-$tasks"
    done
}
