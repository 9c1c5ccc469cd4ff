use std::sync::Arc;
use std::time::Duration;

use sluice_model::agent::{PrologEnded, Report, StepOutcome};
use sluice_model::command::{EditKind, JobAction, NodeChanges, NodeTransition, PartitionEdit};
use sluice_model::gres::Gres;
use sluice_model::rejection::RejectionKind;
use sluice_model::signal::ExitStatus;
use sluice_model::spec::Submission;
use sluice_model::view::Setting;

use super::rig::{ROOT, Rig, attempt, caller, config};

fn two_nodes(job: &mut Submission) {
    Arc::make_mut(&mut job.spec.resources).min_nodes = Some(2);
}

fn set_state(rig: &mut Rig, node: &str, state: NodeTransition) -> Result<(), RejectionKind> {
    let changes = NodeChanges {
        nodes: vec![node.into()],
        state: Some(state),
        reason: Some("test".into()),
        ..NodeChanges::default()
    };
    rig.call(|machine| machine.update_nodes(&caller(ROOT), &changes)).map_err(|rejection| rejection.kind)
}

#[test]
fn a_silent_nodes_job_moves_and_the_node_kills_the_old_attempt_before_it_works_again() {
    let mut rig = Rig::new("SlurmdTimeout=20\nReturnToService=1");
    rig.submit(|_| {});
    rig.alive.retain(|node| node != "n1");
    rig.pass(19);
    assert_eq!((rig.queue(), rig.node_state("n1")), (vec!["1 R n1".into()], "MIXED+NOT_RESPONDING".into()));
    rig.pass(1);
    assert_eq!(
        (rig.queue(), rig.node_state("n1")),
        (vec!["1 R n2".into()], "DOWN+NOT_RESPONDING Not responding".into())
    );

    rig.submit(two_nodes);
    rig.outgoing();
    rig.register("n1", |node| node.held = vec![attempt(1, 0)]);
    assert_eq!(rig.outgoing(), ["n1 terminate 1-0 Superseded"]);
    rig.end_script("n1", attempt(1, 0), StepOutcome::Exited(ExitStatus::SUCCESS));
    assert_eq!(rig.queue(), ["1 R n2", "2 PD Resources"]);
    rig.release("n1", attempt(1, 0));
    assert_eq!(rig.queue(), ["1 R n2", "2 R n[1-2]"]);
}

#[test]
fn a_controller_that_was_frozen_blames_no_node() {
    let mut rig = Rig::new("SlurmdTimeout=20");
    rig.submit(|_| {});
    rig.now = rig.now + Duration::from_secs(3600);
    rig.call(|_| {});
    rig.pass(30);
    assert_eq!((rig.queue(), rig.node_state("n1")), (vec!["1 R n1".into()], "MIXED".into()));
}

#[test]
fn a_launch_that_was_lost_is_sent_again_unless_the_node_may_have_run_it() {
    let mut rig = Rig::new("ReturnToService=2");
    rig.submit(|job| job.spec.requeue = Some(false));
    rig.command(ROOT, "1", JobAction::Suspend).unwrap();
    rig.restart();
    rig.register("n1", |_| {});
    assert_eq!(rig.outgoing(), ["n1 allocate 1-0", "n1 launch 1-0", "n1 suspend 1-0"]);
    rig.register("n1", |node| node.incarnation = 2);
    rig.release("n1", attempt(1, 0));
    assert_eq!(rig.queue(), ["1 NF NodeDown n1"]);
}

#[test]
fn an_unexpected_reboot_keeps_a_node_down() {
    let mut rig = Rig::new("ReturnToService=1");
    rig.submit(|_| {});
    let now = rig.now;
    rig.register("n1", |node| (node.incarnation, node.agent.booted) = (2, now));
    assert_eq!(
        (rig.queue(), rig.node_state("n1")),
        (vec!["1 R n2".into()], "DOWN Node unexpectedly rebooted".into())
    );
}

#[test]
fn a_node_is_believed_only_about_its_own_jobs() {
    let mut rig = Rig::new("");
    rig.submit(|_| {});
    rig.end_script("n2", attempt(1, 0), StepOutcome::Exited(ExitStatus::SUCCESS));
    rig.release("n2", attempt(1, 0));
    assert_eq!(rig.queue(), ["1 R n1"]);
}

#[test]
fn a_node_short_of_gpus_is_drained_until_it_has_them_and_is_resumed() {
    let mut rig = Rig::new("NodeName=n1 CPUs=4 RealMemory=4000 Gres=gpu:h100:8");
    rig.register("n1", |node| node.gpus.truncate(7));
    assert_eq!(
        rig.node_state("n1"),
        "IDLE+DRAIN+INVALID_REG gres/gpu count reported lower than configured (7 < 8)"
    );
    rig.submit(|job| Arc::make_mut(&mut job.spec.resources).gres_per_node = vec![Gres::gpus(None, 8)]);
    assert_eq!(set_state(&mut rig, "n1", NodeTransition::Resume), Err(RejectionKind::InvalidNodeState));
    rig.register("n1", |_| {});
    set_state(&mut rig, "n1", NodeTransition::Resume).unwrap();
    assert_eq!(rig.queue(), ["1 R n1"]);
}

