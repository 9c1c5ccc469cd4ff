use std::time::Duration;

use sluice_sched::Policy;

use crate::rig::{Rig, nodes, policy};

/// The planned minutes of the two jobs behind a job of 600 minutes that ends after `minutes`.
fn plans_after_an_early_end(minutes: u64) -> (Rig, [Option<i64>; 2]) {
    let mut rig = Rig::new(2);
    rig.submit("exclusive", 100);
    let early = rig.submit("exclusive", 600);
    let waiting = [(); 2].map(|()| rig.submit("N=2 exclusive", 60));
    rig.pass(Duration::from_secs(60 * minutes));
    rig.end(early);
    rig.pass(Duration::from_secs(1));
    let plans = waiting.map(|job| rig.planned_minute(job));
    (rig, plans)
}

#[test]
fn a_new_jobs_plan_follows_every_change() {
    assert_eq!(plans_after_an_early_end(5).1, [Some(100), Some(160)]);
}

#[test]
fn on_many_nodes_a_plan_behind_the_first_is_settled_at_once() {
    for (count, minute) in [(500, 160), (501, 660)] {
        let mut rig = Rig::new(count);
        rig.submit("exclusive", 100);
        let early = rig.submit("exclusive", 600);
        let waiting = [(); 2].map(|()| rig.submit(&format!("N={count} exclusive"), 60));
        rig.pass(Duration::from_secs(60));
        rig.end(early);
        rig.schedule();
        rig.pass(Duration::from_secs(1));
        assert_eq!(waiting.map(|job| rig.planned_minute(job)), [Some(100), Some(minute)]);
    }
}

#[test]
fn a_settled_plan_behind_the_first_moves_up_when_it_becomes_the_first() {
    let (mut rig, plans) = plans_after_an_early_end(20);
    assert_eq!(plans, [Some(100), Some(660)]);
    rig.end(1);
    rig.pass(Duration::from_secs(1));
    assert_eq!((rig.running_ids(), rig.planned_minute(4)), (vec![3], Some(80)));
}

#[test]
fn like_jobs_beyond_the_window_share_a_guess_and_others_have_their_own() {
    let mut rig = Rig::with(nodes(2), Policy { backfill_window: Duration::from_secs(3600), ..policy() });
    rig.submit("exclusive", 120);
    rig.submit("exclusive", 240);
    let waiting = ["exclusive", "N=2 exclusive", "exclusive"].map(|words| rig.submit(words, 60));
    rig.pass(Duration::from_secs(1));
    assert_eq!(waiting.map(|job| rig.planned_minute(job)), [Some(120), Some(240), Some(120)]);
}
