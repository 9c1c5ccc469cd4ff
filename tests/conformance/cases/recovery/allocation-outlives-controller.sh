# salloc keeps its allocation through a controller crash, and a step that was waiting for room still starts.
cat >session <<'EOF2'
srun -n1 sh -c 'echo up >up; until [ -e go ]; do sleep 0.1; done; echo first' &
until [ -e up ]; do sleep 0.1; done
srun -n1 echo second
wait
exit 3
EOF2
salloc -n1 sh session >out 2>said &
wait_file up
sleep 6 # lets the controller save its state
crash ctld
until_true prints 1.0 squeue -h --steps=1.0 -o %i
touch go
wait $!
echo "status $?"
cat out
wait_state 1 FAILED
