# A partition can be created, given nodes and deleted, but not while it has jobs.
# The answer is from Slurm 22.05.
scontrol create PartitionName=new Nodes=dgx01 MaxTime=30
scontrol update PartitionName=new Nodes=dgx[01-02]
sinfo -h -p new -o '%P %l %N'
sbatch -Q -H -p new --wrap true
fails scontrol create PartitionName=new
fails scontrol delete PartitionName=new
fails scontrol update PartitionName=new State=SIDEWAYS
fails as user1 scontrol delete PartitionName=dev
scontrol release 1
wait_empty
scontrol delete PartitionName=new
sinfo -h -o %P
