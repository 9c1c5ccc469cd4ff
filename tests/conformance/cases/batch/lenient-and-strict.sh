# sbatch passes over directives that mean nothing to it, and refuses options that contradict each other.
printf '%s\n' '#!/bin/sh' '#PBS -S /bin/bash' '#PBS -l place=scatter' '#SBATCH --switches=1 -J ported \' \
  '#SBATCH --wrap=false' 'echo "$SLURM_JOB_NAME $SLURM_JOB_DEPENDENCY $SLURM_TRES_BIND"' >job.sh
sbatch -d singleton -n 1 --gpus-per-task=2 job.sh
wait_state 1 COMPLETED
cat slurm-1.out
for options in '--gres=gpu:2 --gpus-per-node=2' '--exclusive --oversubscribe' --cpus-per-gpu=2; do
  echo "$options: $(fails sbatch $options --wrap true)"
done
