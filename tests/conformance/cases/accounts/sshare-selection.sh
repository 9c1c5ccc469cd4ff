# sshare picks accounts and users, shows partitions and budgets, and lets Fairshare=parent step aside.
admin() { sacctmgr -i "$@" >/dev/null; }

admin add account prod Fairshare=59
admin add account research Fairshare=40 GrpTRESMins=cpu=100000,gres/gpu=5000
admin add account sub parent=research Fairshare=parent
admin add user user1 account=research Fairshare=3
admin add user user2 account=research Fairshare=parent
admin add user user2 account=sub Fairshare=2
admin add user user3 account=prod
admin add user user3 account=prod partition=dev
sleep 1  # the controller may hear of a sacctmgr change a moment later
fields=Account,User,Partition,RawShares,NormShares,GrpTRESMins,Cluster
for options in -a -aU "-u user2" "-a -A SUB" "-A research -u user1,0" "-A nowhere"; do
  echo "-- $options"
  sshare -nP -o $fields $options
done
sshare -lm | sed -n 1,2p
sshare -p -A research -o acc,us%3,raws
sshare -a -A research -o acc%9,us%-3,raws%-12,grptresmins%12
as user3 sshare -U --format Account%12 --noheader
sshare --helpformat | xargs
fails sshare -o colour
sshare --json -A research -u user1 | python3 -c '
import json, sys
for share in json.load(sys.stdin)["shares"]["shares"]:
    print(sorted(share), share["name"], share["parent"], share["type"], share["shares"])
    print(share["tres"]["group_minutes"][:2])'
