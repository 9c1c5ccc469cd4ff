# More than five evenly spaced tasks that span more than ten are shown with their step, and one task by its index.
for spec in 1-11:2 0-12:2 0-20:5 0-25:5 1-100:3%4; do sbatch -Q -H --array=$spec --wrap true; done
squeue -h -S i -o '%i %K'
field 5 ArrayTaskId
field 5_4 ArrayTaskId
wait_recorded 5 PENDING
sacct -nPX -j 2,5 -o JobID
