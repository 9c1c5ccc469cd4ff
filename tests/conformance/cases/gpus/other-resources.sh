# Counted resources have types and devices, and a whole node comes with all but the explicit ones.
#conf GresTypes=gpu,scratch,nic,dongle
#conf NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=64000 Gres=gpu:h100:2,scratch:ssd:4G,scratch:hdd:10,nic:2,dongle:3
#conf AccountingStorageTRES=gres/gpu,gres/scratch,gres/nic,gres/dongle
#file gres.conf Name=gpu Type=h100 File=/srv/dev/nvidia[0-1] Flags=nvidia_gpu_env
#file gres.conf Name=nic File=/srv/dev/nvidia[6-7]
#file gres.conf Name=dongle Count=3 Flags=CountOnly,explicit
held() {
  local id
  id=$(sbatch --parsable "$@" --wrap 'sleep 100')
  wait_state $id RUNNING
  echo "$*:" $(scontrol -d show job $id | grep -oE '\bGRES=\S+|AllocTRES=\S+|TresPerNode=\S+')
}
held -w dgx01 --gres=scratch:ssd:1G,nic:1
held -w dgx01 --gres=scratch:hdd:3,nic:1,dongle:1
held -w dgx02 --exclusive
held -w 'dgx[03-04]' -n2 --tres-per-task=gres/dongle=2
scontrol -d show node dgx01 | grep -oE '(Gres|GresUsed|CfgTRES|AllocTRES)=\S*'
sbatch -w dgx01 --gres=nic:1 --wrap true
wait_reason 5 Resources
fails sbatch --gres=scratch:nvme:1 --wrap true
fails sbatch --gres=scratch:ssd:1,scratch:1 --wrap true
