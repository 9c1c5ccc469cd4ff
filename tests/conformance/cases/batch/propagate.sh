# --propagate names the soft limits that the job inherits.
# The answer is from Slurm 22.05.
job='[ $(ulimit -Sn) = 500 ] && echo files; [ $(ulimit -Ss) = 4000 ] && echo stack; echo end'
ulimit -Sn 500 -s 4000
for option in --propagate --propagate=NOFILE --propagate=STACK,CORE --propagate=NONE; do
  sbatch -Q -o "seen-$((++n))" $option --wrap "echo $option: \$($job)"
done
wait_empty
cat seen-*
