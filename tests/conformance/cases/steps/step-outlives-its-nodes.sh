# Giving a node back, or cancelling a component, ends only the tasks that ran there.
cat >task.sh <<'EOF'
#!/bin/bash
echo >up.$1.$SLURM_PROCID
until [[ -e go.$1 ]]; do sleep 0.1; done
echo "rank $SLURM_PROCID finished"
EOF
chmod +x task.sh
sbatch -N3 -o shrunk -e /dev/null --wrap 'srun ./task.sh a; echo "status $?"'
for rank in 0 1 2; do wait_file up.a.$rank; done
scontrol update JobId=1 NumNodes=2 >/dev/null
until_true prints 2 pgrep -fc '^/bin/bash .*task.sh a'
touch go.a
wait_empty
sort shrunk
until_true sh -c 'sacct -nP -j 1 -o JobID,State,ExitCode | grep -x "1.0|CANCELLED|0:9"'

sbatch -o parted -e /dev/null -w dgx01 : -w dgx02 --wrap 'srun --het-group=0,1 ./task.sh b; echo "status $?"'
for rank in 0 1; do wait_file up.b.$rank; done
scancel 2+1
# Longer than srun waits for a step that is being ended.
sleep 6
touch go.b
wait_empty
sort parted
