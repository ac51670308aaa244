#!/usr/bin/env bash
# sbatch benchmarks/cluster/slurm.sbatch
#SBATCH --job-name=goccl-bench
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --exclusive
#SBATCH --time=10
set -euo pipefail

# Ranks learn their numbers and the seed from srun. A key for this job alone
# saves them from needing a shared home folder.
GOCCL_SECRET=$(head -c 24 /dev/urandom | base64)
export GOCCL_SECRET

# Arguments after the script's name, such as -g 1, go to both benchmarks.
srun --kill-on-bad-exit "${GOCCL:-goccl}" bench mesh "$@"
srun --kill-on-bad-exit "${GOCCL:-goccl}" bench all_reduce -b 8 -e 256M -f 4 "$@"
