# submitit map_array: five calls as one job array, at most two at a time.
cat >main.py <<'PY'
import os, pathlib, time
import submitit

def square(n):
    env = submitit.JobEnvironment()
    pathlib.Path(f"started-{n}").touch()
    while not os.path.exists("go"):
        time.sleep(0.1)
    return n * n, env.job_id, os.environ["SLURMD_NODENAME"]

def await_states(wanted):
    while [job.get_info(mode="force").get("State") for job in jobs] != wanted:
        time.sleep(0.3)
    print(wanted)

executor = submitit.AutoExecutor(folder="logs")
executor.update_parameters(timeout_min=30, gpus_per_node=1, slurm_array_parallelism=2, slurm_nodelist="dgx02")
jobs = executor.map_array(square, range(5))
print([job.job_id for job in jobs])
while not (os.path.exists("started-0") and os.path.exists("started-1")):
    time.sleep(0.1)
# submitit learns that the last three are pending from one sacct row, "1_[2-4%2]".
await_states(["RUNNING"] * 2 + ["PENDING"] * 3)
pathlib.Path("go").touch()
for job in jobs:
    print(job.result())
await_states(["COMPLETED"] * 5)
PY
as user1 timeout 150 /srv/python/bin/python -u main.py
ls logs/*.out
