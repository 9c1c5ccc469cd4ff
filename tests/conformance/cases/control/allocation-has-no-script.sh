# An allocation cannot be requeued or have its script signalled, and only its owner starts steps in it.
as user1 salloc --no-shell 2>/dev/null
field 1 BatchFlag
scontrol requeue 1 2>&1 | grep -o 'Only batch jobs are accepted or processed'
scancel --batch -s USR1 1 2>&1 | grep -o 'Job script not specified'
scontrol write batch_script 1 - 2>&1 | grep -o 'Job script not specified'
srun --jobid=1 true 2>&1 | grep -o 'Access/permission denied'
fails scancel 1.5
scontrol update NodeName=dgx01 State=DOWN Reason=test
wait_state 1 NODE_FAIL
