# With task/affinity each task runs on CPUs of its own, unless --cpu-bind says otherwise. It needs two cores.
#conf TaskPlugin=task/affinity
#conf NodeName=DEFAULT Sockets=1 CoresPerSocket=2 ThreadsPerCore=1 RealMemory=64000 Gres=gpu:h100:8
cat >job.sh <<'EOF'
#!/bin/bash
cpus='import os; print(*sorted(os.sched_getaffinity(0)))'
all=$(python3 -c "$cpus")
for options in -n2 '-n1 -c2' '-n1 -c1' '-n2 --cpu-bind=none' '-n2 --cpu-bind=sockets' '-n2 --cpu-bind=cores'; do
  srun $options python3 -c "$cpus" >seen
  echo "$options: $(sort -u seen | wc -l) sets, $(grep -cx "$all" seen) tasks on all CPUs"
done
[[ $(srun -n1 --cpu-bind="map_cpu:${all##* }" python3 -c "$cpus") == "${all##* }" ]] && echo "mapped to the last CPU"
srun -n1 --cpu-bind=map_cpu:8000 true 2>&1 | grep -om1 'CPU binding outside of job step allocation'
# The report and the task's output travel on two streams, which keep no order between them.
srun -n1 --cpu-bind=verbose,cores printenv SLURM_CPU_BIND_TYPE >type 2>report
sed -E 's/\[[0-9]+\]: mask 0x[0-9a-f]+/PID: MASK/' report type
srun -n1 --mem-bind=map_mem:0 sh -c 'echo $SLURM_MEM_BIND; grep -om1 "bind:[0-9]*" /proc/self/numa_maps'
EOF
sbatch -Q -W -N1 -n2 job.sh
cat slurm-1.out
