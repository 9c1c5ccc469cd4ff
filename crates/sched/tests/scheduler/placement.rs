use sluice_model::ids::Uid;
use sluice_model::index_set::IndexSet;
use sluice_model::resources::{Memory, MemoryUnit, Resources};
use sluice_sched::{Availability, Obstacle, Policy};

use crate::rig::{Rig, ask, nodes, policy};

fn layout_on(mut rig: Rig, words: &str) -> String {
    let job = rig.submit(words, 60);
    rig.layout(job)
}

#[test]
fn tasks_and_gpus_are_laid_out_as_slurm_does() {
    for (words, layout) in [
        ("n=20", "n1:16t/16c/0g n2:4t/4c/0g"),
        ("N=3 n=8", "n1:6t/6c/0g n2:1t/1c/0g n3:1t/1c/0g"),
        ("N=2-4 n=3", "n1:1t/1c/0g n2:1t/1c/0g n3:1t/1c/0g"),
        ("n=20 exclusive", "n1:10t/16c/8g n2:10t/16c/8g"),
        ("c=4 exclusive", "n1:4t/16c/8g"),
        ("N=2 n=40 overcommit", "n1:20t/1c/0g n2:20t/1c/0g"),
        ("n=2 spread", "n1:1t/1c/0g n2:1t/1c/0g"),
        ("n=4 mem-per-cpu=30000", "n1:2t/2c/0g n2:2t/2c/0g"),
        ("gpus=12 n=4", "n1:3t/3c/8g n2:1t/1c/4g"),
        ("N=2 gpus=5", "n1:1t/1c/4g n2:1t/1c/1g"),
        ("gpus=4 gres=gpu:2", "n1:1t/1c/2g n2:1t/1c/2g"),
        ("n=4 gpus-per-task=4", "n1:2t/2c/8g n2:2t/2c/8g"),
        ("n=4 per-gpu=2", "n1:4t/4c/2g"),
        ("w=n3 n=20", "n1:16t/16c/0g n3:4t/4c/0g"),
        ("N=1 w=n[3-4]", "n3:1t/1c/0g"),
        ("N=2 contiguous x=n2", "n3:1t/1c/0g n4:1t/1c/0g"),
    ] {
        assert_eq!(layout_on(Rig::new(4), words), layout, "{words}");
    }
}

#[test]
fn gpus_stay_on_one_node_if_one_has_room() {
    let mut rig = Rig::new(2);
    rig.submit("gres=gpu:6", 60);
    assert_eq!(layout_on(rig, "gpus=4"), "n2:1t/1c/4g");
}

#[test]
fn threads_come_as_whole_cores() {
    let mut threaded = nodes(1);
    threaded[0].hardware.threads_per_core = 2;
    assert_eq!(layout_on(Rig::with(threaded.clone(), policy()), "n=3"), "n1:3t/4c/0g");
    assert_eq!(layout_on(Rig::with(threaded, policy()), "n=3 threads=1"), "n1:3t/6c/0g");
}

#[test]
fn cores_are_taken_near_the_gpus() {
    let mut two_sockets = nodes(1);
    for (index, gpu) in two_sockets[0].gpus.iter_mut().enumerate() {
        gpu.cores = if index < 4 { "0-7" } else { "8-15" }.parse().unwrap();
    }
    let mut rig = Rig::with(two_sockets, policy());
    rig.submit("gres=gpu:1", 60);
    let job = rig.submit("gres=gpu:4 c=2", 60);
    let share = &rig.running[&job].allocation.shares[0];
    assert_eq!((share.gpus.to_string(), share.cores.to_string()), ("4-7".into(), "8-9".into()));
}

#[test]
fn types_are_matched_and_an_untyped_request_takes_any() {
    let mut mixed = nodes(1);
    mixed[0].gpus[6..].iter_mut().for_each(|gpu| gpu.kind = Some("l40s".into()));
    let mut rig = Rig::with(mixed, policy());
    let typed = rig.submit("gres=gpu:l40s:1", 60);
    let any = rig.submit("gres=gpu:7", 60);
    let gpus = |job: u32| rig.running[&job].allocation.shares[0].gpus.clone();
    assert_eq!((gpus(typed), gpus(any)), (6.into(), IndexSet::below(8).difference(&6.into())));
}

