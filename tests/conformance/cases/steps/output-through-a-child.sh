# Output that a task sends through a child of its own arrives whole, although the task ends first.
task='exec > >(sleep 0.3; while read -r line; do echo "x $line"; done); seq 200'
srun bash -c "$task" | wc -l
srun --label -o 'out.%t' bash -c "$task"
wc -l <out.0
