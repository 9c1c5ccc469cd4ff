#!/bin/bash
# Saves its work when it is preempted or near its time limit, and takes it up when it runs again.
#SBATCH --requeue --open-mode=append --signal=B:USR1@30

checkpoint=checkpoint-$SLURM_JOB_ID
step=0
if [[ -e $checkpoint ]]; then
  step=$(<"$checkpoint")
  echo "resuming after $SLUICE_RESTART_REASON"
fi

save() {
  # Renamed into place, so that a kill in mid-write leaves the last one whole.
  echo "$step" >"$checkpoint.new" && mv "$checkpoint.new" "$checkpoint"
  echo "saved"
  exit 1
}
trap save USR1

echo "training from step $step"
while ((step < ${STEPS:-1000})); do
  # bash runs a trap at once only while it waits for a job in the background.
  sleep 1 &
  wait $!
  step=$((step + 1))
done
