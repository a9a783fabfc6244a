#!/usr/bin/env bash
# Times a problem that grows with the ranks on 1, 2, 4, ... and all tasks, into ppdm-weak-scaling-JOB/.
#
#   sbatch --account ACCOUNT --partition PARTITION slurm/weak-scaling.sbatch
#
#SBATCH --job-name=ppdm-weak-scaling
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
# SLURM runs a copy of this file, so the controller is asked where the original lies.
scripts=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*/\)[^/]*\.sbatch.*|\1|p' | sort -u)
# shellcheck source=slurm/common.sh
source "${scripts:-./}common.sh"

sweep weak "$@"
