//! sreport on a running cluster. Slurm shows nothing until an hour has passed, so these are no conformance cases.

use sluice_tests::{Cluster, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![usage_sums_up_the_tree_and_agrees_with_sacct, a_drained_node_is_down_time]
}

const NOW: &str = "start=now-2hours end=now+1hour";

fn usage_sums_up_the_tree_and_agrees_with_sacct() {
    let cluster = Cluster::start();
    cluster.run("sacctmgr -i add account lab; sacctmgr -i add account vision,speech parent=lab");
    cluster.run("sacctmgr -i add user $(id -un) account=vision,speech");
    let jobs = ["-A vision -c 4 --gres=gpu:2 --wckey=alpha", "-A speech --gres=gpu:1"]
        .map(|options| cluster.submit(&format!("{options} --wrap 'sleep 1'")));
    jobs.iter().for_each(|job| cluster.await_output(&format!("sacct -nXP -o state -j {job}"), "COMPLETED"));
    let [first, second] = jobs
        .map(|job| cluster.run(&format!("sacct -nXP -o elapsedraw -j {job}")).trim().parse::<u32>().unwrap());
    let report =
        |words: &str| cluster.run(&format!("sreport -nP -t seconds -T gres/gpu {words} {NOW} | xargs"));
    let (vision, lab) = (2 * first, 2 * first + second);
    for (words, expected) in [
        (
            "cluster AccountUtilizationByQOS format=account,used",
            format!("root|{lab} lab|{lab} speech|{second} vision|{vision}"),
        ),
        (
            "cluster AccountUtilizationByUser accounts=vision format=account,used",
            format!("vision|{vision} vision|{vision}"),
        ),
        ("cluster UserUtilizationByWckey wckeys=alpha format=wckey,used", format!("alpha|{vision}")),
        ("cluster Utilization format=allocated", lab.to_string()),
        ("user top group format=account,used", format!("speech, vision|{lab}")),
        ("job SizesByAccount grouping=2 format=account", format!("root|{second}|{vision}|{lab}|100.00%")),
    ] {
        assert_eq!(report(words).trim(), expected, "{words}");
    }
    assert_eq!(cluster.run("sreport -n user top start=2020-01-01 end=2020-02-01"), "");
    cluster.refused("sreport -T gres/none user top", "No valid TRES");
    cluster.refused("sreport user top format=colour", "Unknown field 'colour'");
}

fn a_drained_node_is_down_time() {
    let cluster = Cluster::start();
    let is_down =
        format!("sreport -nP -t seconds cluster utilization format=down {NOW} | sed 's/^[1-9].*/some/'");
    cluster.await_output(&is_down, "0");
    cluster.run("scontrol update nodename=$(sinfo -hN -o %N | head -1) state=drain reason=test");
    cluster.await_output(&is_down, "some");
}
