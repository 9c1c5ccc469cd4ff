# Steps that need only some of a job's nodes get them in turn, and tasks go where there are CPUs for them.
cat >job.sh <<'EOF'
#!/bin/bash
for options; do
  echo "$options:" $(srun -Q $options sh -c 'echo $SLURM_PROCID ${SLURMD_NODENAME#dgx0}' | sort -n | cut -d' ' -f2)
done
EOF
chmod +x job.sh
salloc -Q -w 'dgx[01-03]' -N3 --exclusive ./job.sh '-N1 -n1' '-N2 -n2' '-N2 -n2' '-N2 -c8' '-N1 -n1 -w dgx01' \
  '-N1 -n1' '-N3 -n7 -m block,pack' '-n4 -m plane=3' '-n3 --ntasks-per-node=2' '--external-launcher -N2 -n4'
wait_empty
salloc -Q -N2 -n6 -c2 ./job.sh '' -n4 '-m cyclic' '-m plane=2' -c1 '-n12 --overcommit'
