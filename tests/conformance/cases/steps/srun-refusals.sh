# What srun refuses, and the status that it refuses with.
for options in "" "--bogus true" "-n0 true" "-r1 true" "--het-group=1 true" "--mpi=foo true" "--jobid=99 true" \
  "--exclusive --overlap true" "-N2 -n6 --ntasks-per-node=2 true" "--ignore-signals=KILL true" "echo :"; do
  srun $options 2>/dev/null
  echo "$options: $?"
done
srun --jobid=99 true 2>&1
SLURM_EXIT_ERROR=77 srun --jobid=99 true 2>/dev/null
echo "status $?"
SLURM_TEST_EXEC=1 fails srun no-such-program
printf '0-2 true\n' >programs
fails srun -n2 --multi-prog programs
A=inherited srun --export=ALL,A=named printenv A
srun --mpi=list | head -n 2
