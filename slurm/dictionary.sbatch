#!/usr/bin/env bash
# Learns a dictionary. The arguments are those of `ppdm dictionary fit`; ask for one task a site.
#
#   sbatch --account ACCOUNT --partition PARTITION slurm/dictionary.sbatch site-*.csv --atoms 8 -o out
#
#SBATCH --job-name=ppdm-dictionary
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=2
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
# SLURM runs a copy of this file, so the controller is asked where the original lies.
scripts=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*/\)[^/]*\.sbatch.*|\1|p' | sort -u)
# shellcheck source=slurm/common.sh
source "${scripts:-./}common.sh"

resumable dictionary fit -- "$@"
