# sacctmgr's usual columns, its conditions and flags, and abbreviations in any case.
admin() { sacctmgr -i "$@" >/dev/null; }
show() { echo "-- $*"; sacctmgr "$@"; }

admin add qos high Priority=10 GrpTRES=gres/gpu=8,cpu=4,mem=1536 MaxWall=1:30 Flags=NoDecay,deny GraceTime=30 \
  Preempt=normal PreemptMode=requeue,within PreemptExemptTime=5 LimitFactor=2 UsageThreshold=.5 MaxJobs=3 MinCPUs=1
admin crea acct lab GrpCPUs=2000 GrpMem=2048 GrpWall=100 MaxJobs=4 MaxTRES=cpu=1,node=2 qos=high,normal DefaultQOS=high Priority=4
admin add account vision parent=lab fairshare=parent "description='Seeing Things'"
admin add account prod,idle comment=Note
admin add user user1 account=vision,prod qos-=high defaultqos=normal
admin add user user2 account=prod partition=dev wckey=k adminlevel=oper
admin add coord user1 account=lab
admin update qos high set GrpTRES=cpu+=4,mem-=512,node=1K
show show qos
show show assoc tree
show -s list user
show show account withassoc withcoord
show show user withcoord
show show wckey
show show problem
show -p show tres type=gres name=gpu
show -P show cluster format=cluster,share,qos,nodecount
show show user format=user%-8,admin%3
show -P show assoc wolimits onlydefaults
show -P sho assoc format=acct,user,parentn,lineage,qosraw,comment,grpmem,maxnodes,prio,defaultq
for words in withrawqos woplimits wopinfo 'account=lab withsubaccounts' parent=root qos=high defaultqos=high user= 'partition=""'; do
  show -nP show assoc $words format=account,user,qos,maxjobs,parentname
done
show -nP show users withassoc format=account,qos where user=user1 cluster=testbed
show -n -s list user user1 format=account%20
show -nP show user withassoc account=vision format=user,account
show -nP show user admin=operator
show -nP show account org=lab
for words in 'assoc account=vision' 'account vision withassoc withcoord' 'user user2 withassoc' 'qos high' 'tres name=gpu' wckey; do
  sacctmgr --json show $words | /usr/bin/python3 -c '
import json, sys
answer = json.load(sys.stdin, object_hook=lambda keys: keys["number"] if keys.get("set") else None if "set" in keys else keys)
del answer["meta"]
print(json.dumps(answer, sort_keys=True))' | sed -E 's/"id": [0-9]+/"id": N/g'
done
fails sacctmgr show user format=colour
fails sacctmgr show user colour=red
