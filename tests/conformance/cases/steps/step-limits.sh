# MaxStepCount and MaxTasksPerNode bound a job's steps, and MpiParams gives each step ports.
#conf MaxStepCount=3
#conf MaxTasksPerNode=20
#conf MpiParams=ports=12000-12004
salloc --no-shell -N1 -n2 2>/dev/null
srun --jobid=1 --overcommit -n21 true 2>&1 | grep -o 'Task count specification invalid'
srun --jobid=1 -n1 sh -c 'echo "ports: $(seq $(echo $SLURM_STEP_RESV_PORTS | tr - " ") | grep -c "^1200[0-4]$")"'
srun --jobid=1 --resv-ports=9 true 2>&1 | grep -o 'Requires more ports than can be reserved'
for _ in 1 2 3; do srun --jobid=1 true 2>said; done
grep -o 'Step limit reached for this job' said
