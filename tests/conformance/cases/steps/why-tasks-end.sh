# srun says that a task's failure ended the step, and names an interpreter that is missing.
srun -K -N2 sh -c '[ $SLURM_PROCID = 0 ] || { sleep 1; exit 3; }; exec sleep 30' 2>&1 | grep -F '***' | sed 's/.*error: //' | mask_times
echo '#!/nope' >script
chmod +x script
srun ./script 2>&1 | grep -o 'execve.*'
