use std::time::Duration;

use sluice_model::ids::JobId;
use sluice_sched::Policy;

use crate::rig::{Rig, nodes, policy};

/// n1 is idle, n2 has 6 GPUs free and n3 has 3.
fn partly_used(packs: bool) -> Rig {
    let mut rig = Rig::with(nodes(3), Policy { packs, ..policy() });
    rig.submit("w=n2 gres=gpu:2", 60);
    rig.submit("w=n3 gres=gpu:5", 60);
    rig
}

fn lands(mut rig: Rig, words: &str) -> String {
    let job = rig.submit(words, 10);
    rig.layout(job)
}

#[test]
fn a_job_takes_the_fullest_node_that_holds_it() {
    assert_eq!(lands(partly_used(true), "gres=gpu:2"), "n3:1t/1c/2g");
    assert_eq!(lands(partly_used(true), "gres=gpu:4"), "n2:1t/1c/4g");
    assert_eq!(lands(partly_used(true), "gpus=4"), "n2:1t/1c/4g");
    assert_eq!(lands(partly_used(true), "gres=gpu:7"), "n1:1t/1c/7g");
    assert_eq!(lands(partly_used(true), "gpus=11"), "n1:1t/1c/8g n3:1t/1c/3g");
    assert_eq!(lands(partly_used(false), "gres=gpu:2"), "n1:1t/1c/2g");
}

#[test]
fn a_lower_weight_comes_before_a_better_fit() {
    let mut setups = nodes(2);
    setups[1].weight = 5;
    let mut rig = Rig::with(setups, policy());
    rig.submit("w=n2 gres=gpu:6", 60);
    assert_eq!(lands(rig, "gres=gpu:2"), "n1:1t/1c/2g");
}

#[test]
fn a_job_without_gpus_leaves_cores_for_the_free_ones() {
    assert_eq!(lands(partly_used(true), "c=4"), "n3:1t/4c/0g");
    let mut rig = partly_used(true);
    rig.submit("w=n3 c=10", 60);
    assert_eq!(lands(rig, "c=4"), "n2:1t/4c/0g");

    let mut setups = nodes(2);
    setups[1].gpus.clear();
    assert_eq!(lands(Rig::with(setups, policy()), "c=4"), "n2:1t/4c/0g");
}

#[test]
fn a_planned_job_is_packed_too() {
    let mut rig = Rig::new(2);
    rig.submit("w=n2 gres=gpu:4", 60);
    let first = rig.submit("w=n1 gres=gpu:8", 10);
    let second = rig.submit("w=n2 gres=gpu:4", 10);
    let small = rig.submit("gres=gpu:2", 10);
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.scheduler.outlook().planned(JobId(small)).unwrap().nodes, "n2");
    rig.end(first);
    rig.end(second);
    rig.pass(Duration::from_secs(599));
    assert_eq!(rig.layout(small), "n2:1t/1c/2g");
}
