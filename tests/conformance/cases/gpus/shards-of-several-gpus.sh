# MULTIPLE_SHARING_GRES_PJ lets a job have shards of several GPUs, and LL_SHARED_GRES spreads jobs over them.
#conf GresTypes=gpu,shard
#conf SelectTypeParameters=CR_Core_Memory,MULTIPLE_SHARING_GRES_PJ,LL_SHARED_GRES
#conf NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=64000 Gres=gpu:h100:3,shard:12
#file gres.conf Name=gpu Type=h100 File=/srv/dev/nvidia[0-2] Flags=nvidia_gpu_env
held() {
  local id
  id=$(sbatch --parsable "$@" --wrap 'sleep 100')
  wait_state $id RUNNING
  echo "$*:" $(scontrol -d show job $id | grep -oE '\bGRES=\S+|GresOneTaskPerSharing=\S+')
}
held -w dgx01 --gres=shard:1
held -w dgx01 --gres=shard:1
held -w dgx02 --gres=shard:7
held -w dgx03 -N1 -n3 --tres-per-task=gres/shard=1 --gres-flags=one-task-per-sharing
held -w dgx04 --exclusive --gres=shard:1
fails sbatch -N1 -n4 --tres-per-task=gres/shard=13 --wrap true
fails sbatch --gres=shard:1 --gres-flags=one-task-per-sharing --wrap true
