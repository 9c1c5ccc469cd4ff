//! Shards, MPS and counted resources.

use std::time::Duration;

use sluice_model::gres::{Gres, GresPolicy, GresRule};
use sluice_model::node::Gpu;
use sluice_sched::{NodeSetup, Obstacle, Policy};

use crate::rig::{Rig, nodes, policy};

fn rule(name: &str) -> GresRule {
    GresRule { name: name.into(), ..GresRule::default() }
}

/// One node of two GPUs, with `gres` beside them.
fn node(gres: &str, gres_rules: Vec<GresRule>) -> Vec<NodeSetup> {
    let (mut node, all) = (nodes(1).remove(0), Gres::parse_list(gres).unwrap());
    node.gpus.truncate(2);
    all.iter().for_each(|gres| Gpu::divide_by_kind(&mut node.gpus, gres));
    vec![NodeSetup { counted: all.into_iter().filter(Gres::is_counted).collect(), gres_rules, ..node }]
}

fn rig(gres: &str) -> Rig {
    Rig::with(node(gres, Vec::new()), policy())
}

fn rig_with(gres: &str, adjust: impl FnOnce(&mut GresPolicy)) -> Rig {
    let mut policy: Policy = policy();
    adjust(&mut policy.gres);
    Rig::with(node(gres, Vec::new()), policy)
}

/// Submits a job, and returns `count@device` for each of its portions, or `waits`.
fn portions(rig: &mut Rig, words: &str) -> String {
    let job = rig.submit(words, 60);
    let Some(start) = rig.running.get(&job) else { return "waits".into() };
    let portions = start.allocation.shares[0].portions.iter();
    portions.map(|portion| format!("{}@{}", portion.count, portion.device)).collect::<Vec<_>>().join(" ")
}

fn held(rig: &Rig, job: u32) -> String {
    rig.running[&job].allocation.shares[0].gres.iter().map(Gres::to_string).collect::<Vec<_>>().join(",")
}

#[test]
fn a_shared_gpu_fills_up_before_another_is_broken_into_and_a_job_has_part_of_only_one() {
    let mut rig = rig("shard:8");
    let got = ["3", "2", "1", "1", "2"].map(|count| portions(&mut rig, &format!("gres=shard:{count}")));
    assert_eq!(got, ["3@0", "2@1", "1@0", "1@1", "waits"]);
    assert_eq!(held(&rig, 1), "shard:h100:3");
    assert!(matches!(rig.obstacle("gres=shard:5"), Some(Obstacle::NeverFits { .. })));
    assert!(matches!(rig.obstacle("gres=shard:a100:1"), Some(Obstacle::NeverFits { .. })));
    for invalid in ["gres=shard:1,gpu:1", "gres=shard:1,mps:1", "gres=fpga:1"] {
        assert!(matches!(rig.obstacle(invalid), Some(Obstacle::Invalid(_))), "{invalid}");
    }
}

#[test]
fn a_gpu_is_either_whole_or_shared_until_its_last_job_ends() {
    let mut rig = rig("shard:8");
    let whole = rig.submit("gres=gpu:1", 60);
    let (short, long) = (rig.submit("gres=shard:1", 10), rig.submit("gres=shard:1", 20));
    assert_eq!(rig.running[&long].allocation.shares[0].visible_gpus(), 1.into());
    let waiting = rig.submit("gres=gpu:1", 60);
    assert_eq!(rig.planned_minute(waiting), Some(20));
    rig.end(short);
    rig.schedule();
    assert_eq!(rig.running_ids(), [whole, long]);
    rig.end(long);
    rig.schedule();
    assert_eq!(rig.running_ids(), [whole, waiting]);
}

#[test]
fn shards_are_backfilled_only_if_they_end_before_the_gpu_is_wanted_whole() {
    let mut rig = rig("shard:8");
    let first = rig.submit("gres=shard:1", 30);
    rig.submit("gres=gpu:2", 60);
    let (too_long, fits) = (rig.submit("gres=shard:1", 31), rig.submit("gres=shard:1", 29));
    rig.pass(Duration::from_secs(1));
    assert_eq!((rig.running_ids(), rig.planned_minute(too_long)), (vec![first, fits], Some(90)));
}

#[test]
fn small_shard_jobs_do_not_starve_a_large_one() {
    let mut rig = rig("shard:8");
    let running = [rig.submit("gres=gpu:1", 600), rig.submit("gres=shard:1", 30)];
    let large = rig.submit("gres=shard:4", 60);
    rig.submit("gres=shard:1", 31);
    assert_eq!((rig.running_ids(), rig.planned_minute(large)), (running.into(), Some(30)));
}

#[test]
fn only_one_gpu_at_a_time_serves_mps() {
    let mut rig = Rig::with(node("mps:200", vec![GresRule { one_sharing: true, ..rule("mps") }]), policy());
    assert_eq!([portions(&mut rig, "gres=mps:50"), portions(&mut rig, "gres=mps:60")], ["50@0", "waits"]);
    assert_eq!(rig.planned_minute(2), Some(60));
}

