use std::sync::Arc;
use std::time::Duration;

use sluice_model::agent::{Report, StepEnded, StepOutcome};
use sluice_model::command::{JobAction, JobChanges, RequeueRequest};
use sluice_model::ids::StepId;
use sluice_model::job::JobState;
use sluice_model::rejection::RejectionKind;
use sluice_model::signal::{ExitStatus, Signal};
use sluice_model::spec::{ArraySpec, MailEvent, Submission, WarningSignal};
use sluice_model::time::TimeLimit;

use super::rig::{ALICE, ROOT, Rig, attempt};
use crate::machine::HookKind;

fn array(indexes: &str, throttle: Option<u32>) -> impl FnOnce(&mut Submission) {
    let indexes = indexes.parse().unwrap();
    move |job| job.array = Some(ArraySpec { indexes, throttle })
}

fn after(dependency: &str) -> impl FnOnce(&mut Submission) {
    let dependency = dependency.parse().unwrap();
    move |job| job.dependency = dependency
}

#[test]
fn a_submit_sent_again_makes_one_job_even_across_a_restart_and_a_purge() {
    let mut rig = Rig::new("MinJobAge=2");
    let first = rig.try_submit(77, |_| {}).unwrap();
    rig.finish("1", 0);
    rig.pass(5);
    rig.restart();
    assert_eq!(rig.try_submit(77, |_| {}), Ok(first));
    assert!(rig.queue().is_empty() && rig.blobs.is_empty());
    assert_eq!(rig.submit(|_| {}), 2);
}

#[test]
fn resources_are_handed_on_only_once_the_node_has_released_them() {
    let mut rig = Rig::new("NodeName=n1 CPUs=1 RealMemory=4000");
    (0..2).for_each(|_| _ = rig.submit(|_| {}));
    rig.command(ALICE, "1", JobAction::Cancel).unwrap();
    assert_eq!(rig.queue(), ["1 CG n1", "2 PD Resources"]);
    rig.release("n1", attempt(1, 0));
    assert_eq!(rig.queue(), ["1 CA n1", "2 R n1"]);
}

#[test]
fn the_limit_warns_mails_and_ends_and_does_not_count_suspension() {
    let mut rig = Rig::new("MailDomain=example.org");
    rig.submit(|job| {
        job.spec.time_limit = Some(TimeLimit(2));
        job.spec.warning =
            Some(WarningSignal { signal: Signal(10), seconds_before_end: 30, batch_shell: true });
        job.spec.mail_events = vec![MailEvent::TimeLimit50, MailEvent::Fail];
    });
    rig.command(ROOT, "1", JobAction::Suspend).unwrap();
    rig.pass(500);
    rig.command(ROOT, "1", JobAction::Resume).unwrap();
    rig.outgoing();
    rig.pass(89);
    assert_eq!(
        rig.outgoing(),
        ["alice@example.org: Slurm Job_id=1 Name=train Reached 50% of time limit, Run time 00:01:00"]
    );
    rig.pass(30);
    assert_eq!(rig.outgoing(), ["n1 signal 1-0 USR1"]);
    rig.pass(1);
    let mail = "alice@example.org: Slurm Job_id=1 Name=train Failed, Run time 00:02:00, TIMEOUT, ExitCode 0";
    assert_eq!(rig.outgoing(), ["n1 terminate 1-0 TimeLimit", mail]);
}

#[test]
fn a_requeued_job_waits_for_its_cleanup_and_each_attempt_is_accounted() {
    let mut rig = Rig::new("RequeueExitHold=9");
    rig.submit(|_| {});
    rig.command(ALICE, "1", JobAction::Requeue(RequeueRequest::default())).unwrap();
    assert_eq!(rig.queue(), ["1 CG n1"]);
    rig.release("n1", attempt(1, 0));
    rig.finish("1", 9);
    assert_eq!(rig.queue(), ["1 SE JobHeldUser"]);
    let last = |number| rig.ledger.iter().rfind(|record| record.attempt == attempt(1, number)).unwrap().state;
    assert_eq!([0, 1, 2].map(last), [JobState::Requeued, JobState::Requeued, JobState::Pending]);
}

#[test]
fn an_array_keeps_its_throttle_through_a_restart_and_mails_once() {
    let mut rig = Rig::new("");
    rig.submit(|job| {
        array("0-2", Some(2))(job);
        job.spec.mail_events = vec![MailEvent::Begin, MailEvent::Fail];
    });
    assert_eq!(rig.outgoing().iter().filter(|line| line.contains("Began")).count(), 1);
    rig.restart();
    rig.register("n1", |node| node.held = vec![attempt(2, 0), attempt(3, 0)]);
    assert_eq!(rig.queue(), ["1_0 R n1", "1_1 R n1", "1_[2%2] PD JobArrayTaskLimit"]);
    [("1_1", 3), ("1_0", 0), ("1_2", 0)].into_iter().for_each(|(task, code)| rig.finish(task, code));
    let mails: Vec<_> = rig.outgoing().into_iter().filter(|line| line.starts_with("alice")).collect();
    assert_eq!(mails, ["alice: Slurm Array Summary Job_id=1_* (1) Name=train Failed, Mixed, ExitCode [0-3]"]);
}

