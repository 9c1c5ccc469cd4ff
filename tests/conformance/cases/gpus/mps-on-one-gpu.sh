# Only one GPU of a node serves MPS at a time, and a job's percentage is of that GPU's own count.
#conf GresTypes=gpu,mps
#conf NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=64000 Gres=gpu:h100:2,mps:400
#file gres.conf Name=gpu Type=h100 File=/srv/dev/nvidia[0-1] Flags=nvidia_gpu_env
#file gres.conf Name=mps Count=100 File=/srv/dev/nvidia0
#file gres.conf Name=mps Count=300 File=/srv/dev/nvidia1
job='echo "GPU $CUDA_VISIBLE_DEVICES, ${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE-100}%"; until [ -e go ]; do sleep 0.1; done'
sbatch -w dgx01 --gres=mps:50 --wrap "$job"
wait_file slurm-1.out
sbatch -w dgx01 --gres=gpu:1 --wrap "$job"
wait_file slurm-2.out
sbatch -w dgx02 --gres=mps:200 --wrap "$job"
wait_file slurm-3.out
sinfo -h -N -p training -n 'dgx[01-02]' -O Gres:30,GresUsed:50 | sed 's/ *$//'
sbatch -w dgx02 --gres=mps:100 --wrap "$job"
wait_file slurm-4.out
sbatch -w dgx02 --gres=mps:1 --wrap true
wait_reason 5 Resources
cat slurm-{1,2,3,4}.out
touch go
