# A job without a script has no batch step and no standard files.
as user1 salloc --no-shell -w dgx02 2>/dev/null
squeue -h -O JobID:3,BatchFlag:3,Command:8,StdIn:8,StdOut:8,Name:
field 1 BatchFlag BatchHost Command StdOut
echo "steps: [$(squeue -hs)]"
scancel 1
wait_recorded 1 'CANCELLED by 0'
sacct -nP -j 1 -o JobID,JobName,StdOut,SubmitLine