#[test]
fn with_alloc_the_script_waits_for_every_prolog() {
    let mut rig = Rig::new("Prolog=/bin/true\nPrologFlags=Alloc");
    (0..2).for_each(|_| _ = rig.submit(two_nodes));
    assert!(!rig.outgoing().iter().any(|line| line.contains("launch")));
    rig.report("n2", Report::PrologEnded(PrologEnded { attempt: attempt(1, 0), succeeded: true }));
    assert_eq!(rig.outgoing(), ["n1 launch 1-0"]);
    rig.report("n2", Report::PrologEnded(PrologEnded { attempt: attempt(2, 0), succeeded: false }));
    ["n1", "n2"].into_iter().for_each(|node| rig.release(node, attempt(2, 0)));
    assert_eq!(rig.queue()[1], "2 PD launch failed requeued held");
    assert_eq!(rig.node_state("n2"), "MIXED+DRAIN Prolog error");
}

#[test]
fn only_so_many_gpu_jobs_launch_at_once() {
    let mut rig =
        Rig::new("NodeName=n1 CPUs=4 RealMemory=4000 Gres=gpu:8\nSchedulerParameters=max_gpu_job_launch=1");
    (0..2).for_each(|_| {
        _ = rig.submit(|job| Arc::make_mut(&mut job.spec.resources).gres_per_node = vec![Gres::gpus(None, 1)])
    });
    assert_eq!(rig.queue(), ["1 R Prolog n1", "2 PD Resources"]);
    rig.report("n1", Report::PrologEnded(PrologEnded { attempt: attempt(1, 0), succeeded: true }));
    assert_eq!(rig.queue(), ["1 R n1", "2 R Prolog n1"]);
}

#[test]
fn removing_a_node_requeues_its_jobs_and_leaves_the_others_running() {
    let mut rig = Rig::new("");
    rig.submit(|job| Arc::make_mut(&mut job.spec.resources).cpus_per_task = Some(4));
    rig.submit(|_| {});
    rig.call(|machine| machine.reconfigure(&caller(ROOT), config("NodeName=n[2-3] CPUs=4 RealMemory=4000")))
        .unwrap();
    assert_eq!(rig.queue(), ["1 PD Resources", "2 R n2"]);
    assert_eq!(rig.outgoing().last().unwrap(), "n1 terminate 1-0 Superseded");
    rig.register("n3", |_| {});
    assert_eq!(rig.queue(), ["1 R n3", "2 R n2"]);
}

#[test]
fn a_partition_edit_outlasts_a_restart_but_not_a_reconfigure() {
    let mut rig = Rig::new("");
    let settings = vec![Setting { key: "State".into(), value: "DOWN".into() }];
    let edit = PartitionEdit { kind: EditKind::Update, name: "main".into(), settings };
    rig.call(|machine| machine.edit_partition(&caller(ROOT), edit)).unwrap();
    rig.submit(|_| {});
    rig.restart();
    rig.register("n1", |_| {});
    assert_eq!(rig.queue(), ["1 PD PartitionDown"]);
    rig.call(|machine| machine.reconfigure(&caller(ROOT), config(""))).unwrap();
    assert_eq!(rig.queue(), ["1 R n1"]);
}

#[test]
fn a_job_on_a_node_set_down_restarts_only_once_it_has_stopped_or_had_time_to() {
    for node_answers in [true, false] {
        let mut rig = Rig::new("KillWait=10");
        rig.submit(|_| {});
        set_state(&mut rig, "n1", NodeTransition::Down).unwrap();
        rig.pass(14);
        assert_eq!(rig.queue(), ["1 CG n1"]);
        if node_answers {
            rig.release("n1", attempt(1, 0))
        } else {
            rig.pass(1)
        }
        assert_eq!(rig.queue(), ["1 R n2"]);
    }
}

#[test]
fn setting_a_node_down_frees_a_job_that_is_stuck_completing() {
    let mut rig = Rig::new("");
    rig.submit(|_| {});
    rig.command(ROOT, "1", JobAction::Cancel).unwrap();
    set_state(&mut rig, "n1", NodeTransition::Down).unwrap();
    assert_eq!(rig.queue(), ["1 CA n1"]);
}

#[test]
fn a_controller_that_hears_no_node_at_all_requeues_nothing() {
    let mut rig = Rig::new("NodeName=n[1-3] CPUs=4 RealMemory=4000\nSlurmdTimeout=20");
    rig.submit(|_| {});
    rig.alive.clear();
    rig.pass(99);
    rig.register("n2", |_| {});
    rig.pass(7);
    assert_eq!(rig.queue(), ["1 R n1"]);
    rig.pass(1);
    assert_eq!(rig.queue(), ["1 R n2"]);
}
