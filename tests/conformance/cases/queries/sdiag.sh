# sdiag counts jobs and calls, and only an administrator resets it.
counted() { sdiag | grep -E '^Jobs (submitted|started|completed|canceled|failed)'; }
as user1 sbatch --wait --wrap true
as user1 sbatch --wait --wrap 'exit 1'
as user1 sbatch -a 1-3 --wait --wrap true
as user2 sbatch --wrap 'sleep 100' >/dev/null
until_true prints RUNNING squeue -h -u user2 -o %T
scancel -u user2
wait_empty
counted
sdiag -i | awk '/REQUEST_SUBMIT_BATCH_JOB/ { print $1, $3, $4 } /^\tuser/ { print $1 }'
sdiag | grep -vE '^\s+(REQUEST|MESSAGE|ACCOUNTING|root|user|Cycles per|Mean |Depth Mean|Queue length mean)' |
  sed -E 's/(Mon|Tue|Wed|Thu|Fri|Sat|Sun) .*|N\/A/<time>/; s/ *[0-9]+( microseconds)?$//'
fails as user1 sdiag --reset
sdiag --reset
counted
