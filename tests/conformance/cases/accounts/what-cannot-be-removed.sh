# sacctmgr keeps what has jobs, a user's default account and an association's default QOS, and removes the rest.
admin() { sacctmgr -i "$@" >/dev/null; }
try() { if sacctmgr -i "$@" &>/dev/null; then echo "done: $*"; else echo "refused: $*"; fi; }
settle() { sleep 1; }  # the controller may hear of a sacctmgr change a moment later

admin add qos high,low,spare
admin add account lab,other
admin add account team parent=lab qos=high,low,spare defaultqos=low
admin add user user1 account=other,team
settle
as user1 sbatch -A team -q high --wrap 'sleep 600'
wait_state 1 RUNNING
until_true prints RUNNING sacct -XnP -j 1 -o State
sacct -XnP -j 1 -o AssocID,QOSRAW,Account,QOS
try delete user user1 account=team
try delete account lab
try delete qos high
try delete qos low
try delete qos spare
try modify account team set qos=high
scancel 1
until_true prints 'CANCELLED by 0' sacct -XnP -j 1 -o State
try delete user user1 account=other
try delete account other
try delete user user1 account=team
try delete user user1 account=other
sacctmgr -nP show user format=User
sacctmgr -nP show assoc account=team format=Account,User,QOS,DefaultQOS
