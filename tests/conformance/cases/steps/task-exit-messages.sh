# srun names the tasks that failed on each node, and a signal outranks any exit code.
say() { srun "$@" 2>said; echo "status $?"; grep -E '^srun: (error: dgx|Terminating|First|StepId)' said | sort; }
say -w dgx01,dgx02 sh -c 'exit $((SLURM_PROCID + 3))'
say -w dgx01 -n2 sh -c '[ $SLURM_PROCID = 0 ] && exit 200; kill -USR1 $$'
say -w dgx01,dgx02 -K sh -c '[ $SLURM_PROCID = 1 ] || { sleep 1; exit 3; }; exec sleep 30'
say -w dgx01,dgx02 --wait=2 sh -c '[ $SLURM_PROCID = 0 ] || exec sleep 30'
