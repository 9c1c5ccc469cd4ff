use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use sluice_model::resources::Resources;
use sluice_model::time::TimeLimit;
use sluice_model::topology::{Domain, Switches, Topology, TopologyKind};
use sluice_sched::{NodeSetup, Obstacle};

use crate::rig::{PARTITION, Rig, ask, nodes, policy};

/// Its level, its size if it is a block, and its nodes by number.
type Span = (u32, u32, RangeInclusive<u32>);

fn network(setups: Vec<NodeSetup>, kind: TopologyKind, spans: &[Span]) -> Rig {
    let domain = |(level, size, numbers): &Span| Domain {
        level: *level,
        size: *size,
        nodes: numbers.clone().map(|number| format!("n{number}")).collect(),
        ..Domain::default()
    };
    let topology = Topology { kind, domains: spans.iter().map(domain).collect(), optional: false };
    let rig = Rig::with(setups, policy());
    Rig { scheduler: rig.scheduler.with_topology(&topology), ..rig }
}

const LEAVES: [Span; 4] = [(0, 0, 1..=2), (0, 0, 3..=4), (0, 0, 5..=8), (1, 0, 1..=8)];

fn tree() -> Rig {
    network(nodes(8), TopologyKind::Tree, &LEAVES)
}

/// Blocks of 2, aggregated into blocks of 4.
fn blocks() -> Rig {
    let spans = [(0, 2, 1..=2), (0, 2, 3..=4), (0, 2, 5..=6), (0, 2, 7..=8), (1, 4, 1..=4), (1, 4, 5..=8)];
    network(nodes(8), TopologyKind::Block, &spans)
}

fn numbers(rig: &Rig, job: u32) -> Vec<u32> {
    let shares = rig.running.get(&job).into_iter().flat_map(|start| &start.allocation.shares);
    shares.map(|share| share.node[1..].parse().unwrap()).collect()
}

/// Where the request starts beside jobs that fill the `busy` nodes; nowhere if it waits.
fn lands(mut rig: Rig, busy: &[u32], resources: Resources) -> Vec<u32> {
    busy.iter().for_each(|number| _ = rig.submit(&format!("w=n{number} exclusive"), 60));
    let job = rig.submit_with(resources, |_| {});
    numbers(&rig, job)
}

fn with_switches(words: &str, count: u32, wait_seconds: u32) -> Resources {
    Resources { switches: Some(Switches { count, wait_seconds, is_waived: false }), ..ask(words) }
}

fn in_segments(words: &str, size: u32) -> Resources {
    Resources { segment_size: Some(size), ..ask(words) }
}

#[test]
fn a_job_takes_the_lowest_switch_the_fewest_leaves_and_the_best_fit() {
    let cases: [(&[u32], &str, &[u32]); 9] = [
        (&[], "N=2", &[1, 2]),
        (&[], "N=3", &[5, 6, 7]),
        (&[], "N=5", &[1, 5, 6, 7, 8]),
        (&[3], "N=5", &[4, 5, 6, 7, 8]),
        (&[1], "N=2", &[3, 4]),
        (&[1], "gpus=16", &[3, 4]),
        (&[3], "gres=gpu:8", &[4]),
        (&[], "N=2 w=n4", &[3, 4]),
        (&[], "N=2-4", &[5, 6, 7, 8]),
    ];
    for (busy, words, expected) in cases {
        assert_eq!(lands(tree(), busy, ask(words)), expected, "{words} beside {busy:?}");
    }
}

#[test]
fn a_lower_weight_comes_before_closeness() {
    let mut setups = nodes(8);
    [1, 3, 4, 5, 6, 7].into_iter().for_each(|index| setups[index].weight = 10);
    assert_eq!(lands(network(setups, TopologyKind::Tree, &LEAVES), &[], ask("N=2")), [1, 3]);
}

#[test]
fn no_job_spans_fabrics_or_uses_a_node_outside_them() {
    let fabrics = || network(nodes(6), TopologyKind::Tree, &[(0, 0, 1..=3), (0, 0, 3..=5)]);
    assert_eq!(lands(fabrics(), &[1], ask("N=3")), [3, 4, 5]);
    assert_eq!(lands(fabrics(), &[], ask("N=2-5")), [1, 2, 3]);
    let Some(Obstacle::Topology(scattered)) = fabrics().obstacle("N=4") else { panic!("it fits") };
    assert_eq!((scattered.needed, scattered.together), (4, 3));
    assert!(matches!(fabrics().obstacle("w=n6"), Some(Obstacle::Topology(_))));
}

#[test]
fn a_job_that_waits_for_switches_is_planned_for_a_leaf_or_for_the_end_of_its_wait() {
    for (wait_minutes, planned) in [(5, 5), (90, 60)] {
        let mut rig = tree();
        ["n1", "n3", "n[5-8]"].iter().for_each(|busy| _ = rig.submit(&format!("w={busy} exclusive"), 60));
        let resources = with_switches("N=2", 1, 60 * wait_minutes);
        let job = rig.submit_with(resources.clone(), |_| {});
        rig.pass(Duration::from_secs(1));
        assert_eq!(rig.planned_minute(job), Some(planned));
        assert_eq!(
            rig.scheduler.scattered(&resources.into(), PARTITION).unwrap().to_string(),
            "it needs 2 nodes under one leaf switch; 2 have room, but at most 1 of them are that close"
        );
        assert_eq!(rig.scheduler.scattered(&ask("N=2").into(), PARTITION), None);
    }
}

