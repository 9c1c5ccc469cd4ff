# sinfo names, orders, counts and selects nodes that are draining, failing or down.
#conf ReturnToService=1
sbatch -Q -w dgx01 --exclusive --wrap 'sleep 600'
wait_state 1 RUNNING
scontrol update NodeName=dgx01 State=DRAIN Reason=fan
scontrol update NodeName=dgx02 State=FAIL Reason=disk
scontrol update NodeName=dgx04 State=DOWN Reason=power
sinfo -p training -o '%N %t %T %F %C'
sinfo -p training -O NodeList:8,StateComplete:
for states in alloc idle down drain drained draining fail 'idle&fail' maint; do
  echo "$states: $(sinfo -h -t "$states" -o %N)"
done
sinfo -Rl | tail -n +2 | mask_times | sort
sinfo -n dgx01
sinfo -s -t maint
fails sinfo -t sleepy
