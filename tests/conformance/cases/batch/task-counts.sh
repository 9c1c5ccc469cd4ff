# The number of tasks and nodes follows from the other options.
# The answer is from Slurm 22.05.
printf 'dgx03\ndgx01\n' >hosts
while read -r options; do
  sbatch -Q -o "seen-$((++n))" $options --wrap "echo '$options:' \$SLURM_NTASKS tasks, \$SLURM_JOB_NUM_NODES nodes"
done <<'END'
-n 5 --ntasks-per-node=2
-N 2 --tasks-per-node=3
-N 2-4 -n 3
-G 2 --ntasks-per-gpu=2
-N 2 --ntasks-per-gpu=2
-B 2:4:1
-n 2 --nodefile=hosts
-n 2 -w ./hosts
END
wait_empty
cat seen-*
