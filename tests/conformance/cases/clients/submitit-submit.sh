# submitit: one call returns its result, one raises, and one is cancelled while it runs.
cat >main.py <<'PY'
import os, pathlib, time
import submitit

def where(a, b):
    env = submitit.JobEnvironment()
    return a + b, env.job_id, env.hostnames, os.environ["SLURMD_NODENAME"], os.environ["CUDA_VISIBLE_DEVICES"]

def broken():
    raise ValueError("loss is NaN")

def endless():
    pathlib.Path("started").touch()
    time.sleep(600)

def await_state(job, wanted):
    while not job.get_info(mode="force").get("State", "").startswith(wanted):
        time.sleep(0.3)
    info = job.get_info()
    print("job", job.job_id, info["State"], info["NodeList"])

executor = submitit.AutoExecutor(folder="logs/%j")
print("cluster", executor.cluster)
executor.update_parameters(
    name="train", timeout_min=30, gpus_per_node=2, cpus_per_task=4, mem_gb=8,
    slurm_partition="dev", slurm_nodelist="dgx04", slurm_comment="two words",
)
job = executor.submit(where, 5, 7)
print(job.result())
await_state(job, "COMPLETED")

job = executor.submit(broken)
print(type(job.exception()).__name__, "loss is NaN" in job.stderr())
await_state(job, "FAILED")

job = executor.submit(endless)
while not os.path.exists("started"):
    time.sleep(0.1)
await_state(job, "RUNNING")
job.cancel()
await_state(job, "CANCELLED")
PY
as user1 timeout 150 /srv/python/bin/python -u main.py
wait_empty
sacct -anXP -o JobID,JobName,User,Partition,Timelimit,AllocCPUS,ReqMem
