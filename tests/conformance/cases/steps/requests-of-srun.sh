# What srun's own job leaves to its step, how a step counts GPUs named twice, and how bad requests end.
for options in "-N2 --gres=gpu:8" -n2 "-N1 --gres=gpu:2 --ntasks-per-tres=1"; do
  echo "$options:" $(srun -Q --exclusive $options printenv SLURM_CPUS_ON_NODE)
done
srun -Q --gres=gpu:1,gpu:2 printenv SLURM_GPUS_ON_NODE
salloc -Q --gpus-per-node=4 srun --gres=gpu:1 true 2>err
echo "status $?, $(grep -c 'mutually exclusive' err) cause, $(grep -c 'Unable to allocate' err) about allocating"
srun -Q --profile=none -o 'o_%a_%b' true
ls o_*
for option in begin deadline distribution gpu-bind mem mem-per-cpu mem-per-gpu nodes signal time time-min tmp ntasks cpu-bind; do
  srun --$option=x true 2>/dev/null
  echo "$option $?"
done
