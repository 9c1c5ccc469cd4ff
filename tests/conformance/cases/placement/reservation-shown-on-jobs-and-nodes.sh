# A job knows its reservation, a magnetic one draws in the jobs that fit, and nodes show what they are kept for.
submit() { job=$(as user1 sbatch --parsable -J "$1" "${@:2}" --wrap 'echo "in [$SLURM_JOB_RESERVATION]"; sleep 600'); }
reserve() { scontrol create reservation StartTime=now Duration=60 "$@"; }
nodes() { sinfo -hN -p training -O nodelist:8,statecompact:8,statelong:12,statecomplete:30,reservation:10; }

reserve ReservationName=work Nodes=dgx[01-02] Users=user1 Flags=maint
reserve ReservationName=magnet Nodes=dgx03 Groups=team-a Flags=magnetic
submit fixing --reservation=work -w dgx01 -t 5
submit short -t 5
submit long -t 90
submit listed --reservation=work,magnet -w dgx01 -t 5
for job in 1 2 3 4; do wait_file "slurm-$job.out"; done
cat slurm-[1-4].out
squeue -h -S i -o '%j %v %N'
field 2 Reservation
field 3 Reservation
squeue -h -S i -R magnet -o %j
until_true prints RUNNING sacct -nPX -j 1,3 -o State
sacct -nPX -j 1,3 -o JobName,Reservation,ReservationId,ReqReservation
until_true prints maint sinfo -h -n dgx02 -o %t
nodes
scontrol -o show node dgx03 | grep -oP '(?<!\S)(State|ReservationName)=\S+'
sinfo -hN -p training -t maint -o %N
fails as user1 sbatch --reservation=magnet -N 2 --wrap true
fails as user3 sbatch --reservation=magnet --wrap true
scancel 4
scancel -R magnet
wait_state 2,4 CANCELLED
squeue -h -S i -t R -o %j
