//! `sluice why`, as a user runs it.

use sluice_tests::{Cluster, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![each_command_that_it_offers_starts_the_job]
}

fn each_command_that_it_offers_starts_the_job() {
    let cluster = Cluster::setup().conf("PartitionName=spare Nodes=n2 PriorityTier=2").start();
    let sleeper = |options: &str| cluster.submit(&format!("{options} --wrap 'sleep 1000'"));
    cluster.await_state(sleeper("-w n1 --exclusive -t 190"), "RUNNING");
    cluster.await_state(sleeper("-w n2 --gres=gpu:2 --mem=8G -t 190"), "RUNNING");
    sleeper("-N2 --exclusive -t 60");
    let offers = [
        ("-t 600", "with --time=3:00:00"),
        ("-t 600", "with --partition=spare"),
        ("-t 60 --gres=gpu:8", "with --gres=gpu:6"),
        ("-t 60 -N1 --gpus=8", "with --gpus=6"),
        ("-t 60 -n1 --gpus-per-task=7", "with --tres-per-task=gres/gpu:6"),
        ("-t 60 -N2 -n4", "with --nodes=1 --ntasks=2"),
        ("-t 60 -c16", "with --cpus-per-task=15"),
        ("-t 60 --mem=60G", "with --mem=54G"),
        ("-t 60 -w n1", "without --nodelist"),
        ("-t 60 --exclusive", "without --exclusive"),
        ("-t 60 --begin=now+1hour", "without --begin"),
        ("-t 60 -d afterok:1", "without --dependency"),
        ("-t 60 --hold", "once released"),
    ];
    for (options, change) in offers {
        let job = sleeper(options);
        let why: serde_json::Value =
            serde_json::from_str(&cluster.run(&format!("sluice why --json {job}"))).unwrap();
        let remedy = why["remedies"].as_array().unwrap().iter().find(|remedy| remedy["change"] == change);
        let command = remedy.unwrap_or_else(|| panic!("{options}: no \"{change}\" in {why}"))["command"]
            .as_str()
            .unwrap();
        let text = cluster.run(&format!("sluice why {job}"));
        assert!(text.contains(&format!("{} it would start now: {command}", &change[1..])), "{text}");
        cluster.run(command);
        cluster.await_state(job, "RUNNING");
        cluster.run(&format!("scancel {job}"));
        cluster.await_output(&format!("squeue -h -j {job}"), "");
    }
    assert!(cluster.run("sluice why 1").contains("is not waiting"));
    assert!(cluster.run("sluice why").starts_with("Job 3 (wrap) is waiting: Resources."));
    cluster.refused("sluice why 999", "job 999: Invalid job id");
}
