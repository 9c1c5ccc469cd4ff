#!/bin/sh
# Asks for four GPUs and says which it got. It only reads its environment, so pretend GPUs will do.
#SBATCH --job-name=gpu-job
#SBATCH --gres=gpu:h100:4
#SBATCH --time=5

echo "Job $SLURM_JOB_ID runs on $SLURMD_NODENAME with $SLURM_GPUS_ON_NODE GPUs."
echo "CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"
