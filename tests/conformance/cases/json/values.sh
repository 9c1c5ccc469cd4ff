# The JSON listings take the filters of the tables, and hold the jobs' own values.
pick() { python3 -c "import json, sys; answer = json.load(sys.stdin); print($1)"; }
as user1 sbatch --wait -J failed -p dev -t 5 --mem=2G --wrap 'exit 3'
wait_recorded 1 FAILED
as user2 sbatch -J train -N2 -c2 --gres=gpu:h100:2 -t 60 -w 'dgx[01-02]' --comment 'a "b"' --wrap 'sleep 100'
wait_state 2 RUNNING
sbatch -H -J sweep -a 1-5%2 --wrap true
scontrol update node=dgx04 state=drain reason=fan

for filter in '' '-t all' '-u user2' '-n sweep' '-j 2' '-w dgx02' '-p dev'; do
  echo "squeue $filter: $(squeue --json $filter | pick '[(j["job_id"], j["job_state"]) for j in answer["jobs"]]')"
done
squeue --json -j 2 | pick '[answer["jobs"][0][key] for key in "name comment user_name nodes gres_detail tres_per_node tres_alloc_str time_limit stdout_expanded current_working_directory het_job_id".split()]'
squeue --json -j 2 | pick '[[c["index"] for s in n["sockets"] for c in s["cores"] if c["status"] == ["ALLOCATED"]] for n in answer["jobs"][0]["job_resources"]["nodes"]["allocation"]]'
squeue --json -j 3 | pick '[answer["jobs"][0][key] for key in "array_task_string array_max_tasks hold state_reason".split()]'
squeue --json -n nothing | pick 'answer["warnings"], answer["meta"]["command"], answer["meta"]["slurm"]["cluster"]'
squeue --json -j 99 2>&1
scontrol --json show job 99 | pick 'answer["jobs"], answer["errors"]'
scontrol --json show node nowhere | pick 'answer["nodes"], answer["warnings"]'
scontrol --json show node dgx04 | pick '[answer["nodes"][0][key] for key in "state reason reason_set_by_user partitions gres tres".split()]'
sinfo --json -p training | pick '[(g["node"]["state"], g["nodes"]["nodes"], g["cpus"]["idle"], g["gres"]["used"]) for g in answer["sinfo"]]'
sacct --json -S1970-01-01-00:00:01 | pick '[(j["job_id"], j["state"]["current"], [s["step"]["id"] for s in j["steps"]]) for j in answer["jobs"]]'
sacct --json -j 1 | pick '[answer["jobs"][0][key] for key in "exit_code required user nodes".split()]'
sacct --json -j 2 | pick '[tres for tres in answer["jobs"][0]["tres"]["allocated"] if tres["type"] != "energy"]'
scontrol --json show config | pick '[answer["slurm_conf"][key] for key in "ClusterName MinJobAge JobRequeue GresTypes SelectTypeParameters".split()]'
SLURM_JSON=compact squeue --json=v0.0.45 | wc -l
squeue --json=list 2>/dev/null | grep -x data_parser/v0.0.45
fails squeue --json=nonsense
