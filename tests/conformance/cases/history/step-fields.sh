# A batch step has its node's share of the job, and leaves blank what belongs to the job alone.
# The answer comes from Slurm 22.05.
sbatch -J pair -w 'dgx[01-02]' -N 2 --ntasks-per-node=2 --gres=gpu:2 --mem=1500M -t 30 --wrap 'exit 3'
wait_recorded 1 FAILED
until_true prints pair sacct -XnP -j 1 -o JobName
sacct -P -o JobID,User,Group,Account,QOS,Partition,Cluster,NNodes,NTasks,NCPUS,ReqCPUS,ReqMem,Timelimit,NodeList
sacct -P -o JobID,ExitCode,DerivedExitCode,Reason,WorkDir,ReqTRES,AllocTRES,SubmitLine
sacct -nP --units=K -o ReqMem
sacct -nP --units=G -o AllocTRES
sacct -nP -j 1,1.batch -o JobID
sacct -XnP -j 1.batch -o JobID
