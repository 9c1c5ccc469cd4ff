# Shards are spread over the GPUs, a job's are of one GPU, and scontrol, sacct and steps tell which and how many.
#conf GresTypes=gpu,shard
#conf NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=64000 Gres=gpu:h100:2,gpu:l40s:2,shard:10
#conf AccountingStorageTRES=gres/gpu,gres/shard
#file gres.conf Name=gpu Type=h100 File=/srv/dev/nvidia[0-1] Flags=nvidia_gpu_env
#file gres.conf Name=gpu Type=l40s File=/srv/dev/nvidia[2-3] Flags=nvidia_gpu_env
show='env | grep -E "^(CUDA_VISIBLE_DEVICES|SLURM_(SHARDS|GPUS)_ON_NODE)=" | sort | paste -sd" "'
id=0
for gres in gpu:h100:1 shard:l40s:2 shard:l40s:2; do
  sbatch -Q -w dgx01 --gres=$gres --wrap "$show; until [ -e go ]; do sleep 0.1; done"
  wait_file slurm-$((++id)).out
done
cat slurm-{1,2,3}.out
scontrol -d show node dgx01 | grep -oE '(Gres|GresUsed|CfgTRES|AllocTRES)=\S*'
scontrol -d show job 3 | grep -oE '\bGRES=\S+|JOB_GRES=\S+|TresPerNode=\S+'
sbatch -w dgx01 --gres=shard:l40s:2 --wrap true
wait_reason 4 Resources
touch go
wait_recorded 4 COMPLETED
sacct -nPX -j 4 -o ReqTRES,AllocTRES
salloc -Q --no-shell -w dgx02 -n2 --gres=shard:2
srun --jobid=5 -n1 sh -c "$show"
srun --jobid=5 -n1 --gres=shard:1 sh -c "$show"
