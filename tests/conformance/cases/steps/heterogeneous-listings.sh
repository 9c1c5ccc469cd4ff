# Components go by LEADER+OFFSET in listings, and can be asked for together or alone.
sbatch -n1 -J first -w dgx01 : -n2 -J second -w dgx02 --wrap 'srun --het-group=0,1 sleep 100; sleep 100'
until_true prints RUNNING sacct -nP -j 1+1.0 -o State
squeue -O JobID:6,JobArrayID:6,HetJobId:11,HetJobIdSet:15,HetJobOffset:15,Name: -S i
squeue -h -j 2 -o %i
squeue -hs -o '%i %N'
for job in 1 1+1 2; do scontrol show job $job | grep -o '.*HetJob.*'; done
sacct -P -o JobID,JobIDRaw,JobName
for filter in '-j 1' '-j 2' '-j 1+0' '-j 1+1' '-j 1 --whole-hetjob=no' '-j 2 --whole-hetjob' '-j 1.0' '-j 1+1.0'; do
  echo "$filter: $(sacct -nP -o JobID $filter | xargs)"
done
squeue --json | python3 -c 'import json, sys
for job in json.load(sys.stdin)["jobs"]: print(job["job_id"], job["het_job_id"]["number"], job["het_job_offset"]["number"], job["het_job_id_set"])'
sacct --json -j 1+1 | python3 -c 'import json, sys; print([job["het"] for job in json.load(sys.stdin)["jobs"]])'
scancel 1+1
until_true prints 'CANCELLED by 0' sacct -nPX -j 1+1 -o State
sacct -nPX -j 1 -o JobID,State