#[test]
fn a_failed_task_counts_against_its_array_after_its_record_is_gone() {
    let mut rig = Rig::new("MinJobAge=2");
    rig.submit(array("0-1", None));
    rig.finish("1_0", 1);
    rig.pass(10);
    rig.submit(after("afterok:1"));
    rig.finish("1_1", 0);
    assert_eq!(rig.queue(), ["1_1 CD n1", "3 PD DependencyNeverSatisfied"]);
    rig.pass(10);
    assert!(rig.machine.state().arrays.is_empty());
}

#[test]
fn a_delay_counts_from_the_start_of_a_job_that_is_long_gone() {
    let mut rig = Rig::new("MinJobAge=2");
    rig.submit(|_| {});
    rig.submit(after("after:1+1"));
    rig.finish("1", 0);
    rig.pass(59);
    assert_eq!(rig.queue()[1], "2 PD Dependency");
    rig.pass(5);
    assert_eq!(rig.queue(), ["2 R n1"]);
}

#[test]
fn a_long_chain_is_cancelled_without_recursion_and_a_cycle_is_refused() {
    let mut rig = Rig::new("DependencyParameters=kill_invalid_depend");
    rig.submit(|job| job.hold = true);
    (1..200).for_each(|before| _ = rig.submit(after(&format!("afterok:{before}"))));
    let cycle = JobChanges { dependency: Some("afterany:200".parse().unwrap()), ..JobChanges::default() };
    assert_eq!(
        rig.command(ALICE, "1", JobAction::Update(cycle.into())),
        Err(RejectionKind::CircularDependency)
    );
    rig.command(ALICE, "1", JobAction::Cancel).unwrap();
    assert!(rig.queue().iter().all(|line| line.contains(" CA")));
}

#[test]
fn a_job_that_can_no_longer_meet_its_deadline_ends() {
    let mut rig = Rig::new("");
    let deadline = Some(rig.now + Duration::from_secs(150));
    rig.submit(|job| {
        (job.hold, job.spec.deadline, job.spec.time_limit) = (true, deadline, Some(TimeLimit(2)))
    });
    rig.pass(29);
    assert_eq!(rig.queue(), ["1 PD JobHeldUser"]);
    rig.pass(1);
    assert_eq!(rig.queue(), ["1 DL DeadLine"]);
}

#[test]
fn a_full_queue_refuses_and_ids_wrap_round_those_in_use() {
    let mut rig = Rig::new("MaxJobCount=2\nMaxJobId=6\nMinJobAge=2");
    rig.submit(|job| job.hold = true);
    assert_eq!(rig.try_submit(0, array("0-1", None)).unwrap_err().kind, RejectionKind::QueueFull);
    let ids = [(); 6].map(|()| {
        let id = rig.submit(|_| {});
        rig.finish(&id.to_string(), 0);
        rig.pass(3);
        id
    });
    assert_eq!(ids, [2, 3, 4, 5, 6, 2]);
}

#[test]
fn an_owner_cannot_shed_an_administrators_hold() {
    let mut rig = Rig::new("");
    rig.submit(|job| job.hold = true);
    rig.command(ROOT, "1", JobAction::Hold).unwrap();
    let _ = rig.command(
        ALICE,
        "1",
        JobAction::Requeue(RequeueRequest { hold: true, ..RequeueRequest::default() }),
    );
    let lowest = JobChanges { priority: Some(0), ..JobChanges::default() };
    for action in [JobAction::UserHold, JobAction::Update(lowest.into()), JobAction::Release] {
        assert_eq!(rig.command(ALICE, "1", action), Err(RejectionKind::AccessDenied));
    }
}

#[test]
fn the_controllers_hooks_hold_the_launch_and_the_finish_and_rerun_after_a_restart() {
    let mut rig = Rig::new("PrologSlurmctld=/bin/true\nEpilogSlurmctld=/bin/true");
    rig.submit(|job| Arc::make_mut(&mut job.spec.resources).min_nodes = Some(1));
    rig.restart();
    rig.register("n1", |_| {});
    assert_eq!(rig.outgoing(), ["Prolog 1-0"]);
    rig.call(|machine| machine.hook_ended(HookKind::Prolog, attempt(1, 0), true));
    rig.finish("1", 0);
    assert_eq!(rig.outgoing(), ["n1 allocate 1-0", "n1 launch 1-0", "Epilog 1-0"]);
    assert_eq!(rig.queue(), ["1 CG"]);
    rig.call(|machine| machine.hook_ended(HookKind::Epilog, attempt(1, 0), true));
    assert_eq!(rig.queue(), ["1 CD n1"]);
}

