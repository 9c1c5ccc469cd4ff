# sattach shows a step's layout, filters its output by rank, and exits with its status.
salloc -Q --no-shell -w 'dgx[01-02]' -N2 --ntasks-per-node=2
srun --jobid=1 -n4 -m cyclic sh -c 'echo out $SLURM_PROCID; echo err $SLURM_PROCID >&2; echo up >up.$SLURM_PROCID
  until [ -e go ]; do sleep 0.1; done; exit $((SLURM_PROCID == 3 ? 2 : 0))' &>/dev/null &
for rank in 0 1 2 3; do wait_file up.$rank; done
sattach --layout 1.0
fails sattach 1
fails sattach 9.0
sattach -l --output-filter=1 --error-filter=2 1.0 >out 2>err &
wait_file out
wait_file err
touch go
wait $!
echo "status $?"
cat out err
