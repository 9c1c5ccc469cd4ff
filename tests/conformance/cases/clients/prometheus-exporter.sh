# What prometheus-slurm-exporter runs, with each option and its value in one argument.
as user1 sbatch -A root -c4 --gres=gpu:2 -w dgx01 --wrap 'sleep 100'
wait_state 1 RUNNING
as user3 sbatch -A root -H -a 1-2 --wrap true
scontrol update node=dgx04 state=drain reason=fan
squeue -a -r -h '-o %A,%T,%r' --states=all
squeue -a -r -h '-o %A|%u|%T|%C'
squeue -a -r -h '-o %A|%a|%T|%C'
squeue -a -r -h -o%P --states=PENDING
sinfo -h '-o %C'
sinfo -h '-o %D,%T'
sinfo -h -o%R,%C
sinfo -h '-o "%n %G"' | sort
sinfo -h -N -O NodeList,AllocMem,Memory,CPUsState,StateLong | sort -u
fails sacct -a -X --format=Allocgres --state=RUNNING --noheader --parsable2
sdiag | grep -oE '^(Server thread|Agent queue|DBD Agent|\s+(Last cycle|Mean cycle|Total backfilled jobs))[^:]*:' | sort -u
