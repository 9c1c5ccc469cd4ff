# sacct shows why a job waited, the limit it would get, and suspension, which stops Elapsed.
sbatch -J paused --wrap 'echo up; exec sleep 600'
sbatch -J held --hold -N 2 -p dev,training --wrap true
sbatch -J later --begin=now+1hour -t 5 --wrap true
sbatch -J after -d afterany:1 --wrap true
wait_file slurm-1.out
wait_recorded 1 RUNNING
scontrol suspend 1
wait_recorded 1 SUSPENDED
until_true prints $'2\n3\n4' sacct -XnP -j 2,3,4 -o JobID
sacct -XP -j 2,3,4 -o JobName,State,Reason,Partition,Timelimit,NNodes,AllocNodes,Eligible,Start,Elapsed | mask_times
echo "eligible:" $(sacct -XnP -o JobName)
echo "suspended:" $(sacct -XnP -s S -o JobName)
echo "running:" $(sacct -XnP -s R -o JobName)
elapsed=$(sacct -XnP -j 1 -o ElapsedRaw)
sleep 2
[[ $(sacct -XnP -j 1 -o ElapsedRaw) == "$elapsed" ]] && echo "Elapsed stands still"
scancel 1
wait_recorded 4 COMPLETED
sacct -XnP -j 4 -o State,Reason
