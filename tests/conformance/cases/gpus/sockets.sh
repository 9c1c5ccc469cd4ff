# Counts for each socket, and enforce-binding over two sockets, decide a job's nodes, cores and GPUs.
#file gres.conf Name=gpu Type=h100 File=/srv/dev/nvidia[0-3] Cores=0-7 Flags=nvidia_gpu_env
#file gres.conf Name=gpu Type=h100 File=/srv/dev/nvidia[4-7] Cores=8-15 Flags=nvidia_gpu_env
held() {
  local id
  id=$(sbatch --parsable "$@" --wrap 'sleep 100')
  wait_state $id RUNNING
  echo "$*:" $(scontrol -d show job $id | grep -oE '\b(Nodes|CPU_IDs|GRES)=\S+')
  scancel $id
  wait_empty
}
held -n6 -c2 --gpus-per-task=1 --gres-flags=enforce-binding
held -N1 -n4 -c3 --gpus-per-task=1 --gres-flags=enforce-binding
held -N1 -n12 --sockets-per-node=1 --gpus-per-socket=2
held -n4 --sockets-per-node=2 --gpus-per-socket=2 --gpus-per-task=1
held -n4 --ntasks-per-socket=1
held -N1 -n2 --ntasks-per-socket=1 --gpus-per-task=2
held -N2 --gpus=4 --ntasks-per-gpu=1
fails sbatch -N1 -n3 --ntasks-per-socket=1 --wrap true
fails sbatch -c9 --gres=gpu:2 --gres-flags=enforce-binding --wrap true
fails sbatch --sockets-per-node=2 --gpus-per-socket=2 --gpus-per-node=6 --wrap true
fails sbatch --gpus=1 --gres-flags=enforce-binding,disable-binding --wrap true
