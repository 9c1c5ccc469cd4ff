//! Sockets, NUMA domains and links.

use sluice_sched::{NodeSetup, Obstacle};

use crate::rig::{Rig, local_nodes, nodes, policy};

const BOUND: &str = "flag=enforce-binding";

fn rig() -> Rig {
    Rig::with(local_nodes(1), policy())
}

/// Submits a job, and returns `cores/GPUs` on each of its nodes, or `waits`.
fn placed(rig: &mut Rig, words: &str) -> String {
    let job = rig.submit(words, 60);
    let Some(start) = rig.running.get(&job) else { return "waits".into() };
    let shares = start.allocation.shares.iter();
    shares.map(|share| format!("{}/{}", share.cores, share.gpus)).collect::<Vec<_>>().join(" ")
}

/// Four GPUs, of which the first and third are linked, and the second and fourth.
fn linked_in_pairs(count: usize) -> Vec<NodeSetup> {
    let mut nodes = nodes(count);
    for node in &mut nodes {
        node.gpus.truncate(4);
        for (own, gpu) in node.gpus.iter_mut().enumerate() {
            gpu.links = (0..4).map(|other| if other == (own + 2) % 4 { 4 } else { 0 }).collect();
        }
    }
    nodes
}

#[test]
fn on_an_empty_node_cores_and_gpus_lie_together() {
    for (words, expected) in [
        ("n=8 gpus-per-task=1".into(), "0-3,8-11/0-7"),
        ("gres=gpu:1 c=9".into(), "0-8/0"),
        (format!("gres=gpu:8 {BOUND}"), "0,8/0-7"),
        (format!("n=6 c=2 gpus-per-task=1 {BOUND}"), "0-5,8-13/0-2,4-6"),
        (format!("N=1 n=4 c=3 gpus-per-task=1 {BOUND}"), "0-5,8-13/0-1,4-5"),
        (format!("exclusive c=16 gres=gpu:1 {BOUND}"), "0-15/0-7"),
        ("N=1 n=2 sockets=2 gpus-per-socket=3".into(), "0,8/0-2,4-6"),
        ("sockets=1 gpus-per-socket=2".into(), "0/0-1"),
        ("N=1 n=12 sockets=1 gpus-per-socket=2".into(), "0-5,8-13/0-1,4-5"),
        ("n=4 sockets=2 gpus-per-socket=2 gpus-per-task=1".into(), "0-1,8-9/0-1,4-5"),
        ("N=1 n=4 c=2 per-socket=2".into(), "0-3,8-11/"),
        ("N=1 n=2 per-socket=1 gpus-per-task=2".into(), "0,8/0-1,4-5"),
    ] {
        assert_eq!(placed(&mut rig(), &words), expected, "{words}");
    }
}

#[test]
fn what_no_socket_can_hold_is_refused() {
    let never = [
        format!("gres=gpu:1 c=9 {BOUND}"),
        format!("gres=gpu:2 c=9 {BOUND}"),
        "sockets=1 gpus-per-socket=5".into(),
        "N=1 n=3 per-socket=1".into(),
    ];
    for words in never {
        assert!(matches!(rig().obstacle(&words), Some(Obstacle::NeverFits { .. })), "{words}");
    }
    for words in
        ["gpus-per-socket=1", "sockets=2 gpus-per-socket=2 gres=gpu:6", "n=2 gpus-per-task=2 gres=gpu:3"]
    {
        assert!(matches!(rig().obstacle(words), Some(Obstacle::Invalid(_))), "{words}");
    }
}

#[test]
fn counts_for_each_socket_or_task_decide_the_nodes() {
    for (words, expected) in [
        ("n=4 per-socket=1", "0,8/ 0,8/"),
        ("gpus=8 sockets=2 gpus-per-socket=2", "0/0-1,4-5 0/0-1,4-5"),
        ("n=2 gpus-per-task=2 gres=gpu:2", "0/0-1 0/0-1"),
    ] {
        assert_eq!(placed(&mut Rig::with(local_nodes(2), policy()), words), expected, "{words}");
    }
}

#[test]
fn a_job_prefers_the_gpus_whose_cores_are_free() {
    let mut rig = rig();
    assert_eq!([placed(&mut rig, "gres=gpu:1 c=7"), placed(&mut rig, "gres=gpu:1 c=2")], ["0-6/0", "8-9/4"]);
}

#[test]
fn a_bound_job_waits_for_one_socket_and_backfill_keeps_off_it() {
    let mut rig = rig();
    let running = [rig.submit("gres=gpu:3 c=4", 30), rig.submit("gres=gpu:3 c=4", 600)];
    let bound = rig.submit(&format!("gres=gpu:2 c=8 {BOUND}"), 60);
    assert_eq!((rig.running_ids(), rig.planned_minute(bound)), (running.into(), Some(30)));
    assert_eq!(placed(&mut rig, "c=2"), "12-13/");
    assert_eq!(placed(&mut rig, "c=3"), "waits");
    rig.end(running[0]);
    rig.schedule();
    assert_eq!(rig.running[&bound].allocation.shares[0].cores.to_string(), "0-7");
}

#[test]
fn binding_may_be_the_default() {
    let mut policy = policy();
    policy.gres.enforce_binding = true;
    let mut rig = Rig::with(local_nodes(1), policy);
    assert!(rig.obstacle("gres=gpu:1 c=9").is_some());
    assert_eq!(placed(&mut rig, "gres=gpu:1 c=9 flag=disable-binding"), "0-8/0");
}

#[test]
fn linked_gpus_go_together_and_a_single_gpu_spares_a_pair() {
    let mut rig = Rig::with(linked_in_pairs(1), policy());
    assert_eq!(["gpus=1", "gpus=1", "gpus=2"].map(|words| placed(&mut rig, words)), ["0/0", "1/2", "2/1,3"]);
}

#[test]
fn topology_fit_prefers_a_node_with_a_linked_pair_but_never_waits_for_one() {
    let mut rig = Rig::with(linked_in_pairs(2), policy());
    let singles = [(); 4].map(|()| rig.submit("w=n1 gpus=1", 60));
    [singles[0], singles[2]].into_iter().for_each(|job| rig.end(job));
    let nodes = [(); 3].map(|()| {
        let job = rig.submit("gres=gpu:2 flag=topology_fit", 60);
        rig.running[&job].allocation.node_list()
    });
    assert_eq!(nodes, ["n2", "n2", "n1"]);
}
