#!/bin/bash
# Runs torchrun on every node that the job has, and on each that it gains. The arguments are torchrun's:
#
#     sbatch --nodes=2-8 --gpus-per-node=8 elastic.sh --nnodes=2:8 --nproc_per_node=8 train.py
#
# At each change torchrun starts the workers again, so the program must resume from a checkpoint.
#SBATCH --elastic

arguments=("$@")
meeting=$(hostname):${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
declare -A steps

start_missing_steps() {
  local node is_host
  while read -r node; do
    kill -0 "${steps[$node]:-none}" 2>/dev/null && continue
    # The script's node is never given back, so the others meet there.
    [[ $node == "$SLURMD_NODENAME" ]] && is_host=1 || is_host=0
    srun --nodes=1 --ntasks=1 --nodelist="$node" torchrun --max_restarts=100 --rdzv_backend=c10d --rdzv_id="$SLURM_JOB_ID" \
      --rdzv_endpoint="$meeting" --rdzv_conf="is_host=$is_host,last_call_timeout=5" "${arguments[@]}" </dev/null &
    steps[$node]=$!
  done <"$SLUICE_HOSTFILE"
}

trap start_missing_steps WINCH
start_missing_steps
# The signal interrupts the wait.
while kill -0 "${steps[$SLURMD_NODENAME]}" 2>/dev/null; do wait "${steps[$SLURMD_NODENAME]}"; done
wait "${steps[$SLURMD_NODENAME]}"