#[test]
fn a_job_that_ended_in_time_during_an_outage_is_not_timed_out() {
    for restarts in [true, false] {
        let mut rig = Rig::new("");
        rig.submit(|job| job.spec.time_limit = Some(TimeLimit(1)));
        rig.submit(after("afterok:1"));
        let (outcome, ended) = (StepOutcome::Exited(ExitStatus::SUCCESS), rig.now + Duration::from_secs(4));
        rig.now = rig.now + Duration::from_secs(600);
        if restarts {
            rig.restart();
            rig.register("n1", |node| node.held = vec![attempt(1, 0)]);
            assert_eq!(rig.queue()[0], "1 R n1");
        }
        rig.report(
            "n1",
            Report::StepEnded(
                StepEnded { attempt: attempt(1, 0), step: StepId::Batch, outcome, ended, usage: None }.into(),
            ),
        );
        rig.release("n1", attempt(1, 0));
        assert_eq!(rig.queue(), ["1 CD n1", "2 R n1"]);
        let record = rig.ledger.iter().rfind(|record| record.attempt == attempt(1, 0)).unwrap();
        assert_eq!((record.state, record.end), (JobState::Completed, Some(ended)));
    }
}

#[test]
fn a_limit_that_passed_during_an_outage_still_ends_a_job_that_runs() {
    let mut rig = Rig::new("");
    rig.submit(|job| job.spec.time_limit = Some(TimeLimit(1)));
    rig.now = rig.now + Duration::from_secs(600);
    rig.restart();
    rig.register("n1", |node| node.held = vec![attempt(1, 0)]);
    rig.pass(1);
    assert_eq!(rig.outgoing().last().unwrap(), "n1 terminate 1-0 TimeLimit");
}

#[test]
fn a_warning_that_falls_due_while_the_node_is_away_arrives_once() {
    let mut rig = Rig::new("");
    rig.submit(|job| {
        job.spec.time_limit = Some(TimeLimit(2));
        job.spec.warning =
            Some(WarningSignal { signal: Signal(10), seconds_before_end: 100, batch_shell: true });
    });
    rig.now = rig.now + Duration::from_secs(30);
    (0..2).for_each(|_| rig.restart());
    (0..2).for_each(|_| rig.register("n1", |node| node.held = vec![attempt(1, 0)]));
    assert_eq!(rig.outgoing().iter().filter(|line| *line == "n1 signal 1-0 USR1").count(), 1);
}

#[test]
fn a_requeued_job_still_waits_for_what_it_never_got() {
    let mut rig = Rig::new("");
    rig.submit(|job| job.hold = true);
    rig.submit(after("afterok:1"));
    rig.command(ALICE, "2", JobAction::Cancel).unwrap();
    rig.command(ALICE, "2", JobAction::Requeue(RequeueRequest::default())).unwrap();
    assert_eq!(rig.queue()[1], "2 PD Dependency");
}

#[test]
fn a_script_that_keeps_asking_to_be_requeued_is_slowed_down() {
    let mut rig = Rig::new("RequeueExit=42");
    rig.submit(|_| {});
    for _ in 0..60 {
        if rig.queue() == ["1 R n1"] {
            rig.finish("1", 42);
        }
        rig.pass(1);
    }
    assert_eq!(rig.ledger.last().unwrap().attempt.number, 8);
}

#[test]
fn singleton_goes_by_the_order_of_submission_also_for_split_tasks() {
    let mut rig = Rig::new("");
    rig.submit(|_| {});
    rig.submit(|job| {
        array("0-1", None)(job);
        after("singleton")(job);
    });
    rig.submit(after("singleton"));
    rig.command(ALICE, "2_0", JobAction::Release).unwrap();
    rig.command(ALICE, "2_1", JobAction::Cancel).unwrap();
    rig.finish("1", 0);
    assert_eq!(rig.queue(), ["1 CD n1", "2_0 R n1", "2_[1] CA Dependency", "3 PD Dependency"]);
}

#[test]
fn a_job_that_is_named_twice_is_acted_on_once() {
    let mut rig = Rig::new("");
    rig.submit(|job| job.spec.time_limit = Some(TimeLimit(10)));
    let longer = JobChanges { add_minutes: Some(5), ..JobChanges::default() };
    rig.command(ROOT, "1,1,1.batch", JobAction::Update(longer.into())).unwrap();
    assert_eq!(rig.ledger.last().unwrap().time_limit, TimeLimit(15));
}
