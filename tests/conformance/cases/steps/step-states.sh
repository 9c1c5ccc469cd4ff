# A step is FAILED for an exit code and CANCELLED for a signal, and the worst of them is the job's derived exit code.
salloc --no-shell -N2 -n2 2>/dev/null
run() { srun --jobid=1 "$@" 2>/dev/null; }
run sh -c 'exit $SLURM_PROCID'
run sh -c 'kill -SEGV $$'
run sh -c '[ $SLURM_PROCID = 0 ] && exit 3; kill -USR1 $$'
run true
run sh -c 'echo up >up.$SLURM_PROCID; exec sleep 100' &
wait_file up.0
wait_file up.1
scancel 1
wait
until_true prints 0 bash -c 'sacct -nP -j 1 -o State | grep -c RUNNING'
until_true prints 3:0 sacct -nPX -j 1 -o DerivedExitCode
sacct -nP -j 1 -o JobID,State,ExitCode
