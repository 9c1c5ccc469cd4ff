# squeue -O reports each part of a request, and a stand-in for each part that was left out.
sbatch -Q -H --wrap true
sbatch -Q -b 2035-03-04T05:06:07 --deadline=2036-01-01 -N 1-3 --mem=1536 -t 20 --time-min=5 --nice=7 --contiguous \
  --sockets-per-node=2 --cores-per-socket=2 --ntasks-per-node=2 --mincpus=3 --no-requeue -i in --wrap true
for name in QOS Contiguous SCT Deadline EligibleTime StartTime EndTime MaxNodes MinCPUs MinMemory MinTime \
  Nice NTPerNode NumTasks Requeue StdIn TimeLeft SchedNodes BatchHost Licenses HetJobID; do
  squeue -S i -O $name: | paste -sd'|'
done
squeue --noconvert -h -S i -o %m
