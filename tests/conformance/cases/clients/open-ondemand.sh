# The listings that Open OnDemand reads, typed as it types them.
us=$'\x1f'
as user1 sbatch --parsable -J train -N2 -c2 --gres=gpu:2 -t 50 -w 'dgx[01-02]' -A root --wrap 'sleep 100'
wait_state 1 RUNNING
as user1 sbatch --parsable -H -a 1-3 --mem=2G -t 5 -A root --wrap true
steady='Account JobID BatchHost MinCpus NumCPUs MinTmpDisk NumNodes Dependency Feature ArrayJobID GroupName
  OverSubscribe Sockets JobArrayID Cores Name Threads Comment ArrayTaskID TimeLimit MinMemory ReqNodes NodeList Command
  Contiguous QOS Partition Reason StateCompact State UserName Reservation Licenses ExcNodes CoreSpec Nice SchedNodes SCT
  WorkDir tres-alloc tres-per-node'
changing='EndTime GroupID TimeLeft TimeUsed PriorityLong StartTime UserID SubmitTime WCKey'
squeue --all --states=all --noconvert -O "$(printf "%s:$us," $steady)" -u user1 | tr "$us" '|'
squeue --all --states=all --noconvert -O "$(printf "%s:$us," $changing)" -j 1 | tr "$us" '|' | sed -E '2s/[0-9]+/0/g'
sinfo '-aho %F/%C'
sinfo -ahNO nodehost:100,gres:512,gresused:512,statelong | tr -s ' '
scontrol show part -o | cut -d ' ' -f 1-6
until_true prints RUNNING sacct -nPX -j 1 -o State
sacct -P --delimiter "$us" -n --units G --allocations -j 1 \
  -o User,Group,JobId,JobName,ReqMem,AllocCPUS,ReqCPUS,Timelimit,State,MaxRSS,Partition,ReqTRES | tr "$us" '|'
squeue -j 99 2>&1
