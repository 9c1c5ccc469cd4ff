use std::time::Duration;

use sluice_model::time::TimeLimit;
use sluice_sched::{Availability, Policy};

use crate::rig::{Rig, ask, nodes, policy};

#[test]
fn short_jobs_take_the_spare_gpus_that_a_whole_node_job_waits_for() {
    let mut rig = Rig::new(1);
    rig.submit("gres=gpu:5", 60);
    let whole = rig.submit("gres=gpu:8", 60);
    rig.submit("gres=gpu:1", 61);
    let short = rig.submit("gres=gpu:3", 60);
    assert_eq!(rig.running_ids(), [1, short]);
    rig.pass(Duration::from_secs(1));
    assert_eq!((rig.planned_minute(whole), rig.planned_minute(3)), (Some(60), Some(120)));
}

#[test]
fn a_long_job_starts_on_gpus_that_no_planned_job_needs() {
    let mut rig = Rig::new(1);
    rig.submit("gres=gpu:5", 60);
    rig.submit("gres=gpu:6", 60);
    let fits_beside = rig.submit("gres=gpu:2", 600);
    rig.submit("gres=gpu:1", 600);
    assert_eq!(rig.running_ids(), [1, fits_beside]);
}

#[test]
fn a_plan_takes_busy_nodes_and_leaves_idle_ones_for_backfill() {
    let mut rig = Rig::new(3);
    rig.submit("w=n[2-3] exclusive", 60);
    rig.submit("N=2 exclusive", 60);
    let long = rig.submit("exclusive", 600);
    assert_eq!(rig.layout(long), "n1:16t/16c/8g");
}

#[test]
fn a_flexible_limit_is_cut_to_the_gap() {
    let mut rig = Rig::new(2);
    rig.submit("exclusive", 45);
    rig.submit("N=2 exclusive", 60);
    let job = rig.submit_with(ask(""), |job| {
        (job.limit, job.least_limit) = (Some(TimeLimit(600)), Some(TimeLimit(10)))
    });
    assert_eq!(rig.running[&job].limit, TimeLimit(45));
}

#[test]
fn without_backfill_nothing_overtakes() {
    let mut rig = Rig::with(nodes(2), Policy { backfill: false, ..policy() });
    rig.submit("w=n1 exclusive", 60);
    rig.submit("w=n1", 60);
    let elsewhere = rig.submit("", 60);
    rig.submit("N=2", 60);
    rig.submit("", 1);
    assert_eq!(rig.running_ids(), [1, elsewhere]);
}

#[test]
fn nothing_is_kept_free_for_a_start_beyond_the_window() {
    let mut rig = Rig::with(nodes(2), Policy { backfill_window: Duration::from_secs(3600), ..policy() });
    rig.submit("exclusive", 120);
    rig.submit("N=2 exclusive", 60);
    let long = rig.submit("", 600);
    assert_eq!(rig.running_ids(), [1, long]);
}

#[test]
fn a_node_that_is_away_keeps_its_place_in_the_plan() {
    let mut rig = Rig::new(2);
    rig.set(1, Availability::Away);
    let wide = rig.submit("N=2 exclusive", 60);
    rig.submit("", 60);
    assert!(rig.running.is_empty());
    rig.set(1, Availability::Open);
    assert_eq!(rig.running_ids(), [wide]);
}

#[test]
fn a_job_that_fits_a_gap_starts_from_behind_a_deep_queue() {
    let mut rig = Rig::with(nodes(2), Policy { backfill_depth: 5, ..policy() });
    rig.submit("exclusive", 60);
    (0..2000).for_each(|number| _ = rig.submit("N=2 gres=gpu:8", 5 + number % 97));
    rig.submit("gres=gpu:1", 61);
    let fits = rig.submit("gres=gpu:1", 59);
    assert_eq!(rig.running_ids(), [1, fits]);
}

#[test]
fn every_task_of_an_array_has_its_start_kept() {
    let mut rig = Rig::new(4);
    rig.submit("N=4 gres=gpu:4", 10);
    rig.submit_with(ask("gres=gpu:8"), |array| array.tasks = 3);
    let long = [(); 2].map(|()| rig.submit("gres=gpu:4", 600));
    assert_eq!(rig.running_ids(), [1, long[0]]);
}

#[test]
fn a_backfilled_job_does_not_move_one_planned_job_onto_anothers_nodes() {
    let mut rig = Rig::new(4);
    for (words, minutes) in [("w=n[1-2] gres=gpu:8", 100), ("w=n3 gres=gpu:8", 30), ("w=n4 gres=gpu:6", 10)] {
        rig.submit(words, minutes);
    }
    rig.submit("N=3 gres=gpu:8", 600);
    let second = rig.submit("gres=gpu:4", 300);
    let small = rig.submit("gres=gpu:2", 60);
    assert!(rig.running.contains_key(&small));
    (0..3).for_each(|_| rig.pass(Duration::from_secs(40)));
    assert_eq!(rig.planned_minute(second), Some(10));
}
