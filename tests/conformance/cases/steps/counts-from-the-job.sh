# What srun is not told comes from its job's variables, and what it is told displaces what depends on it.
cat >job.sh <<'EOF2'
for options in "" -n1 -N1 -n2 "-w dgx02" --ntasks-per-node=1 "-N1 --ntasks-per-node=1" "-N2 -n1" "-n3 --ntasks-per-node=2"; do
  echo "$options:" $(srun $options sh -c 'echo $SLURM_NTASKS on $SLURM_NNODES' 2>&1 | sort -u)
done
EOF2
salloc -Q -N2 -w 'dgx[01-02]' --ntasks-per-node=2 bash job.sh
salloc -Q -N2 --exclusive bash job.sh
salloc -Q -N2 -n2 srun -N1 -n1 --preserve-env printenv SLURM_NNODES SLURM_NTASKS SLURM_STEP_NUM_TASKS
salloc -Q -J outer sh -c 'srun printenv SLURM_JOB_NAME; srun -J inner printenv SLURM_JOB_NAME'
