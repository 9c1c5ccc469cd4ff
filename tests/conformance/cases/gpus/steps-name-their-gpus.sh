# A step has the GPUs that its job asked for, even without the job's variables, unless it names its own.
cat >job.sh <<'EOF'
#!/bin/bash
for options; do
  echo "$options:" $(env -i PATH="$PATH" SLURM_CONF="$SLURM_CONF" SLURM_JOB_ID="$SLURM_JOB_ID" srun $options \
    sh -c 'echo "$SLURM_PROCID@$SLURMD_NODENAME=${CUDA_VISIBLE_DEVICES-none}/${SLURM_GPUS_ON_NODE-0}"' | sort -n)
done
EOF
sbatch -Q -W -N2 --ntasks-per-node=4 --gres=gpu:4 job.sh '' --gres=gpu:1 --gres=gpu:0 --gpus=3 --gpus=6 \
  '-n3 --gpus-per-task=2' '--gpus=2 --ntasks-per-gpu=2'
cat slurm-1.out
