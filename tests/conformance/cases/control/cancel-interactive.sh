# scancel --interactive asks about each job; a signal for a job that is gone is an error, and SIGKILL cancels.
# The answer is from Slurm 22.05.
sbatch -Q -H -J asked --wrap true
echo n | scancel -i 1 && echo
field 1 JobState
echo y | scancel -i -n asked && echo
field 1 JobState
fails scancel -s USR1 1
fails scancel -s USR1 999
fails scancel -s NOSUCH 1
fails scancel -u nobody-at-all
sbatch -Q --wrap 'echo started; sleep 600'
wait_file slurm-2.out
SCANCEL_NAME=other scancel -u root
field 2 JobState
scancel -s KILL 2
wait_state 2 CANCELLED
