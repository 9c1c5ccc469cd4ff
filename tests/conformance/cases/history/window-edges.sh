# -s looks at the state a job had within the window, and -T cuts its times to the window.
# The answer comes from Slurm 22.05.
export SLURM_TIME_FORMAT=%s
sbatch -J first -w dgx01 --exclusive --wrap 'until [ -e go ]; do sleep 0.1; done; sleep 4'
wait_state 1 RUNNING
sbatch -J second -w dgx01 --exclusive --wrap 'sleep 2'
touch go
wait_recorded 1 COMPLETED
wait_recorded 2 COMPLETED
end=$(sacct -XnP -j 1 -o End)
at() { date -d "@$((end + $1))" +%FT%T; }
ask() { echo "$1:" $(sacct -XnP -o JobID "${@:2}"); }
ask "pending then" -s pd -S "$(at -2)"
ask "running then" -s r -S "$(at -2)"
ask "completed then" -s cd -S "$(at -3)" -E "$(at -2)"
ask "completed at its end" -s cd -S "$(at -1)" -E "$(at 0)"
ask "eligible after its end" -S "$(at 1)"
sacct -nP -S "$(at -3)" -E "$(at -2)" -o JobID,State
sacct -nP -T -j 1 -S "$(at -3)" -E "$(at -1)" -o JobID,ElapsedRaw,CPUTimeRAW,Start,End |
  while IFS='|' read -r id elapsed cpu from until; do echo "$id $elapsed $cpu $((from - end)) $((until - end))"; done
