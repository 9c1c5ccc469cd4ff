//! Seeded workloads of three tiers, judged by a checker that knows only counts.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use sluice_model::ids::JobId;
use sluice_model::resources::{Memory, MemoryUnit};

use super::preemption::ask;
use super::rig::Rig;
use crate::state::Job;

const NODES: [&str; 3] = ["n1", "n2", "n3"];
/// Cores, GPUs and megabytes.
const OF_A_NODE: [u64; 3] = [8, 4, 4000];
const SETTINGS: &str = "NodeName=n[1-3] CPUs=8 RealMemory=4000 Gres=gpu:4
    PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nPartitionName=t3 Nodes=ALL PriorityTier=3
    PartitionName=t2 Nodes=ALL PriorityTier=2 GraceTime=5\nPartitionName=t1 Nodes=ALL GraceTime=9
    PartitionName=safe Nodes=ALL PreemptMode=OFF";

/// So much on each of so many nodes.
#[derive(Clone, Copy)]
struct Request {
    nodes: usize,
    each: [u64; 3],
}

fn submit(rig: &mut Rig, rng: &mut Rng, partition: &str) -> (JobId, Request) {
    let nodes = if rng.u8(..4) == 0 { rng.usize(2..=3) } else { 1 };
    let most = if partition == "t3" { OF_A_NODE } else { [3, 2, 1500] };
    let each = [rng.u64(1..=most[0]), rng.u64(0..=most[1]), rng.u64(100..=most[2])];
    let id = rig.submit(|job| {
        ask(job, partition, each[1], "");
        let resources = Arc::make_mut(&mut job.spec.resources);
        (resources.min_nodes, resources.max_nodes) = (Some(nodes as u32), Some(nodes as u32));
        resources.cpus_per_task = Some(each[0] as u32);
        resources.memory = Some(Memory { megabytes: each[2], per: MemoryUnit::Node });
    });
    (JobId(id), Request { nodes, each })
}

fn active(rig: &Rig) -> Vec<Arc<Job>> {
    rig.machine.state().jobs.values().filter(|job| job.is_active()).cloned().collect()
}

fn fits(request: Request, staying: &[&Arc<Job>]) -> bool {
    let has_room = |node: &&&str| {
        let shares = staying.iter().flat_map(|job| job.shares()).filter(|(_, share)| share.node == **node);
        let [cores, gpus, memory] = shares.fold(request.each, |[cores, gpus, memory], (_, share)| {
            [cores + u64::from(share.cpus), gpus + u64::from(share.gpus.len()), memory + share.memory_mb]
        });
        cores <= OF_A_NODE[0] && gpus <= OF_A_NODE[1] && memory <= OF_A_NODE[2]
    };
    NODES.iter().filter(has_room).count() >= request.nodes
}

/// The count of victims, and the GPU-milliseconds that they lose.
fn cost(rig: &Rig, victims: &[&Arc<Job>]) -> (usize, u128) {
    let runs = victims.iter().filter_map(|job| job.run.as_deref());
    let lost =
        runs.map(|run| rig.now.since(run.start).as_millis() * u128::from(run.allocated.get("gres/gpu")));
    (victims.len(), lost.sum())
}

/// Tries every set of the jobs that may be preempted.
fn least_cost(rig: &Rig, request: Request, jobs: &[Arc<Job>]) -> Option<(usize, u128)> {
    let (safe, weak): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.partitions() == ["safe"]);
    let of_set = |set: u32| {
        let pick =
            |bit| weak.iter().zip(0..).filter(move |(_, at)| set >> at & 1 == bit).map(|(job, _)| *job);
        let staying: Vec<_> = pick(0).chain(safe.iter().copied()).collect();
        fits(request, &staying).then(|| cost(rig, &pick(1).collect::<Vec<_>>()))
    };
    (0..1 << weak.len()).filter_map(of_set).min()
}

fn check_nothing_is_given_twice(rig: &Rig) {
    let jobs = active(rig);
    assert!(fits(Request { nodes: NODES.len(), each: [0; 3] }, &jobs.iter().collect::<Vec<_>>()));
    let mut seen = BTreeSet::new();
    for (_, share) in jobs.iter().flat_map(|job| job.shares()) {
        let things =
            share.cores.iter().map(|core| ("core", core)).chain(share.gpus.iter().map(|gpu| ("GPU", gpu)));
        things.for_each(|thing| assert!(seen.insert((&share.node, thing)), "{thing:?} is given twice"));
    }
}

#[test]
fn the_victims_are_the_cheapest_that_are_enough() {
    let mut preemptions = 0;
    for seed in 0..100 {
        let (mut rig, mut rng) = (Rig::new(SETTINGS), Rng::with_seed(seed));
        for _ in 0..10 {
            let partition = if rng.u8(..8) == 0 { "safe" } else { "t1" };
            submit(&mut rig, &mut rng, partition);
            rig.pass(rng.u64(1..3));
        }
        let before = active(&rig);
        let (id, request) = submit(&mut rig, &mut rng, "t3");
        let after = active(&rig);
        let victims: Vec<_> =
            after.iter().filter(|job| job.running().is_some_and(|run| run.eviction.is_some())).collect();
        let least = least_cost(&rig, request, &before);
        assert_eq!(cost(&rig, &victims), least.unwrap_or_default(), "seed {seed}");
        assert!(victims.iter().all(|job| job.partitions() != ["safe"]), "seed {seed}");
        for victim in &victims {
            rig.finish(&victim.id.to_string(), 0);
            check_nothing_is_given_twice(&rig);
        }
        assert_eq!(rig.machine.state().jobs[&id].running().is_some(), least.is_some(), "seed {seed}");
        preemptions += usize::from(!victims.is_empty());
    }
    assert!(preemptions > 40, "only {preemptions} cases preempted");
}

#[test]
fn in_a_storm_only_lower_tiers_go_and_every_preemptor_starts() {
    for seed in 0..12 {
        let (mut rig, mut rng) = (Rig::new(SETTINGS), Rng::with_seed(seed));
        let mut preemptors = BTreeSet::new();
        for round in 0..120 {
            let jobs = active(&rig);
            match rng.u8(..10) {
                0..5 if round < 90 => {
                    let partition = ["t1", "t1", "t2", "t2", "t3", "safe"][rng.usize(..6)];
                    submit(&mut rig, &mut rng, partition);
                }
                5 | 6 if round < 90 && !jobs.is_empty() => {
                    let job = &jobs[rng.usize(..jobs.len())];
                    job.running().inspect(|_| rig.finish(&job.id.to_string(), 0));
                }
                7 if round % 4 == 0 => {
                    rig.restart();
                    NODES.iter().for_each(|node| rig.register(node, |_| {}));
                }
                _ => rig.pass(3),
            }
            for job in active(&rig) {
                if let Some(eviction) = job.run.as_ref().and_then(|run| run.eviction) {
                    let by = &rig.machine.state().jobs[&eviction.by];
                    assert!(
                        job.partitions() != ["safe"] && by.partitions() > job.partitions(),
                        "seed {seed}"
                    );
                    preemptors.insert(eviction.by);
                }
                if let Some(cleanup) = &job.cleanup {
                    job.shares().for_each(|(_, share)| rig.release(&share.node, cleanup.attempt));
                }
            }
            check_nothing_is_given_twice(&rig);
        }
        let waits = |id: &&JobId| rig.machine.state().jobs.get(*id).is_some_and(|job| job.is_pending());
        assert!(!preemptors.is_empty(), "seed {seed}");
        assert_eq!(preemptors.iter().find(waits), None, "seed {seed}");
    }
}
