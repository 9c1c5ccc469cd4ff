# Snakemake's Slurm executor: a GPU rule fans out, a CPU rule gathers, and a rule that fails is reported.
cat >Snakefile <<'PY'
rule gather:
    input: expand("shard-{n}", n=[1, 2])
    output: "total"
    threads: 2
    resources: slurm_partition="training", runtime=5, mem_mb=2000, slurm_extra="'--nodelist=dgx02'"
    shell: "cat {input} >{output}; echo gathered on $SLURMD_NODENAME with {threads} threads >>{output}"

rule shard:
    output: "shard-{n}"
    resources: slurm_partition="dev", runtime=5, mem_mb=2000, gpu=2, gpu_model="h100", slurm_extra="'--nodelist=dgx04'"
    shell: "echo shard {wildcards.n} on $SLURMD_NODENAME with $SLURM_GPUS_ON_NODE GPUs >{output}"

rule broken:
    output: "never"
    resources: runtime=5, mem_mb=2000
    shell: "exit 3"
PY
# Inside a job the executor drops most SLURM_* variables before it calls srun, SLURM_CONF among them.
# A site keeps slurm.conf at the default path; here a wrapper puts that one variable back.
mkdir bin
printf '#!/bin/sh\nSLURM_CONF=%s exec %s "$@"\n' "$SLURM_CONF" "$(command -v srun)" >bin/srun
chmod +x bin/srun
export PATH=$PWD/bin:$PATH TMPDIR=$PWD
as user1 timeout 200 /srv/python/bin/python -m snakemake --executor slurm --jobs 4 --keep-going \
  --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2 total never >log 2>&1
echo "exit $?"
cat log >&2
cat total
grep -o "SLURM status is: '[A-Z]*'" log | sort -u
sacct -anXP -o State,Partition,Timelimit,ReqMem | sort
