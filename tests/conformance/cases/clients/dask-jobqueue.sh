# dask-jobqueue: scale to two whole-node workers, compute on both, then close and free the nodes.
cat >main.py <<'PY'
import os
from dask.distributed import Client
from dask_jobqueue import SLURMCluster

def where():
    return tuple(os.environ[name] for name in ("SLURMD_NODENAME", "SLURM_CPUS_PER_TASK", "SLURM_GPUS_ON_NODE"))

def partial_sum(start):
    return os.environ["SLURMD_NODENAME"], sum(range(start, 1000, 2))

cluster = SLURMCluster(
    queue="dev", cores=2, processes=1, memory="4GB", walltime="00:10:00", nanny=False,
    job_extra_directives=["--gres=gpu:h100:8"], log_directory="logs", local_directory="scratch",
    worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
    scheduler_options={"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
)
with cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2, timeout=120)
    workers = client.run(where)
    print(sorted(workers.values()))
    parts = client.gather([client.submit(partial_sum, n, workers=[w]) for n, w in enumerate(workers)])
    print(sorted(node for node, _ in parts), sum(part for _, part in parts))
    os.system("squeue -h -S i -o '%i %j %u %T %P %C %m %l'")
PY
as user1 timeout 180 /srv/python/bin/python -u main.py
echo "exit $?"
wait_empty
until_true prints idle sinfo -h -o %t
ls logs/*.out
