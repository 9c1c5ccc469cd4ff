//! A pass's shortcuts change how long it takes, and not what starts.

use std::time::Duration;

use fastrand::Rng;

use crate::rig::{Rig, attempt, nodes, policy};

fn starts(seed: u64, takes_shortcuts: bool) -> Vec<(u32, String)> {
    let (mut rng, mut policy) = (Rng::with_seed(seed), policy());
    policy.backfill_depth = rng.choice([3, 500]).unwrap();
    // With no limits, this only rules the shortcuts out.
    policy.limits.stop_at_limit = !takes_shortcuts;
    let mut rig = Rig::with(nodes(20), policy);
    for _ in 0..120 {
        let (count, gpus) = (rng.choice([1, 1, 1, 2, 4, 12]).unwrap(), rng.choice([1, 3, 5, 7, 8]).unwrap());
        let words = format!("N={count} gres=gpu:{gpus} mem={}", rng.choice([1000, 30_000]).unwrap());
        rig.submit(&words, rng.u32(1..200));
    }
    rig.schedule();
    rig.running_ids().into_iter().map(|job| (job, rig.layout(job))).collect()
}

#[test]
fn the_same_jobs_start_on_the_same_nodes() {
    for seed in 0..200 {
        assert_eq!(starts(seed, true), starts(seed, false), "seed {seed}");
    }
}

#[test]
fn a_job_far_down_a_long_queue_starts_in_a_gap_within_one_slice() {
    let first_start = |takes_shortcuts: bool| {
        let mut policy = policy();
        policy.limits.stop_at_limit = !takes_shortcuts;
        let mut rig = Rig::with(nodes(500), policy);
        rig.submit("N=500 gres=gpu:7", 600);
        let filler = rig.submit("N=500 gres=gpu:1", 600);
        (0..400).for_each(|number| _ = rig.submit("N=1 gres=gpu:8", 10 + number));
        rig.submit("N=1 gres=gpu:1", 30);
        rig.scheduler.release(rig.scheduler.node_named("n7").unwrap(), attempt(filler));
        rig.scheduler.next_start(rig.now).map(|start| start.job.0)
    };
    assert_eq!([true, false].map(first_start), [Some(403), None]);
}

#[test]
fn expected_starts_are_shown_although_jobs_end_without_a_pause() {
    let mut policy = policy();
    policy.backfill_interval = Duration::from_secs(1);
    let mut rig = Rig::with(nodes(1000), policy);
    let short = [(); 60].map(|()| rig.submit("N=1", 10));
    rig.submit("N=1", 100);
    let wide = rig.submit("N=1000 exclusive", 60);
    for job in short {
        rig.pass(Duration::from_millis(30));
        rig.end(job);
    }
    assert_eq!(rig.planned_minute(wide), Some(100));
}
