# Options that exclude each other are refused, unless one comes from a variable; the last --mail-type counts.
printf '%s\n' '#!/bin/sh' '#SBATCH --mem=1G --no-requeue' '#SBATCH --mail-type=BEGIN' '#SBATCH --mail-type=END' >job.sh
fails sbatch --mem-per-cpu=2G job.sh
SBATCH_MEM_PER_CPU=2G sbatch -Q -H --requeue job.sh
field 1 MinMemoryNode Requeue MailType
sbatch -Q -H -N 3 -n 2 --wrap true
squeue -h -j 2 -o '%D nodes'
for options in '-G1 -c1 --cpus-per-gpu=1' --gpus-per-task=1 --ntasks-per-gpu=1 '-Q -v' '-t 5 --time-min=10' \
  '-G2 --ntasks-per-gpu=2 --ntasks-per-node=4' '-N2 -n8 --ntasks-per-node=2' --deadline=now-1hour; do
  echo "$options: $(fails sbatch $options --wrap true)"
done
