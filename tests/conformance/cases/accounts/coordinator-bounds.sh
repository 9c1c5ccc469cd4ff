# A coordinator hands out no more than the account has, and an operator leaves QOS and administrators alone.
admin() { sacctmgr -i "$@" >/dev/null; }
try() { if as "$1" sacctmgr -i "${@:2}" &>/dev/null; then echo "done: $*"; else echo "refused: $*"; fi; }

admin add qos high,low
admin add account lab MaxJobs=10 qos=normal,low
admin add account team parent=lab
admin add account other
admin add user user1 account=lab
admin add user user2 account=other AdminLevel=Operator
admin add user user3 account=other,team
admin add coordinator account=lab names=user1
try user1 modify user user3 where account=team set MaxJobs=11
try user1 modify user user3 where account=team set MaxJobs=9 Fairshare=50
try user1 modify user user3 where account=team set qos+=high
try user1 modify user user3 where account=team set qos=low
try user1 modify account lab set MaxJobs=5
try user1 modify account team set MaxJobs=5
try user1 modify account team set parent=other
try user1 add account sub parent=team
try user1 delete user user3
try user3 modify user user3 set DefaultAccount=team
try user3 modify user user1 set DefaultAccount=lab
try user2 add qos more
try user2 modify user user3 set AdminLevel=Operator
try user2 modify account lab set MaxJobs=20
sacctmgr -nP show assoc account=lab,team,sub format=Account,User,Share,MaxJobs,QOS | sort
sacctmgr -nP show user user3 format=DefaultAccount
