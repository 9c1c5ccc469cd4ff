# Memory that a step names is kept from the others; one that names none, or zero, shares all of the job's.
salloc -Q --no-shell -N1 -n4 --mem=1000
step() { srun -Q --jobid=1 --exact -n1 "$@"; }
step --mem=600 sh -c 'echo up >up; until [ -e go ]; do sleep 0.1; done' &
wait_file up
step --mem=400 echo "400 MB fit"
fails step --mem=401 --immediate=1 true
step --mem=0 echo "all of it may be shared"
step echo "as it is by default"
step --mem=1000 --overlap echo "an overlapping step does not wait"
touch go
wait
until_true prints COMPLETED sacct -nP -j 1.0 -o State
sacct -nP -j 1.0 -o AllocTRES
