# What salloc says while it waits, when it is broken off, and when its job is revoked.
salloc -H true 2>held &
wait_state 1 PENDING
until_true grep queued held
scontrol release 1
wait $!
cat held
salloc -H true 2>broken &
until_true grep queued broken
kill -TERM $!
wait $!
echo "status $?"
wait_state 2 CANCELLED
grep aborted broken
salloc -H true 2>cancelled &
until_true grep queued cancelled
scancel 3
wait $!
echo "status $?"
grep error cancelled
salloc sh -c 'scontrol notify 4 hello; until grep -q hello revoked; do sleep 0.1; done
  scancel 4; until grep -q revoked revoked; do sleep 0.1; done; echo "the command carries on"' 2>revoked
tail -n2 revoked
salloc -Q --no-shell -N4 --exclusive
SLURM_EXIT_IMMEDIATE=7 salloc -Q -I true 2>&1
echo "status $?"
salloc -Q -I2 true 2>&1
salloc -p nowhere true 2>&1 | tail -n1
