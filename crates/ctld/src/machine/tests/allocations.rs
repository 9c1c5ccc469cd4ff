use sluice_model::access::{Caller, Witness};
use sluice_model::agent::{PrologEnded, Report};
use sluice_model::command::{JobAction, JobChanges, RequeueRequest, SignalRequest};
use sluice_model::ids::JobId;
use sluice_model::job::JobState;
use sluice_model::rejection::RejectionKind;
use sluice_model::signal::{Signal, SignalScope};
use sluice_model::spec::Holder;
use sluice_model::time::TimeLimit;

use super::components::submit_on;
use super::rig::{ALICE, ROOT, Rig, attempt, caller};
use super::srun::{ask, exited, whole_cluster};
use crate::machine::Parting;

const NOTHING: [&str; 0] = [];

#[test]
fn an_allocation_waits_starts_without_a_script_and_ends_as_its_holder_says() {
    let mut rig = Rig::new("");
    rig.submit(whole_cluster);
    let salloc = rig.allocate(Holder::Salloc, whole_cluster);
    assert_eq!(rig.heard(salloc), ["waiting Resources"]);
    rig.outgoing();
    rig.finish("1", 0);
    assert_eq!(rig.heard(salloc), ["started n[1-2]"]);
    assert_eq!(rig.outgoing(), ["n2 terminate 1-0 Finished", "n1 allocate 2-0", "n2 allocate 2-0"]);

    rig.give_back(2, 6);
    assert_eq!(rig.heard(salloc), ["ended FAILED"]);
    assert_eq!(rig.outgoing(), ["n1 terminate 2-0 Finished", "n2 terminate 2-0 Finished"]);
    ["n1", "n2"].iter().for_each(|node| rig.release(node, attempt(2, 0)));
    assert_eq!(rig.queue(), ["1 CD n[1-2]", "2 F NonZeroExitCode n[1-2]"]);
    assert_eq!(rig.ended_steps(), ["1.batch COMPLETED 0:0"]);
}

#[test]
fn an_allocation_ends_with_its_holder_unless_it_has_started_and_needs_none() {
    let mut rig = Rig::new("");
    let holders = [Holder::Srun, Holder::Nobody].map(|holder| rig.allocate(holder, |_| {}));
    let waiting = rig.allocate(Holder::Nobody, whole_cluster);
    holders.into_iter().chain([waiting]).for_each(|holder| rig.hang_up(holder, Parting::Died));
    rig.pass(400);
    let states: Vec<_> = rig.machine.state().jobs.values().map(|job| job.attempt_state()).collect();
    assert_eq!(states, [JobState::Cancelled, JobState::Running]);
    assert_eq!(
        rig.ledger.iter().rfind(|record| record.attempt.job.0 == 3).unwrap().state,
        JobState::Cancelled
    );
}

#[test]
fn a_holder_that_is_cut_off_has_time_to_call_again_and_longer_while_a_step_runs() {
    let mut rig = Rig::new("InactiveLimit=20");
    let holders = [(); 3].map(|()| rig.allocate(Holder::Salloc, |_| {}));
    rig.srun(ask("3", 1, 1));
    rig.hang_up(holders[0], Parting::CutOff);
    rig.restart();
    ["n1", "n2"].iter().for_each(|node| rig.register(node, |_| {}));
    rig.pass(19);
    let again = rig.attend(1);
    assert_eq!(rig.heard(again), ["started n1"]);
    rig.pass(25);
    assert_eq!(rig.queue(), ["1 R n1", "2 CG InactiveLimit n1", "3 R n1"]);
    rig.end_step("n1", attempt(3, 0), 0, exited(0, 0));
    rig.pass(20);
    assert_eq!(rig.queue()[2], "3 CG InactiveLimit n1");
}

#[test]
fn a_holder_is_not_blamed_while_the_controller_is_cut_off() {
    let mut rig = Rig::new("NodeName=n[1-3] CPUs=4 RealMemory=4000\nInactiveLimit=30\nSlurmdTimeout=20");
    let salloc = rig.allocate(Holder::Salloc, |_| {});
    rig.hang_up(salloc, Parting::CutOff);
    rig.alive.clear();
    rig.pass(100);
    for node in ["n1", "n2", "n3"] {
        rig.register(node, |node| node.held.extend((node.node == "n1").then_some(attempt(1, 0))));
    }
    rig.pass(29);
    assert_eq!(rig.queue(), ["1 R n1"]);
    rig.pass(1);
    assert_eq!(rig.queue(), ["1 CG InactiveLimit n1"]);
}

#[test]
fn a_holder_that_calls_again_hears_of_the_components_that_have_not_ended() {
    let mut rig = Rig::new("");
    submit_on(&mut rig, &["n1", "n2"], |job| job.spec.holder = Some(Holder::Salloc)).unwrap();
    rig.command(ALICE, "1+1", JobAction::Cancel).unwrap();
    let salloc = rig.attend(1);
    assert_eq!(rig.heard(salloc), ["started n1"]);
}

