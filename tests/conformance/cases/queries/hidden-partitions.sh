# A partition that is hidden, or closed to a user's groups, is left out with its jobs unless asked for.
#conf PartitionName=secret Nodes=dgx01 Hidden=YES
#conf PartitionName=team Nodes=dgx02 AllowGroups=team-a
as user1 sbatch -Q -H -p secret --wrap true
as user1 sbatch -Q -H -p team --wrap true
as user1 sbatch -Q -H --wrap true
for user in root user1 user3; do
  for options in '' -a '-p secret'; do
    echo "$user $options:" $(as $user sinfo -h -o %R $options) / $(as $user squeue -h -S i -o %i $options)
  done
done
as user3 squeue -h -j 1 -o '%i %P'
