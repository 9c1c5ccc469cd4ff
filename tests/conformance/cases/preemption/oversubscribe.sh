# FORCE shares cores among all of a partition's jobs, and YES among those that ask.
#conf PartitionName=forced Nodes=dgx01 OverSubscribe=FORCE:2
#conf PartitionName=willing Nodes=dgx02 OverSubscribe=YES
submit() { as user1 sbatch -Q -c 16 --mem=1G "$@" --wrap 'echo $SLURM_JOB_OVERSUBSCRIBE; sleep 600'; }

for n in 1 2 3; do submit -p forced; done
submit -p willing --oversubscribe
submit -p willing --oversubscribe
wait_state 1,2,4,5 RUNNING
submit -p willing
wait_reason 3,6 Resources
squeue -h -S i -o '%i %P %T %h'
wait_file slurm-2.out
cat slurm-2.out
sinfo -h -p forced,willing -o '%P %h %M %C'
