//! What the controller honours, a replay honours.

use crate::rig::{FOUR_NODES, Rig, TWO_GPU_NODES, number, swf};

#[test]
fn backfill_starts_only_what_delays_no_job_ahead() {
    let jobs = [[0, 600, 3, 600, 1], [1, 60, 4, 60, 1], [2, 60, 1, 660, 1], [3, 60, 1, 540, 1]];
    assert_eq!(Rig::new(FOUR_NODES, swf(&jobs)).jobs("", "start"), ["0", "600", "660", "3"]);
}

#[test]
fn runs_are_cut_at_their_own_limit_or_the_partitions() {
    let config = "NodeName=n1 CPUs=1\nPartitionName=main Nodes=ALL DefaultTime=2\n";
    let rig = Rig::new(config, swf(&[[0, 500, 1, 90, 1], [0, 500, 1, -1, 1], [0, 60, 1, 60, 1]]));
    assert_eq!(rig.jobs("", "start run state"), ["0 90 TIMEOUT", "90 120 TIMEOUT", "210 60 COMPLETED"]);
}

#[test]
fn prologs_take_no_time_and_a_full_queue_turns_no_job_away() {
    let config = format!(
        "MaxJobCount=1\nProlog=/p\nPrologFlags=Alloc\nPrologSlurmctld=/p\nEpilogSlurmctld=/e\n{FOUR_NODES}"
    );
    assert_eq!(Rig::new(&config, swf(&[[0, 50, 4, 60, 1]; 3])).jobs("", "start"), ["0", "50", "100"]);
}

#[test]
fn packing_keeps_a_node_free_for_a_whole_node_job() {
    // When the third comes, the first node is empty and the second has room.
    let rig = Rig::new(TWO_GPU_NODES, "submit,run,gpus\n0,10,8\n0,1000,1\n20,500,1\n30,10,8\n");
    assert_eq!(rig.jobs("", "wait")[3], "0");
    rig.write("sluice.toml", "[scheduler]\nplacement = \"first-fit\"\n");
    assert_eq!(rig.jobs("", "wait")[3], "490");
}

#[test]
fn always_busy_accounts_get_their_shares() {
    let config = format!("PriorityWeightFairshare=1000\n{FOUR_NODES}");
    let rig = Rig::new(&config, swf(&[[0, 600, 1, 600, 1]; 600]));
    rig.write(
        "dump",
        "Cluster - 'other'\nParent - 'root'\nAccount - 'a':Fairshare=3\nAccount - 'b':Fairshare=1\n",
    );
    let share_of_a = |more: &str| {
        let figures = rig.json(&format!("--deal a,b --backlog 8 {more}"));
        let accounts = figures["accounts"].as_array().unwrap();
        number(&accounts.iter().find(|account| account["account"] == "a").unwrap()["share"])
    };
    assert!((share_of_a("") - 0.5).abs() < 0.02, "{}", share_of_a(""));
    assert!((share_of_a("--accounts @dump") - 0.75).abs() < 0.02, "{}", share_of_a("--accounts @dump"));
}

#[test]
fn an_accounts_limit_holds_its_jobs_back() {
    let config = format!(
        "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageEnforce=limits\n{FOUR_NODES}"
    );
    let rig = Rig::new(&config, "submit,run,cpus,user\n0,100,2,ann\n0,100,1,ann\n0,100,1,bob\n");
    let dump = "Cluster - 'c'\nParent - 'root'\nAccount - 'ml':GrpTRES=cpu=2\nParent - 'ml'\nUser - 'ann':DefaultAccount='ml'\n";
    assert_eq!(
        rig.write("dump", dump).jobs("--accounts @dump", "account start"),
        ["ml 0", "ml 100", "default 0"]
    );
}

#[test]
fn a_preempted_job_starts_again_resumes_or_is_lost() {
    let trace = "submit,run,cpus,partition\n0,1000,1,low\n400,100,1,high\n";
    let first = |mode: &str| {
        let config = format!(
            "PreemptType=preempt/partition_prio\nPreemptMode={mode}\nNodeName=n1 CPUs=1\n\
             PartitionName=low Nodes=n1 PriorityTier=1 OverSubscribe=FORCE:1\n\
             PartitionName=high Nodes=n1 PriorityTier=2\n"
        );
        let rig = Rig::new(&config, trace);
        let lost = number(&rig.json("")["lost_to_preemption"]);
        (rig.jobs("", "state end wait preemptions").remove(0), (100.0 * lost).round())
    };
    assert_eq!(first("REQUEUE"), ("COMPLETED 1500 100 1".into(), 27.0));
    assert_eq!(first("SUSPEND,GANG"), ("COMPLETED 1100 100 1".into(), 0.0));
    assert_eq!(first("CANCEL"), ("PREEMPTED 400 0 1".into(), 80.0));
}

#[test]
fn jobs_without_limits_start_alike_whether_or_not_plans_are_made() {
    let jobs: Vec<_> = (0..100).map(|n| [n * 40, 1 + n * 7919 % 400, 1 + n * 31 % 4, -1, 1]).collect();
    // One job with a limit, long after the others, has the scheduler plan.
    let with_plans = [&jobs[..], &[[1_000_000, 1, 1, 60, 1]]].concat();
    let starts = |jobs| Rig::new(FOUR_NODES, swf(jobs)).jobs("", "start node_list");
    assert_eq!(starts(&jobs), starts(&with_plans)[..100]);
}
