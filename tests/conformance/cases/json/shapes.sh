# Every key of each --json listing, with its type and nesting. N is {set, infinite, number}.
cat >shape.py <<'END'
import json, sys
def shape(value):
    if isinstance(value, dict):
        if sorted(value) == ["infinite", "number", "set"]:
            return "N" if type(value["number"]) is int else "N.0"
        return "{" + " ".join(f"{key}:{shape(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + "|".join(sorted({shape(item) for item in value})) + "]"
    return {str: "s", int: "i", bool: "b", float: "f", type(None): "null"}[type(value)]
answer = json.load(sys.stdin)
for path in sys.argv[1:]:
    part = answer
    for key in path.split("."):
        part = part[int(key) if key.isdigit() else key]
    print(f"# {path} among {' '.join(sorted(answer))}")
    for key in sorted(part):
        print(f"{key}: {shape(part[key])}")
END
shape() { python3 shape.py "$@"; }
sbatch --wait -N2 --gres=gpu:h100:2 --wrap 'sleep 1'
wait_recorded 1 COMPLETED
sbatch -N2 --gres=gpu:8 --mail-type=END --wrap 'sleep 100'
wait_state 2 RUNNING
sbatch -H --wrap true
squeue --json -j 2 | shape jobs.0 meta
squeue --json -j 3 | shape jobs.0 | grep -E '^(job_resources|gres_detail):'
cmp <(squeue --json -j 2 | shape jobs.0) <(scontrol --json show job 2 | shape jobs.0)
until_true prints 2.batch squeue -hs -o %i
squeue --json -s | shape steps.0
cmp <(squeue --json -s | shape steps.0) <(scontrol show step --json | shape steps.0)
sacct --json -X -j 1 | shape jobs.0
sacct --json -j 1 | shape jobs.0.steps.0 | grep -v ^tres:
sinfo --json | shape sinfo.0 | grep -v ^partition:
scontrol --json show node dgx01 | shape nodes.0
scontrol --json show partition training | shape partitions.0
cmp <(sinfo --json | shape sinfo.0.partition | tail -n +2) <(scontrol --json show part training | shape partitions.0 | tail -n +2)
scontrol --json ping | shape pings.0
sdiag --json | shape statistics
scontrol --json show config | shape slurm_conf slurm_conf_meta | sed 's/\[s\]$/[]/' | paste -sd ' ' | fold -sw 110
