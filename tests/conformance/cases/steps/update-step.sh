# scontrol changes a running step's time limit, and leaves its job's alone.
sbatch -t 30 --wrap 'srun sh -c "echo >up; exec sleep 300"'
wait_file up
for limit in 5 +5; do
  scontrol update StepId=1.0 TimeLimit=$limit
  squeue -h -s -o '%i %l' | grep '^1\.0'
done
squeue -h -o %l
fails scontrol update StepId=1.9 TimeLimit=5
fails scontrol update StepId=1.0
fails scontrol update StepId=1.0 Comment=x
scancel -s KILL 1.0
wait_empty
until_true sh -c 'sacct -nP -j 1 -o JobID,State,ExitCode | grep -x "1.0|CANCELLED|0:9"'
