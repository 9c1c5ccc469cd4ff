# scontrol reads commands from standard input, goes on after one that fails, and then exits non-zero.
# The answer is from Slurm 22.05.
sbatch -Q -H --wrap true
printf '%s\n' 'update JobId=1 Comment=first' bogus 'upd job=1 TimeL=7' quit 'release 1' | scontrol >/dev/null 2>&1
echo "status $?"
squeue -h -o '%k %l %r'
