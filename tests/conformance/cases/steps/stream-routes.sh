# --output and --error take a rank or none, and a file for the whole step is relative to srun's own directory.
both='echo out $SLURM_PROCID; echo err $SLURM_PROCID >&2'
srun -n2 -o 1 sh -c "$both" 2>&1 | sort
srun -n2 -e 0 sh -c "$both" 2>&1 | sort
srun -n2 -o none sh -c "$both" 2>&1 | wc -c
mkdir elsewhere
srun -D elsewhere -o new/folder/log pwd
cat new/folder/log
srun -n2 -l -o log printf 'a\nb'
srun -o log --open-mode=append echo more
sort log
srun -o log echo afresh
cat log
fails srun -i missing cat
