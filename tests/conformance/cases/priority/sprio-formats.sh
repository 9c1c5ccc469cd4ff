# sprio lists each eligible waiting job once for each partition, with its factors weighted or not.
#conf PriorityWeightQOS=1000
#conf PriorityWeightAssoc=10
#conf PriorityWeightPartition=100
#conf PriorityWeightJobSize=50
#conf PriorityWeightTRES=CPU=64,GRES/gpu=320
admin() { sacctmgr -i "$@" >/dev/null; }
submit() { as "$1" sbatch -Q "${@:2}" --wrap 'sleep 600'; }  # USER OPTION...

admin add qos high priority=1000
admin add qos low priority=250
admin add account research priority=10
admin add user user1 account=research qos=low,normal priority=5
admin add user user2 account=research
sleep 1  # the controller may hear of a sacctmgr change a moment later
submit root -N 4 --exclusive
wait_state 1 RUNNING
submit user1 -q low -p training,dev -c 2 --gres=gpu:1
submit user2 --nice=10 -N 2
submit user2 --hold
submit user2 --begin=now+1hour
submit user2 --dependency=afterok:1
submit root --priority=77
for options in "" -l -n -ln -w -wl -wn "-j 2,3" -j5 "-u user1" "-p dev" "-h -S -y" "-h -S r,-i"; do
  echo "-- $options"
  sprio $options
done
sprio -j 2 -o '%i|%.8u|%12o|%b|%t|%y'
fails sprio -j x
fails sprio -S z
fails as user2 scontrol update JobId=3 SiteFactor=100
scontrol update JobId=3 SiteFactor=100
sprio -h -j 3 -o '%S %N'
