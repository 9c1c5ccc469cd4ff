//! Shared cores, time slices, and preemption by suspending.

use std::sync::Arc;

use sluice_model::command::JobAction;
use sluice_model::ids::JobId;
use sluice_model::resources::Sharing;
use sluice_model::time::TimeLimit;

use super::preemption::ask;
use super::rig::{ROOT, Rig, attempt, caller};

const NODE: &str = "NodeName=n1 CPUs=4 RealMemory=4000 Gres=gpu:2";
const SLICES: &str =
    "PreemptMode=GANG\nSchedulerTimeSlice=10\nPartitionName=p Nodes=n1 OverSubscribe=FORCE:3";
const SUSPENDS: &str = "PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG
    PartitionName=high Nodes=n1 PriorityTier=9\nPartitionName=p Nodes=n1 OverSubscribe=FORCE:1";

fn rig(settings: &str) -> Rig {
    Rig::new(&format!("{NODE}\n{settings}"))
}

fn submit(rig: &mut Rig, partition: &str, cpus: u32, gpus: u64) -> u32 {
    rig.submit(|job| {
        ask(job, partition, gpus, "");
        Arc::make_mut(&mut job.spec.resources).cpus_per_task = Some(cpus);
        job.spec.time_limit = Some(TimeLimit(10));
    })
}

fn states(rig: &Rig) -> String {
    rig.machine.state().jobs.values().map(|job| job.state().code()).collect::<Vec<_>>().join(" ")
}

fn slice_gpus(rig: &mut Rig) {
    let mut config = sluice_config::Config::clone(&rig.machine.state().config);
    config.preemption.gpu_slicing = vec!["p".into()];
    rig.call(|machine| machine.reconfigure(&caller(ROOT), config.into())).unwrap();
}

#[test]
fn without_gang_jobs_share_cores_evenly_and_all_run() {
    let mut rig = rig("PartitionName=p Nodes=n1 OverSubscribe=FORCE:2");
    (0..5).for_each(|_| _ = submit(&mut rig, "p", 2, 0));
    assert_eq!(states(&rig), "R R R R PD");
    let cores = |id| rig.machine.state().jobs[&JobId(id)].shares().next().unwrap().1.cores.to_string();
    assert_eq!([1, 2, 3, 4].map(cores), ["0-1", "2-3", "0-1", "2-3"]);
}

#[test]
fn under_yes_both_jobs_must_be_willing() {
    let mut rig = rig("PartitionName=p Nodes=n1 OverSubscribe=YES");
    for sharing in [Sharing::Default, Sharing::Oversubscribe, Sharing::Oversubscribe, Sharing::Default] {
        rig.submit(|job| {
            ask(job, "p", 0, "");
            let resources = Arc::make_mut(&mut job.spec.resources);
            (resources.cpus_per_task, resources.sharing) = (Some(4), sharing);
        });
    }
    assert_eq!(states(&rig), "R PD PD PD");
    rig.finish("1", 0);
    assert_eq!(states(&rig), "CD R R PD");
}

#[test]
fn jobs_take_turns_and_a_restart_keeps_the_slice() {
    let mut rig = rig(SLICES);
    (0..4).for_each(|_| _ = submit(&mut rig, "p", 4, 0));
    for turn in ["R S S PD", "S R S PD", "S S R PD"] {
        rig.pass(9);
        assert_eq!(states(&rig), turn);
        rig.pass(1);
    }
    rig.pass(4);
    rig.restart();
    rig.register("n1", |node| node.held = (1..=3).map(|job| attempt(job, 0)).collect());
    rig.pass(5);
    assert_eq!(states(&rig), "R S S PD");
    rig.outgoing();
    rig.pass(1);
    assert_eq!(rig.outgoing(), ["n1 suspend 1-0", "n1 resume 2-0"]);
}

#[test]
fn an_administrators_suspension_takes_a_job_out_of_the_gang() {
    let mut rig = rig(SLICES);
    (0..2).for_each(|_| _ = submit(&mut rig, "p", 4, 0));
    rig.command(ROOT, "1", JobAction::Suspend).unwrap();
    rig.pass(15);
    assert_eq!(states(&rig), "S R");
    rig.command(ROOT, "1", JobAction::Resume).unwrap();
    assert_eq!(states(&rig), "R S");
    rig.command(ROOT, "2", JobAction::Suspend).unwrap();
    rig.pass(15);
    assert_eq!(states(&rig), "R S");
}

#[test]
fn all_run_once_slices_are_switched_off() {
    let mut rig = rig(SLICES);
    (0..2).for_each(|_| _ = submit(&mut rig, "p", 4, 0));
    assert_eq!(states(&rig), "R S");
    let config = super::rig::config(&format!("{NODE}\n{}", SLICES.replace("GANG", "OFF")));
    rig.call(|machine| machine.reconfigure(&caller(ROOT), config)).unwrap();
    assert_eq!(states(&rig), "R R");
}

#[test]
fn gpus_are_sliced_only_where_that_is_switched_on() {
    let mut rig = rig(SLICES);
    (0..2).for_each(|_| _ = submit(&mut rig, "p", 1, 2));
    assert_eq!(states(&rig), "R PD");
    slice_gpus(&mut rig);
    assert_eq!(states(&rig), "R S");
    rig.pass(10);
    assert_eq!(states(&rig), "S R");
}

#[test]
fn a_suspended_victim_resumes_with_its_time_made_up() {
    let mut rig = rig(SUSPENDS);
    submit(&mut rig, "p", 4, 0);
    let end = |rig: &Rig| rig.machine.state().jobs[&JobId(1)].running().unwrap().limit_end();
    let before = end(&rig);
    submit(&mut rig, "high", 1, 0);
    submit(&mut rig, "p", 1, 0);
    rig.pass(100);
    assert_eq!(states(&rig), "S R PD");
    rig.finish("2", 0);
    assert_eq!(states(&rig), "R CD PD");
    assert_eq!(end(&rig).since(before).as_secs(), 100);
}

#[test]
fn a_suspended_victim_keeps_its_gpus_unless_they_are_sliced() {
    let mut rig = rig(SUSPENDS);
    submit(&mut rig, "p", 1, 2);
    submit(&mut rig, "high", 1, 1);
    assert_eq!(states(&rig), "R PD");
    slice_gpus(&mut rig);
    assert_eq!(states(&rig), "S R");
}
