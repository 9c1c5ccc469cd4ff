# scancel --batch without a signal kills the script of a running job, which fails, and cancels a waiting job.
sbatch --wrap 'echo started; exec sleep 600'
sbatch -H --wrap true
wait_file slurm-1.out
fails scancel --signal=0 1
scancel --reservation=maintenance
echo "no such reservation: status $?, $(squeue -h | wc -l) jobs left"
scancel --batch 1 2
echo "status $?"
wait_state 1 FAILED
wait_state 2 CANCELLED
field 1 ExitCode
