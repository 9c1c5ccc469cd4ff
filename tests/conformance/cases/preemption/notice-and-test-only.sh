# --test-only names the victims, steps get SIGTERM when the grace time begins, and a victim that then exits well is still preempted.
#conf PreemptType=preempt/partition_prio
#conf PreemptMode=CANCEL
#conf PartitionName=high Nodes=dgx01 PriorityTier=100
#conf PartitionName=graceful Nodes=dgx01 GraceTime=600
#conf PartitionName=abrupt Nodes=dgx01
as user1 sbatch -p graceful --gres=gpu:4 --wrap 'srun sh -c "echo up; exec sleep 600" 2>/dev/null; echo "srun ended with $?"'
as user1 sbatch -p abrupt --gres=gpu:4 --wrap 'echo up; sleep 600'
wait_file slurm-1.out
wait_file slurm-2.out
as user3 sbatch --test-only -p high --gres=gpu:8 --wrap true 2>&1 | grep Preempts
as user3 sbatch -Q --wait -p high --gres=gpu:8 --wrap true
wait_state 1,2 PREEMPTED
grep 'srun ended' slurm-1.out
grep -o 'JOB 2 .* DUE TO PREEMPTION' slurm-2.out | mask_times
until_true prints PREEMPTED sacct -XnP -j 1,2 -o State
sacct -XnP -j 1,2 -o JobID,State,ExitCode