#[test]
fn the_cluster_may_spread_jobs_over_gpus_or_one_job_over_several() {
    let mut rig = rig_with("shard:8", |policy| policy.least_loaded_sharing = true);
    assert_eq!(
        [2, 1, 1].map(|count| portions(&mut rig, &format!("gres=shard:{count}"))),
        ["2@0", "1@1", "1@1"]
    );
    for (words, expected) in [
        ("gres=shard:6", "4@0 2@1"),
        ("N=1 n=2 per-task=shard:3", "3@0 3@1"),
        ("N=1 n=2 per-task=shard:1", "2@0"),
        ("N=1 n=2 per-task=shard:1 flag=one-task-per-sharing", "1@0 1@1"),
        ("exclusive gres=shard:1", "4@0 4@1"),
    ] {
        assert_eq!(
            portions(&mut rig_with("shard:8", |policy| policy.multiple_sharing = true), words),
            expected
        );
    }
    assert!(matches!(
        rig.obstacle("n=2 per-task=shard:1 flag=one-task-per-sharing"),
        Some(Obstacle::Invalid(_))
    ));
}

#[test]
fn a_count_is_planned_like_memory() {
    let mut rig = rig("scratch:4G");
    let first = rig.submit("gres=scratch:3G", 30);
    let large = rig.submit("gres=scratch:4G", 60);
    let (too_long, fits) = (rig.submit("gres=scratch:1", 31), rig.submit("gres=scratch:1G,gpu:1", 29));
    assert_eq!(rig.running_ids(), [first, fits]);
    rig.pass(Duration::from_secs(1));
    assert_eq!([large, too_long].map(|job| rig.planned_minute(job)), [Some(30), Some(90)]);
}

#[test]
fn a_count_for_each_task_limits_the_tasks_on_a_node() {
    let scratch = |node| NodeSetup { counted: Gres::parse_list("scratch:5").unwrap(), ..node };
    let mut rig = Rig::with(nodes(2).into_iter().map(scratch).collect(), policy());
    let job = rig.submit("n=3 per-task=scratch:2", 60);
    assert_eq!((rig.layout(job), held(&rig, job)), ("n1:2t/2c/0g n2:1t/1c/0g".into(), "scratch:4".into()));
}

#[test]
fn types_and_devices_are_told_apart() {
    let devices = vec![GresRule { has_devices: true, ..rule("nic") }];
    let mut rig = Rig::with(node("nic:eth:1,nic:ib:2,scratch:hdd:2,scratch:ssd:4", devices), policy());
    let got =
        ["nic:ib:1,scratch:3", "nic:2", "nic:1"].map(|gres| portions(&mut rig, &format!("gres={gres}")));
    assert_eq!(
        (got, held(&rig, 1)),
        (["1@1", "1@0 1@2", "waits"].map(String::from), "nic:ib:1,scratch:ssd:3".into())
    );
}

#[test]
fn what_is_not_consumed_is_never_waited_for() {
    let mut rig = Rig::with(node("nic:1", vec![GresRule { no_consume: true, ..rule("nic") }]), policy());
    let jobs = [rig.submit("gres=nic", 60), rig.submit("gres=nic", 60)];
    assert_eq!((rig.running_ids(), held(&rig, 2)), (jobs.into(), "nic:0".into()));
    assert!(rig.obstacle("gres=nic:2").is_some());
}

#[test]
fn a_whole_node_comes_with_everything_but_shards_and_what_is_explicit() {
    for (explicit, words, expected) in [
        ("nic", "exclusive", "gpu:h100:2,scratch:9"),
        ("nic", "exclusive gres=nic:1,scratch:1", "gpu:h100:2,scratch:9,nic:1"),
        ("gpu", "exclusive", "scratch:9,nic:2"),
        ("gpu", "exclusive gres=gpu:1", "gpu:h100:1,scratch:9,nic:2"),
    ] {
        let rules = vec![GresRule { explicit: true, ..rule(explicit) }];
        let mut rig = Rig::with(node("shard:8,scratch:9,nic:2", rules), policy());
        let job = rig.submit(words, 60);
        assert_eq!(held(&rig, job), expected);
    }
}

#[test]
fn components_on_one_node_do_not_take_the_same_resources() {
    let mut rig = rig("shard:8");
    rig.submit_together(&["gres=gpu:1", "gres=shard:3", "gres=shard:1"], 60);
    let share = |job: u32| &rig.running[&job].allocation.shares[0];
    assert_eq!([1, 2, 3].map(|job| share(job).visible_gpus().to_string()), ["0", "1", "1"]);
    assert_eq!([1, 2, 3].map(|job| share(job).cores.to_string()), ["0", "1", "2"]);
}
