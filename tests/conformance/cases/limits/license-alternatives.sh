# A job takes the first free licence of those it joins with |, and the commands show what it asked for and got.
#conf Licenses=nim:3,scratch:10
#conf AccountingStorageTRES=gres/gpu,license/nim
admin() { sacctmgr -i "$@" >/dev/null; }
settle() { sleep 1; }  # the controller may hear of a sacctmgr change a moment later
submit() { job=$(as "$1" sbatch --parsable -J "$2" "${@:3}" --wrap 'sleep 600'); }  # USER NAME OPTION...

submit user1 both -L nim:2,scratch
wait_state 1 RUNNING
submit user1 either -L 'nim:2|scratch:2'
submit user1 none
wait_state 2,3 RUNNING
field 1 Licenses LicensesAlloc AllocTRES
field 2 Licenses LicensesAlloc AllocTRES
squeue -h -S i -L nim -o '%j %W'
scontrol show licenses scratch
fails scontrol show licenses nosuch
fails as user1 scontrol update JobId=1 Licenses=nim
scontrol update JobId=1 Licenses=nim
scontrol -o show licenses
fails sbatch -L 'nim,scratch|nim' --wrap true
sbatch -Q --wait -o env.out -L scratch --wrap 'echo $SLURM_JOB_LICENSES'
cat env.out
