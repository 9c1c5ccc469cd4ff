# A reservation of cores and GPUs leaves the rest of its node to other jobs.
submit() { job=$(as user1 sbatch --parsable -J "$1" -w dgx01 -t 5 "${@:2}" --wrap 'sleep 600'); }

scontrol create reservation ReservationName=part StartTime=now Duration=60 Nodes=dgx01 TRES=cpu=4,gres/gpu=2 Users=user1
scontrol -o show reservation part | grep -oP '(?<!\S)(Nodes|NodeCnt|CoreCnt)=\S+' | xargs
submit outside -c 12 --gres=gpu:6
wait_state 1 RUNNING
submit shut-out -c 1
submit inside --reservation=part -c 4 --gres=gpu:2
wait_state 3 RUNNING
squeue -h -S i -o '%j %T %v'
fails scontrol update ReservationName=part CoreCnt=8
