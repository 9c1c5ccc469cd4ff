# hold, release and update select jobs by name as well as by id.
# The answer is from Slurm 22.05.
for name in sweep sweep other; do sbatch -Q -J $name -t 10 --begin=now+1hour --wrap true; done
wait_reason 1,2,3 BeginTime
scontrol hold name=sweep
squeue -h -S i -o '%i %r'
scontrol release jobid=1
scontrol update JobName=other TimeLimit=20
scontrol update Comment=both JobId=1,2
wait_reason 1 BeginTime
squeue -h -S i -o '%i %j %l %k %r'
