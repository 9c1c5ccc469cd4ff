# How salloc's status and its job's record follow from the way that the command ends.
ends() {
  salloc -Q "$@" 2>/dev/null
  echo "status $?"
  wait_empty
  job=$((job + 1))
  field $job JobName JobState ExitCode BatchFlag | xargs
}
ends true
ends no-such-command
ends sh -c 'kill -TERM $$'
ends sh -c 'kill -KILL $$'
ends sh -c 'kill -HUP $PPID; exec sleep 100'
ends --kill-command sh -c 'scancel $SLURM_JOB_ID; exec sleep 100'
ends -KUSR1 sh -c 'trap "echo warned; exit 4" USR1; scancel $SLURM_JOB_ID; while :; do sleep 0.1; done'
echo 'exit 3' | salloc -Q
echo "status $?"
