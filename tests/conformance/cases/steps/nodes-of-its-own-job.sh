# Outside an allocation, a list of nodes gives the task count unless a count is given.
show() { echo "$*:" $(srun -Q -l "$@" printenv SLURMD_NODENAME | sort); wait_empty; }
show -w dgx01,dgx02
show -w dgx01,dgx02 -n1
show -w dgx01,dgx02 -N1
show -w dgx03 --ntasks-per-node=2
show -w dgx03 --exclusive -c4
show -N2-3 -w dgx01 --exclusive -x dgx02
printf '%s\n' dgx03 dgx01 dgx03 >hosts
export SLURM_HOSTFILE=hosts
show
show -n2
show -n3 -m block
fails srun -n4 true
env -u SLURM_HOSTFILE srun --test-only -N2 true 2>&1 | grep -o "using 2 processors"
