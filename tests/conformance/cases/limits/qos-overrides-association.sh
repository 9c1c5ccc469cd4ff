# A limit on a QOS takes the place of the association's, LimitFactor scales the association's, and a shared node counts once.
#conf AccountingStorageEnforce=limits,qos
admin() { sacctmgr -i "$@" >/dev/null; }
settle() { sleep 1; }  # the controller may hear of a sacctmgr change a moment later
submit() { job=$(as "$1" sbatch --parsable -J "$2" "${@:3}" --wrap 'sleep 600'); }  # USER NAME OPTION...

admin add qos roomy GrpTRES=cpu=10 MaxJobsPerUser=5
admin add qos double LimitFactor=2
admin add account tight GrpTRES=cpu=4 MaxJobs=1
admin add account scaled GrpTRES=cpu=4
admin add account one-node GrpTRES=node=1
admin add user user1 account=tight,scaled,one-node qos=normal,roomy,double defaultqos=normal
settle
submit user1 roomy -A tight -q roomy -n4 -w dgx01
submit user1 roomy -A tight -q roomy -n4 -w dgx01
submit user1 double -A scaled -q double -n6 -w dgx02
submit user1 first -A one-node -w dgx03
submit user1 same-node -A one-node -w dgx03
wait_state 1,2,3,4,5 RUNNING
submit user1 plain -A tight
submit user1 double -A scaled -q double -n3
submit user1 other-node -A one-node -w dgx04
wait_reason 6 AssocMaxJobsLimit
wait_reason 7 AssocGrpCpuLimit
wait_reason 8 AssocGrpNodeLimit
squeue -h -S i -o '%j %T %r'
