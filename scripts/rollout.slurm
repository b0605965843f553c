#!/usr/bin/env bash
# Evaluates or collects on several machines that share a file system, with one worker a GPU. Activate Wayfare's
# environment, with the extra `ray`, and then:
#   sbatch scripts/rollout.slurm eval --checkpoint runs/vlln-d --device cuda --out runs/vlln-d-unseen
# Submit the same command again to resume. A job that Slurm requeues resumes by itself.
#SBATCH --job-name=wayfare-rollout
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --no-kill
set -euo pipefail

# Whoever can reach a cluster's port without a token could run code as you.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN
# With statistics off, Ray still posts that they are off, unless its URL is no URL.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off

port=$((20000 + SLURM_JOB_ID % 10000))
address=$(hostname):$port
home=$(mktemp -d /tmp/wayfare.XXXXXX)
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$home"' EXIT
start=(ray start --block --min-worker-port=0 --max-worker-port=0)

# The head asks cloud metadata servers where it is, unless it finds this file. It runs no worker, so that workers keep
# your own home folder and its caches.
echo '{}' >"$home/ray_bootstrap_config.yaml"
HOME=$home "${start[@]}" --head --port="$port" --temp-dir="$home" --include-dashboard=false --num-cpus=0 --num-gpus=0 &
timeout 300 bash -c 'until ray health-check --address="$0" 2>/dev/null; do sleep 2; done' "$address"

# The other nodes go on if one fails.
srun --no-kill --kill-on-bad-exit=0 --wait=0 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  "${start[@]}" --address="$address" --num-cpus="$SLURM_CPUS_PER_TASK" &

# Wayfare counts the cluster's GPUs once, so every node must have joined.
timeout 600 python - "$address" "$SLURM_JOB_NUM_NODES" <<'END' || { echo "Not every node joined." >&2; exit 1; }
import sys, time, ray
ray.init(sys.argv[1])
while len(ray.nodes()) <= int(sys.argv[2]):
    time.sleep(1)
END

wayfare "$@" --ray "$address"
