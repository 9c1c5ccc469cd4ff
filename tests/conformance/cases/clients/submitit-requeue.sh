# submitit: on SIGUSR2 rank 0 writes a checkpoint and requeues its own job, which then resumes.
# The tasks ignore SIGTERM, so rank 1 of the first run has to be killed before the second can start.
cat >main.py <<'PY'
import os, pathlib, time
import submitit

class Trainer(submitit.helpers.Checkpointable):
    step = 0

    def __call__(self):
        rank = submitit.JobEnvironment().global_rank
        restarts = os.environ.get("SLURM_RESTART_COUNT", "unset")
        print(f"TRAIN rank {rank} from step {self.step} on {os.environ['SLURMD_NODENAME']} restarts {restarts}")
        if self.step == 0:
            self.step = 40
            pathlib.Path(f"started-{rank}").touch()
            time.sleep(600)
        return self.step + 2

executor = submitit.AutoExecutor(folder="logs")
executor.update_parameters(timeout_min=60, nodes=2, gpus_per_node=8, slurm_partition="dev")
job = executor.submit(Trainer())
while not (os.path.exists("started-0") and os.path.exists("started-1")):
    time.sleep(0.1)
job._interrupt(timeout=True)  # scancel 1 --signal USR2
print(job.results())
PY
as user1 timeout 200 /srv/python/bin/python -u main.py
wait_state 1 COMPLETED
grep ^TRAIN logs/*.out
field 1 Restarts ExitCode
