# With --clusters the answer names the cluster, and another cluster's name is refused.
# The answer is from Slurm 22.05.
sbatch -H -M testbed --wrap true
sbatch -H -M testbed --parsable --wrap true
fails sbatch -M elsewhere --wrap true
scancel -M testbed 1
scontrol -M testbed release 2
wait_empty
squeue -h -t all -S i -o '%i %T'