/// As Slurm 26.05 places them.
#[test]
fn a_job_keeps_to_the_smallest_block_for_its_size() {
    let cases: [(&[u32], &str, &[u32]); 7] = [
        (&[], "N=2", &[7, 8]),
        (&[], "N=3", &[5, 7, 8]),
        (&[], "N=5", &[3, 5, 6, 7, 8]),
        (&[3], "N=3", &[1, 2, 4]),
        (&[1, 5], "N=4", &[]),
        (&[1, 5], "N=6", &[2, 3, 4, 6, 7, 8]),
        (&[1, 3, 5, 7], "N=2", &[]),
    ];
    for (busy, words, expected) in cases {
        assert_eq!(lands(blocks(), busy, ask(words)), expected, "{words} beside {busy:?}");
    }
    assert!(matches!(blocks().obstacle("w=n[1,3]"), Some(Obstacle::Topology(_))));
}

#[test]
fn segments_fill_gaps_unless_they_are_spread_or_consolidated() {
    assert_eq!(lands(blocks(), &[1, 5], in_segments("N=2", 1)), [2, 6]);
    assert_eq!(lands(blocks(), &[1, 5], in_segments("N=4", 2)), [3, 4, 7, 8]);
    assert_eq!(lands(blocks(), &[], in_segments("w=n[1,3]", 1)), [1, 3]);
    assert_eq!(lands(blocks(), &[], in_segments("n=40", 2)), [5, 6, 7, 8]);
    assert_eq!(lands(blocks(), &[], Resources { spread_segments: true, ..in_segments("N=2", 1) }), [5, 7]);
    let consolidated = |words, size| Resources { consolidate_segments: true, ..in_segments(words, size) };
    assert_eq!(lands(blocks(), &[1, 5], consolidated("N=3", 1)), [6, 7, 8]);
    assert_eq!(lands(blocks(), &[1, 5], consolidated("N=4", 2)), [0; 0]);
}

/// Equal leaves or blocks of `width` nodes, in pairs, under one top.
fn random_workload(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (width, is_tree) = (rng.u32(2..=4), rng.bool());
    let level = |level: u32| {
        let size = width << level;
        (0..4 >> level).map(move |at| (level, size, at * size + 1..=(at + 1) * size))
    };
    let kind = if is_tree { TopologyKind::Tree } else { TopologyKind::Block };
    let mut rig = network(nodes(4 * width as usize), kind, &Vec::from_iter((0..3).flat_map(level)));
    let (mut checked, jobs) = (BTreeSet::new(), 25);
    while checked.len() < jobs {
        if rig.jobs.len() < jobs && rng.u8(..3) > 0 {
            let (size, parts) = (rng.u32(1..=width), rng.u32(1..=4));
            let words = format!("N={} gres=gpu:{}", size * parts, rng.choice([1, 4, 8]).unwrap());
            let resources = match rng.bool() {
                true if is_tree => with_switches(&words, (size * parts).div_ceil(width), u32::MAX),
                true => in_segments(&words, size),
                false => ask(&words),
            };
            rig.submit_with(resources, |job| job.limit = Some(TimeLimit(rng.u32(1..100))));
        } else if let Some(job) = rng.choice(rig.running_ids()) {
            rig.end(job);
            rig.pass(Duration::from_secs(1));
        }
        assert!(
            !rig.running.is_empty() || checked.len() == rig.jobs.len(),
            "seed {seed}: a job waits for nothing"
        );
        let mut held = BTreeSet::new();
        for (&job, start) in &rig.running {
            for share in &start.allocation.shares {
                assert!(share.gpus.iter().all(|gpu| held.insert((&share.node, gpu))), "seed {seed}");
            }
            let (asked, numbers) = (&rig.jobs[job as usize - 1].1, numbers(&rig, job));
            let spanned = |size: u32| BTreeSet::from_iter(numbers.iter().map(|it| (it - 1) / size));
            let count = numbers.len() as u32;
            let keeps_its_rule = match (asked.switches, asked.segment_size) {
                (Some(switches), _) => spanned(width).len() as u32 <= switches.count,
                (_, Some(size)) => spanned(width).iter().all(|block| {
                    (numbers.iter().filter(|it| (*it - 1) / width == *block).count() as u32)
                        .is_multiple_of(size)
                }),
                _ => {
                    is_tree
                        || [width, 2 * width].iter().all(|size| count > *size || spanned(*size).len() == 1)
                }
            };
            assert!(
                keeps_its_rule && Some(count) == asked.min_nodes,
                "seed {seed}: {numbers:?} for {asked:?}"
            );
            checked.insert(job);
        }
    }
}

#[test]
fn every_random_job_runs_and_keeps_to_its_rule() {
    (0..100).for_each(random_workload);
}
