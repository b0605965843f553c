#!/usr/bin/env bash
# Trains on several machines that share a file system. Activate Wayfare's environment, and then:
#   sbatch scripts/train.slurm --config configs/vlln-d.yaml
# Submit the same command again to resume. A job that Slurm requeues resumes by itself.
#SBATCH --job-name=wayfare-train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@600
set -euo pipefail

# After SIGTERM, torchrun waits this many seconds for the checkpoint. Its default is 30.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=540
# A requeued job repeats its arguments, and must resume rather than delete its own checkpoints.
arguments=()
for argument in "$@"; do
  if [[ $argument != --overwrite || ${SLURM_RESTART_COUNT:-0} == 0 ]]; then arguments+=("$argument"); fi
done
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
srun --kill-on-bad-exit=1 torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=gpu \
  --rdzv-backend=c10d --rdzv-endpoint="$first_node:29500" --rdzv-id="$SLURM_JOB_ID" -m wayfare train "${arguments[@]}"
