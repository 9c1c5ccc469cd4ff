# What sacctmgr says of each change, its exit status, and the questions that it asks without -i.
say() { echo "-- $*"; sacctmgr "$@" 2>/dev/null; echo "status $?"; }

say -i add qos low Priority=5 UsageFactor=0.5
say -i add qos low
say -i modify qos low set priority=6
say -i modify qos nosuch set priority=6
say -i add account lab Organization=Uni Fairshare=60 GrpTRES=gres/gpu=16 MaxWall=60 qos=low,normal
say -i add account lab
say -i add user user1 account=lab
say -i add user user2 defaultaccount=lab partition=dev maxjobs=1 qos-=low
say -i add coordinator account=lab names=user1
say -i delete coordinator account=lab names=user1
say -i modify user user1 set maxjobs=2 adminlevel=operator
say -i modify user nosuch set maxjobs=2
say -i delete user user2 account=lab
say -i delete user nosuch
say -i add cluster other maxjobs=4
say -i add cluster other
say -i delete cluster other
echo n | say add account declined
echo y | say add account agreed
echo n | say modify user set maxjobs=9
echo y | say delete qos low
fails sacctmgr -r -i add account readonly
fails sacctmgr -i delete user
fails sacctmgr -i modify user user1 maxjobs=3
printf 'add account first\nnonsense\nadd account "second"\nquit\nadd account third\n' | sacctmgr -i &>/dev/null
echo "status $?"
sacctmgr -nP show assoc format=account,user,maxjobs,qos
