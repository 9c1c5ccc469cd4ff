# squeue cuts a long list of tasks to SLURM_BITSTR_LEN, narrows it to those asked for, and folds a changed task back in.
sbatch -Q -H --array=$(seq -s, 1 3 100),101 --wrap true
sbatch -Q -H --array=1-4 --wrap true
squeue -h -j 1 -o %K
SLURM_BITSTR_LEN=20 squeue -h -j 1 -o '%i %K'
SLURM_BITSTR_LEN=0 squeue -h -j 1 -o %K
squeue -h -j 2_1,2_3 -o %i
squeue -h -j 2_3 -o '%i %K'
echo "no such task: [$(squeue -h -j 2_9 -o %i)]"
scontrol update JobId=2_2 Comment=changed
squeue -h -j 2 -o %i
