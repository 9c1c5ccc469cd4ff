# On a node, scontrol lists the jobs, steps and processes that are there.
cat >job.sh <<'END'
#!/bin/bash
srun -n2 bash -c 'echo $$ >pid.$SLURM_PROCID; sleep 100; true' 2>/dev/null &
until [[ -s pid.0 && -s pid.1 && $(scontrol listpids 1.0 | wc -l) == 5 ]]; do sleep 0.1; done
scontrol listjobs
scontrol liststeps | sort
scontrol listpids 1.0 | sed -E "s/^$(<pid.0) +/first /; s/^$(<pid.1) +/second /; s/^[0-9]+ +/child /" | sort
scontrol pidinfo "$(<pid.1)" | sed -E 's/ (at|is) .*//'
scontrol listpids 99 2>/dev/null || echo 'no such job'
scontrol pidinfo 1 2>/dev/null || echo 'no such process'
for list in listjobs liststeps 'listpids 1.0'; do
  scontrol --json $list | python3 -c 'import json, sys
key, items = next(iter(json.load(sys.stdin).items()))
print(key, len(items), sorted((key, type(value).__name__) for key, value in items[0].items()))'
done
scancel 1.0
wait
END
sbatch --wait -n2 -w dgx02 job.sh
cat slurm-1.out
