# TaskPluginParam replaces automatic binding, but not the user's. It needs two cores.
#conf TaskPlugin=task/affinity
#conf TaskPluginParam=Sockets
#conf NodeName=DEFAULT Sockets=1 CoresPerSocket=2 ThreadsPerCore=1 RealMemory=64000 Gres=gpu:h100:8
sets() { srun -N1 -n2 "$@" grep Cpus_allowed_list /proc/self/status | sort -u | wc -l; }
echo "by default: $(sets)"
echo "to cores: $(sets --cpu-bind=cores)"
