# Which signals end a step, and the state that its job is left in.
cat >send.py <<'EOF2'
import signal, subprocess, sys, time
task = "trap 'echo interrupted; exit 6' INT; trap 'exit 7' USR1; echo up; while :; do sleep 1 & wait; done"
srun = subprocess.Popen(["srun", *sys.argv[2:], "sh", "-c", task], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
srun.stdout.readline()
time.sleep(1)
for name in sys.argv[1].split(","):
    srun.send_signal(getattr(signal, "SIG" + name))
print(sys.argv[1:], srun.stdout.read().split(), srun.wait())
EOF2
for arguments in HUP QUIT "INT -X" ALRM,USR1 "TERM,USR1 --ignore-signals=TERM"; do
  timeout 30 /usr/bin/python3 send.py $arguments
done
wait_empty
until_true prints FAILED sacct -nPX -o State
sacct -nPX -o JobID,State,ExitCode
