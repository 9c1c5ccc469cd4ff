# The listings that submitit, Snakemake, Nextflow, torchx and NeMo-Run read.
as user1 sbatch --wait -J 4f1c -A root --wrap 'exit 1'
wait_recorded 1 FAILED
as user1 sbatch -J later -A root --begin 2037-01-02T03:04:05 --wrap true
as user1 sbatch -J 4f1c -A root -a 0-4%2 --exclusive -w dgx01 --wrap 'sleep 100'
wait_state 3_0 RUNNING
until_true prints RUNNING sacct -nP -j 3_0 -o State
sacct -o JobID,State,NodeList --parsable2 -j 1 -j 3_0
as user1 sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State \
  --starttime "$(date -d '1 hour ago' +%FT%H:00)" --endtime now --name 4f1c | grep -v PENDING | cut -d '|' -f 2
squeue '--format=%i|%T' --states=all --noheader --name 4f1c | sort
sacct -j 1 -n -X -o nodelist%-256 | tr -s ' '
echo "[$(sacct -j 1.batch --format=Reason --noheader | tr -d ' ')]"
sinfo -o %P
scontrol show config | grep -E '^(MinJobAge|MaxArraySize) '
sacct -nu user1 -o Account%256 | tr -d ' ' | sort -u
squeue --noheader -o '%i %t' -t all -p training -u user1 | sort
sinfo --format %P,%m --noconvert
sacct --parsable2 -j 1
squeue --start --noheader -j 2 -o '%i|%S|%T' | mask_times | sed 's/N.A/<time>/'
sinfo --version | sed -E 's/^slurm(-wlm)? [0-9]+\.[0-9]+\.[0-9]+$/two words/'
