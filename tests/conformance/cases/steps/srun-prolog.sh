# srun runs its prolog and epilog where it runs itself, with the command as their arguments.
#conf SrunProlog=/srv/etc/hook
#file hook #!/bin/sh
#file hook echo "$SLURM_SCRIPT_CONTEXT of $SLURM_JOB_ID.$SLURM_STEP_ID on ${SLURMD_NODENAME-head}: $*"
srun --epilog=/srv/etc/hook echo a b
srun --prolog=none echo alone
srun --prolog=none --epilog=/bin/false true 2>&1
echo "status $?"
