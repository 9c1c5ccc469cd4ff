# scancel --full signals the script's process group, and tasks only through their srun. No signal comes twice.
cat >count.py <<'EOF'
import os, signal, sys, time
seen, wakeup = os.pipe()
os.set_blocking(wakeup, False)
signal.set_wakeup_fd(wakeup)
for number in signal.SIGUSR1, signal.SIGTERM:
    signal.signal(number, lambda *_: None)
with open(sys.argv[1], "a", buffering=1) as log:
    print("up", file=log)
    while True:
        for number in os.read(seen, 99):
            print(signal.Signals(number).name, file=log)
EOF
sbatch --wrap 'trap : USR1 TERM
python3 count.py child & setsid python3 count.py detached & srun python3 count.py task &
while :; do wait; done'
for name in child detached task; do wait_file $name; done
scancel --full -s USR1 1
until_true grep -q USR1 task
sleep 1
scancel 1
wait_empty
for name in child detached task; do echo $name: $(<$name); done