#[test]
fn features_are_preferred_counted_and_matched() {
    let mut featured = nodes(4);
    for (node, features) in featured.iter_mut().zip(["r1", "r2 big", "r2", "r1 fast"]) {
        node.features = features.split(' ').map(String::from).collect();
    }
    let on = |words: &str| {
        let mut rig = Rig::with(featured.clone(), policy());
        let job = rig.submit(words, 60);
        rig.running[&job].allocation.node_list()
    };
    assert_eq!(on("N=2 C=[r1|r2]"), "n[1,4]");
    assert_eq!(on("N=2 C=[big*1&fast*1]"), "n[2,4]");
    assert_eq!(on("prefer=fast"), "n4");
    assert_eq!(on("N=2 prefer=fast"), "n[1-2]");
}

#[test]
fn memory_past_the_limit_per_cpu_costs_more_cpus() {
    let policy = Policy { max_memory: Some(Memory { megabytes: 4000, per: MemoryUnit::Cpu }), ..policy() };
    assert_eq!(layout_on(Rig::with(nodes(1), policy), "n=1 mem=10000"), "n1:1t/3c/0g");
}

#[test]
fn a_node_kept_for_a_user_takes_only_their_jobs() {
    let mut rig = Rig::new(1);
    rig.submit("exclusive-user", 60);
    rig.submit_with(ask(""), |job| job.user = Uid(2));
    rig.submit("", 10);
    assert_eq!(rig.running_ids(), [1, 3]);
    assert_eq!(rig.planned_minute(2), Some(60));
}

#[test]
fn obstacles_carry_their_numbers() {
    let mut rig = Rig::new(4);
    let text = rig.obstacle("gres=gpu:9 x=n1").unwrap().to_string();
    assert_eq!(
        text,
        "no choice of the 4 nodes holds the job (1 excluded, 3 with too few GPUs of the type asked for)"
    );
    assert_eq!(
        rig.obstacle("n=1 gpus=10").unwrap().to_string(),
        "no choice of the 4 nodes holds the job: it asks for 10 GPUs, and the 1 that it can use would give it at \
         most 8; a job has no more nodes than tasks"
    );
    assert_eq!(rig.obstacle("N=5"), Some(Obstacle::NodeLimit { asked: 5, min: 0, max: 4 }));
    assert_eq!(rig.obstacle("n=65"), Some(Obstacle::TooManyCpus { asked: 65, in_partition: 64 }));
    rig.set(3, Availability::Closed);
    assert_eq!(rig.obstacle("N=4"), Some(Obstacle::TooFewOpen { closed: 1 }));
    assert_eq!(rig.obstacle("w=n4"), Some(Obstacle::RequiredNodesClosed { nodes: "n4".into() }));
}

#[test]
fn absurd_counts_are_obstacles_and_not_overflows() {
    let mut rig = Rig::new(2);
    for words in [
        "N=4294967295 per-node=4294967295 c=4294967295",
        "n=4294967295 gpus-per-task=4294967295",
        "gpus=4294967295 per-gpu=4294967295",
    ] {
        assert!(rig.obstacle(words).is_some(), "{words}");
    }
}

#[test]
fn an_arbitrary_distribution_gets_each_nodes_own_tasks() {
    let mut rig = Rig::new(3);
    let arbitrary = || Resources { required_tasks: vec![1, 9], ..ask("n=10 w=n[1-2]") };
    let (first, _) = (rig.submit_with(arbitrary(), |_| {}), rig.submit_with(arbitrary(), |_| {}));
    assert_eq!((rig.running_ids(), rig.layout(first)), (vec![first], "n1:1t/1c/0g n2:9t/9c/0g".into()));
}
