# Options that set defaults for steps reach the job as variables, and bad values are refused.
# The answer is from Slurm 22.05.
show='env | grep -E "^SLURM_(DISTRIBUTION|DIST_PLANESIZE|HINT|OPEN_MODE|OVERCOMMIT|MEM_PER_GPU|THREADS_PER_CORE|NTASKS_PER_CORE|GPUS_PER_TASK)=" | sort'
while read -r options; do
  sbatch -Q -o "seen-$((++n))" $options --wrap "echo '$options:' \$($show)"
done <<'END'
-m cyclic
-m block:cyclic,Pack
-n 4 -m plane=2
--hint=nomultithread
--open-mode=append -O
--ntasks-per-core=1
-G 1 --mem-per-gpu=1G
-n 2 --gpus-per-task=1
END
wait_empty
cat seen-*
for option in -mbogus --mem-bind=far --hint=fast --propagate=WEIGHT --kill-on-invalid-dep=maybe; do
  echo "$option: $(fails sbatch $option --wrap true)"
done
