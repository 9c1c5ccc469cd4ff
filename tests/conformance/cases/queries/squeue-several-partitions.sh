# squeue lists a job that waits in several partitions once, or once for each with -P. Names match in any case.
sbatch -Q -H -J Both -p training,dev --wrap true
sbatch -Q -H -J one --wrap true
for options in '' -P '-p dev' '-P -p dev' '-n both' '-q normal' '-t CONFIGURING'; do
  echo "$options: $(squeue -h -S i,P -o %i/%P $options | paste -sd' ')"
done
squeue -M testbed -j 2 -O JobID:6,Cluster:
fails squeue -w dgx09
fails squeue -M elsewhere
