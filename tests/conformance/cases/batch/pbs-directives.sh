# #PBS directives are read too, unless --ignore-pbs is given.
# The answer is from Slurm 22.05.
printf '%s\n' '#!/bin/sh' '#PBS -N ported' '#PBS -q dev' '#PBS -l walltime=1:30:00' true >job.sh
sbatch -Q -H job.sh
sbatch -Q -H --ignore-pbs job.sh
sbatch -Q -H -J typed job.sh
squeue -h -S i -o '%j %P %l'
