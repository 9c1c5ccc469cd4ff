use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::time::TimeLimit;

use super::rig::{ROOT, Rig, caller};

fn set_learning(rig: &mut Rig, learns: bool) {
    let mut config = Arc::unwrap_or_clone(rig.machine.state().config.clone());
    config.scheduling.learns_run_times = learns;
    rig.call(|machine| machine.reconfigure(&caller(ROOT), config.into())).unwrap();
}

fn expected_minutes(rig: &Rig, job: u32) -> Option<u32> {
    rig.machine.state().jobs[&JobId(job)].expected_run.map(|run| run.0)
}

fn submit(rig: &mut Rig, minutes: u32, hold: bool) -> u32 {
    rig.submit(|job| (job.spec.time_limit, job.hold) = (Some(TimeLimit(minutes)), hold))
}

#[test]
fn habits_outlast_a_reconfiguration_and_expectations_a_restart() {
    let mut rig = Rig::new("");
    set_learning(&mut rig, true);
    let first = submit(&mut rig, 10, false);
    assert_eq!(expected_minutes(&rig, first), Some(10));
    rig.pass(60);
    rig.finish(&first.to_string(), 0);
    set_learning(&mut rig, true);
    let second = submit(&mut rig, 100, true);
    rig.restart();
    let third = submit(&mut rig, 100, true);
    assert_eq!([second, third].map(|job| expected_minutes(&rig, job)), [Some(10), Some(100)]);
}
