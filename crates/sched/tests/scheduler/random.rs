//! Seeded random clusters and workloads, checked after every event.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use sluice_model::gres::{Gres, Portion};
use sluice_model::ids::JobId;
use sluice_model::time::Timestamp;
use sluice_sched::NodeSetup;

use crate::rig::{Rig, local_nodes, nodes, policy};

fn random_request(rng: &mut Rng, node_count: usize) -> String {
    let (nodes, gpus, cpus) = (rng.usize(1..=node_count), rng.u32(1..=8), rng.u32(1..=8));
    match rng.u32(0..7) {
        0 => format!("N={nodes} gres=gpu:{gpus} c={cpus}"),
        1 => format!("gpus={}", gpus * nodes as u32),
        2 => format!("n={} c=2", cpus * nodes as u32),
        3 => format!("N={nodes} exclusive"),
        4 => format!("mem={} gres=gpu:{gpus}", rng.u32(1..=64_000)),
        5 => format!("w=n{nodes} c={cpus}"),
        _ => format!("gres=gpu:l40s:1 c={cpus}"),
    }
}

const SHARDS: u32 = 4;
const SCRATCH: u64 = 10;

/// As often as not, one for which it matters which cores and GPUs it gets.
fn particular_request(rng: &mut Rng, node_count: usize) -> String {
    let (nodes, few, cpus) = (rng.usize(1..=node_count), rng.u32(1..=4), rng.u32(1..=8));
    match rng.u32(0..12) {
        0..3 => format!("N={nodes} gres=shard:{few}"),
        3 => format!("gres=scratch:{},gpu:{few}", rng.u64(1..=SCRATCH)),
        4 => format!("gres=gpu:{few} c={cpus} flag=enforce-binding"),
        5 => format!("N=1 n=2 c={cpus} sockets=2 gpus-per-socket={few}"),
        6 => format!("N=1 n={few} per-socket=2"),
        _ => random_request(rng, node_count).replace("l40s", "h100"),
    }
}

fn assert_nothing_is_given_twice(rig: &Rig, seed: u64) {
    let (mut taken, mut memory) = (BTreeSet::new(), BTreeMap::new());
    let (mut shards, mut scratch) = (BTreeMap::new(), BTreeMap::new());
    for share in rig.running.values().flat_map(|start| &start.allocation.shares) {
        let mut parts =
            share.cores.iter().map(|core| ("core", core)).chain(share.gpus.iter().map(|gpu| ("gpu", gpu)));
        assert!(parts.all(|part| taken.insert((&share.node, part))), "seed {seed}: {share:?}");
        for Portion { device, count, .. } in &share.portions {
            *shards.entry((&share.node, ("gpu", *device))).or_insert(0) += count;
        }
        *scratch.entry(&share.node).or_insert(0) += share.tres().get("gres/scratch");
        let used = memory.entry(&share.node).or_insert(0);
        *used += share.memory_mb;
        assert!(*used <= 64_000 && share.cores.len() == share.cpus, "seed {seed}: {share:?}");
    }
    assert!(shards.iter().all(|(gpu, used)| *used <= SHARDS.into() && !taken.contains(gpu)), "seed {seed}");
    assert!(scratch.values().all(|used| *used <= SCRATCH), "seed {seed}");
}

/// Jobs run to their limits, so each must start no later than the start that was planned for it when
/// it became the first in the queue, however many are submitted behind it.
fn run(seed: u64, cluster: fn(usize) -> Vec<NodeSetup>, request: fn(&mut Rng, usize) -> String) {
    let mut rng = Rng::with_seed(seed);
    let cluster = cluster(rng.usize(1..=6));
    let node_count = cluster.len();
    let mut rig = Rig::with(cluster, policy());
    let (mut waiting, mut promised) = (BTreeSet::new(), BTreeMap::<u32, Timestamp>::new());
    let mut unsubmitted = 60;
    while unsubmitted > 0 || !rig.running.is_empty() {
        let ends = |rig: &Rig| {
            rig.running.iter().map(|(job, start)| (start.limit.end(start.at), *job)).collect::<BTreeSet<_>>()
        };
        let next_end = ends(&rig).first().map_or(Timestamp::NEVER, |end| end.0);
        let next_submit = rig.now + Duration::from_secs(60 * rng.u64(1..10));
        if unsubmitted > 0 && next_submit < next_end {
            rig.now = next_submit;
            unsubmitted -= 1;
            waiting.insert(rig.submit(&request(&mut rng, node_count), rng.u32(1..=120)));
        } else {
            rig.now = next_end;
            ends(&rig).into_iter().take_while(|end| end.0 == next_end).for_each(|(_, job)| rig.end(job));
            rig.schedule();
        }
        assert_nothing_is_given_twice(&rig, seed);
        waiting.retain(|job| !rig.running.contains_key(job));
        if let Some(&first) = waiting.first() {
            let planned = rig.scheduler.outlook().planned(JobId(first)).map(|planned| planned.start);
            let promise = *promised.entry(first).or_insert(planned.unwrap());
            assert!(rig.now < promise && planned <= Some(promise), "seed {seed}: job {first} was delayed");
        }
    }
    assert!(waiting.is_empty(), "seed {seed}: {waiting:?} never ran");
}

#[test]
fn no_resource_is_given_twice_no_planned_start_slips_and_every_job_runs() {
    let mixed = |count| {
        let mut cluster = nodes(count);
        cluster[0].gpus[5..].iter_mut().for_each(|gpu| gpu.kind = Some("l40s".into()));
        cluster
    };
    (0..200).for_each(|seed| run(seed, mixed, random_request));
}

#[test]
fn the_same_holds_with_shards_counted_resources_and_rules_for_sockets() {
    let divisible = |count| {
        let mut cluster = local_nodes(count);
        for node in &mut cluster {
            node.gpus.iter_mut().for_each(|gpu| gpu.shards = SHARDS);
            node.counted = vec![Gres { name: "scratch".into(), kind: None, count: SCRATCH }];
        }
        cluster
    };
    (0..50).for_each(|seed| run(seed, divisible, particular_request));
}

/// A job submitted behind the queue, whether it starts or not, moves no planned start at any depth.
#[test]
fn a_later_job_delays_no_planned_job() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let node_count = rng.usize(1..=6);
        let mut rig = Rig::new(node_count);
        let mut promised = BTreeMap::new();
        for _ in 0..25 {
            let request = random_request(&mut rng, node_count).replace("l40s", "h100");
            let newest = rig.submit(&request, rng.u32(5..=120));
            // Makes the whole plan again from nothing.
            rig.now = rig.now + Duration::from_secs(1);
            rig.set(0, sluice_sched::Availability::Away);
            rig.now = rig.now + Duration::from_secs(1);
            rig.set(0, sluice_sched::Availability::Open);
            let outlook = rig.scheduler.outlook();
            for (job, start) in (1..=newest).filter_map(|job| Some((job, outlook.planned(JobId(job))?.start)))
            {
                assert!(
                    start <= *promised.entry(job).or_insert(start),
                    "seed {seed}: job {newest} delayed {job}"
                );
            }
        }
    }
}