#[test]
fn the_death_of_a_call_that_has_been_replaced_ends_nothing() {
    let mut rig = Rig::new("");
    let first = rig.allocate(Holder::Salloc, |_| {});
    rig.attend(1);
    rig.hang_up(first, Parting::Died);
    assert_eq!(rig.heard(first), ["started n1", "replaced"]);
    assert_eq!(rig.queue(), ["1 R n1"]);
}

#[test]
fn an_allocation_is_never_requeued() {
    let mut rig = Rig::new("SlurmdTimeout=20");
    let salloc = rig.allocate(Holder::Salloc, |_| {});
    let requeue = JobAction::Requeue(RequeueRequest::default());
    assert_eq!(rig.command(ROOT, "1", requeue), Err(RejectionKind::BatchOnly));
    let to_script = JobAction::Signal(SignalRequest { signal: Signal::TERM, scope: SignalScope::BatchShell });
    assert_eq!(rig.command(ROOT, "1", to_script), Err(RejectionKind::NoScript));
    rig.alive.retain(|node| node != "n1");
    rig.pass(20);
    assert_eq!(rig.queue(), ["1 NF NodeDown n1"]);
    assert_eq!(rig.heard(salloc), ["started n1", "ended NODE_FAIL"]);
}

#[test]
fn a_holder_hears_of_messages_a_new_limit_and_the_time_limit() {
    let mut rig = Rig::new("");
    let salloc = rig.allocate(Holder::Salloc, |_| {});
    rig.command(ALICE, "1", JobAction::Notify("hello".into())).unwrap();
    for changes in [
        JobChanges { name: Some("other".into()), ..JobChanges::default() },
        JobChanges { time_limit: Some(TimeLimit(1)), ..JobChanges::default() },
    ] {
        rig.command(ALICE, "1", JobAction::Update(changes.into())).unwrap();
    }
    rig.pass(60);
    assert_eq!(rig.heard(salloc), ["started n1", "Message(\"hello\")", "started n1", "ended TIMEOUT"]);
}

fn end_prolog(rig: &mut Rig, node: &str, succeeded: bool) {
    rig.report(node, Report::PrologEnded(PrologEnded { attempt: attempt(1, 0), succeeded }));
}

#[test]
fn a_node_runs_its_prolog_before_its_first_step_and_only_then() {
    let mut rig = Rig::new("Prolog=/bin/true");
    let salloc = rig.allocate(Holder::Salloc, whole_cluster);
    assert_eq!(rig.heard(salloc), ["started n[1-2]"]);
    rig.outgoing();
    let first = rig.srun(ask("1", 1, 1));
    assert_eq!((rig.outgoing(), rig.heard(first)), (vec!["n1 allocate 1-0".into()], vec![]));
    end_prolog(&mut rig, "n1", true);
    assert_eq!(rig.heard(first), ["created 0 n1.example:0"]);
    rig.end_step("n1", attempt(1, 0), 0, exited(0, 0));

    let second = rig.srun(ask("1", 2, 2));
    assert_eq!(rig.outgoing(), ["n2 allocate 1-0"]);
    end_prolog(&mut rig, "n2", false);
    assert_eq!(rig.heard(second), ["refused AlreadyDone"]);
    assert_eq!(rig.heard(salloc), ["ended FAILED"]);
    assert_eq!(rig.node_state("n2"), "IDLE+COMPLETING+DRAIN Prolog error");
}

#[test]
fn under_prolog_flags_alloc_the_holder_waits_for_every_prolog() {
    let mut rig = Rig::new("Prolog=/bin/true\nPrologFlags=Contain");
    let salloc = rig.allocate(Holder::Salloc, whole_cluster);
    assert_eq!(rig.heard(salloc), ["waiting Prolog"]);
    end_prolog(&mut rig, "n1", true);
    assert_eq!(rig.heard(salloc), NOTHING);
    end_prolog(&mut rig, "n2", true);
    assert_eq!(rig.heard(salloc), ["started n[1-2]"]);
    rig.give_back(1, 0);
    ["n1", "n2"].iter().for_each(|node| rig.release(node, attempt(1, 0)));
    assert_eq!(rig.ended_steps(), ["1.extern COMPLETED 0:0"]);
}

#[test]
fn a_nodes_root_controls_only_roots_jobs_that_are_running_on_that_node() {
    let mut rig = Rig::new("");
    rig.submit(|_| {});
    let alices = rig.machine.state().jobs[&JobId(1)].record.clone();
    let mut roots = alices.clone();
    roots.owner = Default::default();
    let mut waiting = roots.clone();
    waiting.run = None;
    let root_on = |node: &str| Caller {
        witness: Witness::ComputeNode { node: node.into(), has_job: true },
        ..caller(ROOT)
    };
    let may = |node, job| rig.machine.state().check_control(&root_on(node), job).is_ok();
    assert_eq!(
        [may("n1", &roots), may("n2", &roots), may("n1", &waiting), may("n1", &alices)],
        [true, false, false, false]
    );
}
