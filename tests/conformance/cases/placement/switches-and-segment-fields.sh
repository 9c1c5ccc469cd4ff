# A job shows its --switches, with the wait cut to max_switch_wait, and its --segment.
#conf TopologyPlugin=topology/tree
#file topology.conf SwitchName=leaf1 Nodes=dgx[01-02] LinkSpeed=400
#file topology.conf SwitchName=leaf2 Nodes=dgx[03-04]
sbatch -H -N2 --switches=1@20 --segment=2 --wrap true
field 1 Switches SegmentSize
scontrol update job 1 Switches=3@2
field 1 Switches
scontrol update job 1 wait-for-switch=70
squeue -h -O ReqSwitch:4,Wait4Switch:6,SegmentSize:4
fails sbatch --switches=0 --wrap true
fails sbatch -N3 --segment=2 --wrap true
echo "-- no switch joins the leaves"
sbatch -N3 --wrap true 2>&1 | grep -o 'Requested node configuration is not available'
scontrol show topology switch=leaf1
scontrol show topology node=dgx04
