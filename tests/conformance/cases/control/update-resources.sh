# A pending job's GPUs, memory, nodes and dependency can be changed, and it runs with them.
# The answer is from Slurm 22.05.
sbatch -Q -H --wrap true
sbatch -Q -d afterok:1 --wrap 'echo "$SLURM_JOB_NODELIST $SLURM_GPUS_ON_NODE $SLURM_MEM_PER_NODE"'
scontrol update JobId=2 Gres=gpu:2 MinMemoryNode=2048 ReqNodeList=dgx03 Requeue=0 StdOut=/srv/work/moved.log
field 2 ReqNodeList MinMemoryNode Requeue
scontrol update JobId=2 Dependency=
wait_state 2 COMPLETED
cat moved.log
for change in '' Comment TimeLimit=soon ReqNodeList=dgx09; do echo "$change: $(fails scontrol update JobId=1 $change)"; done
