# Blocks are aggregated by size, and a job is told its block and its segment size.
#conf TopologyPlugin=topology/block
#file topology.conf BlockName=b1 Nodes=dgx[01-02]
#file topology.conf BlockName=b2 Nodes=dgx[03-04]
scontrol show topology
scontrol show topology block=b2
srun -N2 --segment=1 --spread-segments bash -c 'echo $SLURM_TOPOLOGY_ADDR $SLURM_TOPOLOGY_ADDR_PATTERN $SLURM_JOB_SEGMENT_SIZE' | sort
fails sbatch -w dgx01,dgx03 --wrap true
