#!/usr/bin/env bash
# Reproduces the committee paper's tables, one data set to an array task, into ppdm-reproduce-JOB/.
# Diabetes is not bundled, and is skipped without --data.
#
#   sbatch --account ACCOUNT --partition PARTITION slurm/reproduce.sbatch [--data DIR] [--repeats R]
#
#SBATCH --job-name=ppdm-reproduce
#SBATCH --array=0-5
#SBATCH --ntasks=2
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

datasets=(iris diabetes wisconsin vehicle glass wine)
dataset=${datasets[SLURM_ARRAY_TASK_ID]}
result=ppdm-reproduce-$SLURM_ARRAY_JOB_ID/$dataset.json
mkdir -p "$(dirname "$result")"
resumable reproduce -- --dataset "$dataset" --json "$@" >"$result.part"
mv "$result.part" "$result"
