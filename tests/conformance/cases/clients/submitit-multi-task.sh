# submitit: two tasks on each of two nodes, each with its own rank, result and log file.
cat >main.py <<'PY'
import os
import submitit

def task():
    env = submitit.JobEnvironment()
    torch = submitit.helpers.TorchDistributedEnvironment()
    print("log of rank", env.global_rank)
    return (
        f"rank {env.global_rank}/{env.num_tasks} local {env.local_rank} node {env.node}/{env.num_nodes}"
        f" on {os.environ['SLURMD_NODENAME']} of {env.hostnames} master {torch.master_addr}"
        f" gpus {os.environ['CUDA_VISIBLE_DEVICES']} cpus {os.environ['SLURM_CPUS_PER_TASK']}"
    )

executor = submitit.AutoExecutor(folder="logs")
executor.update_parameters(
    timeout_min=30, nodes=2, tasks_per_node=2, gpus_per_node=2, cpus_per_task=3, slurm_exclude="dgx01,dgx03"
)
print(*executor.submit(task).results(), sep="\n")
PY
as user1 timeout 150 /srv/python/bin/python -u main.py
wait_recorded 1 COMPLETED
grep 'log of rank' logs/*.out
