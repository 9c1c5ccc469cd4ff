# sacctmgr load adds what is missing, changes what differs, keeps the rest, and finds nothing new in a fresh dump.
admin() { sacctmgr -i "$@" &>/dev/null; }
show() {
  sacctmgr -nP show assoc format=Cluster,Account,ParentName,User,Partition,Share,GrpTRES,MaxJobs,MaxWall,QOS
  sacctmgr -nP show user withcoord format=User,DefaultAccount,AdminLevel,Coordinators
  sacctmgr -nP show qos format=Name,Priority,GrpTRES,PreemptMode,PreemptExemptTime,Flags
}

admin add qos high
admin add account kept,lab MaxJobs=3
admin add account moved parent=kept
cat >site.cfg <<'END'
# A comment
QOS - 'high':Flags='DenyOnLimit':GrpTRES=gres/gpu:h100=2,mem=2G:PreemptMode='requeue':PreemptExemptTime='00:05:00':Priority=4
Cluster - testbed:Fairshare=1:QOS='normal'
Parent - root
Account - Lab:Fairshare=4:GrpTRES=gres/gpu:h100=2
Account - 'moved':Fairshare=2147483647
Account - 'new':Description='Computer Science':Organization=Uni
Parent - 'lab'
User - 'user1':DefaultAccount='lab':AdminLevel='Operator':Coordinator='lab':MaxWallDurationPerJob=90:QOS='+high'
Parent - 'new'
User - 'user1':DefaultAccount='lab':Fairshare=7
User - 'user2':Partition='dev'
END
admin load site.cfg
show
sacctmgr -nP show account new
sacctmgr -i modify qos high set PreemptExemptTime=-1 >/dev/null
sacctmgr dump testbed &>/dev/null
sacctmgr -i load testbed.cfg 2>/dev/null | tail -1
fails sacctmgr -i load nosuch.cfg
fails sacctmgr dump nosuch
fails as user2 sacctmgr dump testbed file=/tmp/dump
