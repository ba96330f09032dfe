#!/usr/bin/env bash
# Runs any recipe on a Slurm allocation. Knobs pass through the environment; RUN_DIR must be on shared storage.
#   MODEL_PATH=... RUN_DIR=/shared/runs/235b sbatch --nodes=8 examples/slurm/train.sh recipes/x/run.sh [overrides]
#SBATCH --job-name=verlkit
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@180
set -euo pipefail

: "${1:?name the launcher, such as recipes/qwen3-235b-grpo-64card/run.sh}"
export MAX_RESTARTS=${MAX_RESTARTS:-3}

# Slurm requeues by itself after pre-emption or a node failure, but not at the time limit: USR1 comes shortly before.
# The next launch resumes from the last whole checkpoint. MAX_REQUEUES ends a job that never gets as far as one.
requeue() {
    if ((${SLURM_RESTART_COUNT:-0} < ${MAX_REQUEUES:-20})); then scontrol requeue "${SLURM_JOB_ID:?}"; fi
}
trap requeue USR1

# The launcher takes the number of nodes, its own rank and the head's name from Slurm.
srun --ntasks-per-node=1 --cpu-bind=none bash "$@" &
step=$!
until wait "$step"; do
    status=$?
    kill -0 "$step" 2>/dev/null || exit "$status" # otherwise the signal only interrupted the wait
done
