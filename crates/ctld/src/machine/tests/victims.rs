//! Where preemption meets reservations, topology and late news: nobody goes in vain.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::agent::{Report, StepEnded, StepOutcome};
use sluice_model::ids::{JobId, StepId};
use sluice_model::reservation::ReservationChanges;
use sluice_model::reservation::ReservationFlag::IgnoreJobs;
use sluice_model::signal::{ExitStatus, Signal};
use sluice_model::spec::WarningSignal;
use sluice_model::time::TimeLimit;
use sluice_model::topology::Switches;

use super::preemption::{ask, by_partition, by_qos, noticed, submit, submit_as};
use super::reservations::{create, names, terms};
use super::rig::{Rig, attempt};

#[test]
fn a_job_preempts_nobody_if_another_of_its_partitions_has_room_unless_that_is_a_lower_tier() {
    for (tier, victims, line) in [(9, &[][..], "2 R n2"), (1, &[1], "2 PD Resources")] {
        let partitions = format!(
            "PartitionName=first Nodes=n1 PriorityTier=9\nPartitionName=second Nodes=n2 PriorityTier={tier}"
        );
        let mut rig = by_partition("REQUEUE", 30, &partitions);
        submit(&mut rig, "low", 8, "n1");
        rig.submit(|job| {
            ask(job, "first", 8, "");
            job.spec.partitions.push("second".into());
        });
        assert_eq!(noticed(&rig), victims);
        assert_eq!(rig.queue()[1], line);
    }
}

#[test]
fn nobody_goes_for_a_job_that_a_reservation_would_stop_once_they_are_gone() {
    for (start, victims) in [(635, &[][..]), (700, &[1])] {
        let mut rig = by_partition("REQUEUE", 30, "");
        submit(&mut rig, "low", 8, "n1");
        let changes = terms(&rig, start, 9000, &[IgnoreJobs]);
        create(&mut rig, "r", changes).unwrap();
        rig.submit(|job| {
            ask(job, "high", 8, "n1");
            job.spec.time_limit = Some(TimeLimit(10));
        });
        assert_eq!(noticed(&rig), victims);
    }
}

#[test]
fn an_earmark_outlasts_the_wait_for_switches() {
    let mut rig = by_partition("REQUEUE", 30, "");
    submit(&mut rig, "low", 8, "n2");
    submit(&mut rig, "low", 8, "n1");
    rig.submit(|job| {
        ask(job, "high", 8, "");
        let switches = Switches { wait_seconds: 5, ..Switches::at_most(1) };
        Arc::make_mut(&mut job.spec.resources).switches = Some(switches);
    });
    let earmark = |rig: &Rig| rig.machine.state().jobs[&JobId(3)].earmark.clone().unwrap();
    let first = earmark(&rig);
    rig.pass(10);
    assert!(Arc::ptr_eq(&first, &earmark(&rig)));
}

#[test]
fn a_victim_that_had_finished_long_before_its_notice_is_not_run_again() {
    let mut rig = by_partition("REQUEUE", 30, "");
    submit(&mut rig, "low", 8, "n1");
    rig.pass(20);
    submit(&mut rig, "high", 8, "n1");
    let (outcome, ended) = (StepOutcome::Exited(ExitStatus::SUCCESS), rig.now - Duration::from_secs(15));
    let late = StepEnded { attempt: attempt(1, 0), step: StepId::Batch, outcome, ended, usage: None };
    rig.report("n1", Report::StepEnded(late.into()));
    rig.release("n1", attempt(1, 0));
    assert_eq!(rig.queue(), ["1 CD n1", "2 R n1"]);
}

#[test]
fn the_exempt_time_of_a_job_that_started_during_the_pass_is_waited_out() {
    let mut rig = by_partition("CANCEL", 30, "PreemptExemptTime=0:20\nSchedulerType=sched/builtin");
    submit(&mut rig, "high", 1, "n1");
    submit(&mut rig, "low", 0, "n1");
    rig.pass(25);
    submit(&mut rig, "high", 8, "n1");
    submit(&mut rig, "low", 8, "n2");
    submit(&mut rig, "high", 8, "n2");
    rig.pass(19);
    assert!(noticed(&rig).is_empty());
    rig.pass(1);
    assert_eq!(noticed(&rig), [4]);
}

#[test]
fn a_qos_does_not_preempt_one_that_may_preempt_it_for_its_priority() {
    let mut rig =
        by_qos("REQUEUE", |[low, ..]| (low.preemptible, low.preempts) = (Some(true), vec!["prod".into()]));
    submit_as(&mut rig, "prod", 8, "n1");
    submit_as(&mut rig, "low", 8, "n1");
    assert!(noticed(&rig).is_empty());
}

/// Both nodes are in a reservation that lends them to jobs that need at most a minute's notice.
fn lending() -> Rig {
    let mut rig = Rig::new("NodeName=n[1-2] CPUs=4 RealMemory=4000 Gres=gpu:8");
    let (max_start_delay, nodes) = (Some(TimeLimit(1)), names("ALL"));
    let lent = ReservationChanges { max_start_delay, nodes, ..terms(&rig, 0, 600, &[]) };
    create(&mut rig, "r", lent).unwrap();
    rig
}

fn borrow(rig: &mut Rig, gpus: u64, node: &str, seconds_before_end: u32) {
    rig.submit(|job| {
        ask(job, "main", gpus, node);
        job.spec.time_limit = Some(TimeLimit(5));
        job.spec.warning = Some(WarningSignal { signal: Signal(12), seconds_before_end, batch_shell: true });
        Arc::make_mut(&mut job.spec.resources).yields_after_seconds = Some(seconds_before_end);
    });
}

fn submit_inside(rig: &mut Rig, gpus: u64, node: &str) {
    rig.submit(|job| {
        ask(job, "main", gpus, node);
        Arc::make_mut(&mut job.spec.resources).reservations = vec!["r".into()];
    });
}

#[test]
fn only_the_borrower_that_is_in_the_way_goes_and_with_its_signal_and_its_time() {
    let mut rig = lending();
    for (node, seconds) in [("n1", 61), ("n1", 20), ("n2", 60)] {
        borrow(&mut rig, 8, node, seconds);
    }
    assert_eq!(rig.queue(), ["1 PD ReqNodeNotAvail", "2 R n1", "3 R n2"]);
    rig.outgoing();
    submit_inside(&mut rig, 8, "n1");
    rig.pass(19);
    assert_eq!(rig.outgoing(), ["n1 signal 2-0 USR2"]);
    rig.pass(1);
    assert_eq!(rig.outgoing(), ["n1 terminate 2-0 Preempted"]);
    rig.release("n1", attempt(2, 0));
    assert_eq!(rig.queue()[2..], ["3 R n2", "4 R n1"]);
}

#[test]
fn borrowers_stay_while_the_reservations_job_would_not_fit_without_them() {
    let mut rig = lending();
    submit_inside(&mut rig, 4, "n1");
    borrow(&mut rig, 4, "n1", 20);
    submit_inside(&mut rig, 8, "n1");
    assert_eq!(rig.queue()[1], "2 R n1");
    assert!(noticed(&rig).is_empty());
    rig.finish("1", 0);
    assert_eq!(noticed(&rig), [2]);
}
