# --export-file replaces the environment with a file's entries, and --export=NONE starts from a login's.
# The answer is from Slurm 22.05.
printf '#!/bin/bash\necho "X=${X-unset} Y=${Y-unset} OURS=${OURS-unset} SLURM_OWN=${SLURM_OWN-unset}"\n' >job.sh
printf 'X=a,b\0Y=two\nlines\0' >entries
export OURS=1
sbatch -Q --export-file=entries job.sh
sbatch -Q --export-file=7 job.sh 7<entries
SLURM_OWN=kept sbatch -Q --export=NONE job.sh
sbatch -Q --get-user-env job.sh
sbatch -Q --export=NONE --wrap 'echo "$USER $HOME"'
wait_empty
cat slurm-{1..5}.out
