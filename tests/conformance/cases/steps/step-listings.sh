# The fields, filters and order of squeue --steps, and what scontrol and sacct say of the same steps.
cat >job.sh <<'END'
#!/bin/bash
srun -n2 -N2 -J failed -m block:cyclic sh -c 'exit $((SLURM_PROCID * 2))'
srun -n1 -N1 -c1 -w dgx02 --exact --gres=gpu:1 --mem=100 -t 7 -J one sh -c 'echo >one; exec sleep 100' &
until [[ -e one ]]; do sleep 0.1; done
srun -n2 -N2 --overlap -J both sh -c 'echo >both; exec sleep 100'
END
as user1 sbatch -N2 --ntasks-per-node=2 -w 'dgx[01-02]' --gres=gpu:2 --mem=2G job.sh
wait_file both
as user2 sbatch -p dev -w dgx03 -a 4 --wrap 'srun sleep 100'
until_true prints 2_4.0 squeue -h -s 2_4.0 -o %i
squeue -s -O StepId:11,JobId:7,ArrayTaskId:5,StepName:7,StepState:9,Nodes:12,NumCPUs:9,NumTasks:6,TimeLimit:11,gres:12,UserName:
for filter in '-s 1.1' '-s -j 2' '-s -u user2' '-s -p training' '-s -w dgx01' '-s -S -i' '-s -j 99' '-s 1.9'; do
  echo "$filter: $(squeue -h -o %i $filter | xargs)"
done
fails squeue -s 1
scontrol show step 1.1 | mask_times | sed -E 's/(UserId|SrunHost:Pid)=\S+/\1/' | grep -vE 'TresPerTask|Dist='
scontrol show step 1.batch | grep -E 'TRES|CPU'
scontrol show step 1.9
scontrol -d show job 1 | grep -o 'DerivedExitCode=.*'
scontrol wait_job 1 2>&1
as user1 scancel 1.1
wait_recorded 1.1 "CANCELLED by $(id -u user1)"
sacct -P -j 1 -o JobID,JobName,State,ExitCode,DerivedExitCode,NTasks,Timelimit,AllocTRES | sed 's/by [0-9]*/by user1/'
sacct -nP -j 1.0 -o Layout,SubmitLine
