# Without EnforcePartLimits a job that a partition's lists leave out is accepted, and starts once they let it in.
#conf AccountingStorageEnforce=associations,qos
#conf PartitionName=team Nodes=dgx01 AllowGroups=team-a
#conf PartitionName=low Nodes=dgx02
admin() { sacctmgr -i "$@" >/dev/null; }
settle() { sleep 1; }  # the controller may hear of a sacctmgr change a moment later
submit() { job=$(as "$1" sbatch --parsable -J "$2" "${@:3}" --wrap 'sleep 600'); }  # USER NAME OPTION...

admin add qos low
admin add account research
admin add user user3 account=research
settle
fails scontrol update PartitionName=low QOS=nosuch
scontrol update PartitionName=low AllowQos=low DenyAccounts=root
scontrol show partition low | grep AllowGroups
scontrol update PartitionName=low DenyAccounts=
submit user3 group -p team
submit user3 qos -p low
wait_reason 1 "uid $(id -u user3) not in group permitted to use this partition (team). groups allowed: team-a"
wait_reason 2 "Job's QOS not permitted to use this partition (low allows low not normal)"
scontrol update PartitionName=team AllowGroups=team-a,team-b
scontrol update PartitionName=low AllowQos=low,normal
wait_state 1,2 RUNNING
squeue -ah -S i -o '%j %T %r'
