# A plain srun in a heterogeneous job has the first component's options, whatever the plain variables say.
cat >job.sh <<'EOF'
#!/bin/sh
#SBATCH -n1 -c2
#SBATCH hetjob
#SBATCH -n2 -c3
show='echo tasks=$SLURM_NTASKS cpus=$SLURM_CPUS_PER_TASK tres=$SLURM_TRES_PER_TASK'
sh -c "$show"
srun sh -c "$show"
srun --het-group=1 sh -c "$show"
EOF
sbatch -Q -W -o out job.sh
cat out
salloc -Q -n1 -c2 : -n2 sh -c 'echo $SLURM_NTASKS $SLURM_NPROCS; srun printenv SLURM_NTASKS SLURM_CPUS_PER_TASK'
salloc -Q -n2 : -N1 sh -c 'echo ${SLURM_NTASKS-unset}; srun printenv SLURM_NTASKS'
