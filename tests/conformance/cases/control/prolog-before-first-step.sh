# Without PrologFlags=Alloc a node runs the prolog once, before the first step that needs it.
#conf Prolog=/srv/work/prolog
printf '#!/bin/sh\necho "prolog of $SLURM_JOB_ID on $SLURMD_NODENAME" >>/srv/work/log\n' >prolog
chmod +x prolog
salloc --no-shell -w 'dgx[02-03]' -N2 2>/dev/null
for node in dgx03 dgx03 dgx02; do
  srun --jobid=1 -N1 -n1 -w $node sh -c 'echo "step on $SLURMD_NODENAME" >>log'
done
cat log
