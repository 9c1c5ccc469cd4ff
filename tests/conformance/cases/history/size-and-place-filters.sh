# sacct selects by node, size, time limit, group, wckey, constraint and cluster, and names in any case.
# The answer comes from Slurm 22.05.
#conf NodeName=dgx[01-04] NodeAddr=127.0.0.[11-14] Port=[7001-7004] Features=ib,nvlink
as user1 sbatch -J Small -w dgx01 -t 10 -C ib --wrap true
as user3 sbatch -J wide -w 'dgx[02-03]' -N 2 -n 8 -t 60 -C 'ib&nvlink' --wckey=llm --wrap true
as user2 sbatch -J fat -w dgx04 -c 16 -t 120 --wrap true
for id in 1 2 3; do wait_recorded $id COMPLETED; done
until_true prints 3 bash -c 'sacct -XnP -o JobName | grep -cE "Small|wide|fat"'
ask() { echo "$*:" $(sacct -XnP -o JobName "$@"); }
ask -N dgx03
ask -N 'dgx[01,04]'
ask -i 2
ask -i 1-2
ask -I 8-1k
ask -k 60
ask -k 10 -K 1:00:00
ask -g team-a
ask -W llm
ask -C nvlink,ib
ask --name=SMALL --name=fat
ask -u user1 -a
ask -a -u user1 -u user2
ask -M all
ask -L
ask -M elsewhere
