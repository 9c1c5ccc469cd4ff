# Options that describe the whole job carry over to later components, and those that describe one do not.
sbatch -H -J first -t 10 --comment=note --mem=1G -p dev -c2 --gres=gpu:1 : -n2 : -J third -t 20 --wrap true
for job in 1+0 1+1 1+2; do field $job JobName TimeLimit Comment MinMemoryNode Partition CPUs/Task TresPerNode | xargs; done
cat >job.sh <<'EOF'
#!/bin/sh
#SBATCH -w dgx01 -c2
#SBATCH hetjob
#SBATCH -w dgx02 -c3 -m cyclic
env | grep -E '^SLURM_(HET_SIZE|(GPUS|NTASKS|CPUS_PER_TASK|DISTRIBUTION|JOB_NODELIST)_HET_GROUP_.)=' | sort
EOF
sbatch -W -o out -n2 --gpus=1 job.sh
cat out
salloc -Q -w dgx03 -n1 : -w dgx04 -n2 --gpus-per-node=1 sh -c '
  env | grep -E "^SLURM_(HET_SIZE|JOB_ID|(GPUS_PER_NODE|NTASKS|JOB_ID)_HET_GROUP_.)=" | sort
  srun printenv SLURMD_NODENAME
  srun --het-group=1 printenv SLURMD_NODENAME'
fails sbatch -a 1-2 : -n1 --wrap true
