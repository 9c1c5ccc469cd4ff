# Which steps sstat shows, how it lays them out, and what it says of steps that are not running.
sbatch -w 'dgx[01-02]' --wrap 'srun --overlap sh -c "echo >up.0.\$SLURM_PROCID; exec sleep 100" &
  until [ -e up.0.0 ]; do sleep 0.1; done
  srun --overlap -N1 -n1 -w dgx02 sh -c "echo >up.1; exec sleep 100"'
wait_file up.0.1
wait_file up.1
sstat -j 1 -o JobID,NTasks,Nodelist,AllocTRES%30
sstat -a -p -o job,nt 1
sstat -i -nP -j 1.0 | sed -E 's/[0-9]+$/PID/'
sstat -n -j 1.1,1.batch -o JobID%-9,MaxRSSNode,MaxRSSTask
sstat -j 1.7 -o JobID 2>said
echo "status $?"
cat said
sstat -j 99 2>/dev/null | md5sum
sstat -e | md5sum
as user1 sstat -n -j 1.0 2>/dev/null | wc -l
fails sstat -j 1 -o NoSuchField
fails sstat
