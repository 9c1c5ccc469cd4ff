//! What one user's steps may cost the controller, and who may reach them.

use std::sync::Arc;

use sluice_model::agent::{Report, StepEnded};
use sluice_model::command::{JobAction, SignalRequest};
use sluice_model::ids::StepId;
use sluice_model::rejection::RejectionKind;
use sluice_model::signal::{Signal, SignalScope};
use sluice_model::step::{AccessRequest, Purpose, StepKind};

use super::rig::{ALICE, ROOT, attempt, caller};
use super::srun::{ask, exited};
use super::steps::allocated;
use crate::machine::{Parting, STARTS_PER_BATCH};

#[test]
fn a_step_that_is_named_twice_is_signalled_once() {
    let mut rig = allocated("");
    rig.srun(ask("1", 1, 1));
    let signal = JobAction::Signal(SignalRequest { signal: Signal(10), scope: SignalScope::Steps });
    rig.command(ALICE, "1.0,1+0.0,1.0", signal).unwrap();
    assert_eq!(rig.outgoing(), ["n1 signal 1-0.0 USR1"]);
}

#[test]
fn steps_that_one_batch_has_no_time_for_are_tried_in_the_next() {
    let mut rig = allocated("");
    rig.srun(ask("1", 2, 8));
    let mut calls = Vec::new();
    for tasks in 0..=STARTS_PER_BATCH as u32 {
        let mut ask = ask("1", 2, tasks + 2);
        Arc::make_mut(&mut ask.shape.resources).overcommit = true;
        calls.push((rig.new_listener(), rig.step_request(vec![ask])));
    }
    let last = calls[STARTS_PER_BATCH].0;
    rig.call(|machine| {
        calls.into_iter().for_each(|(id, request)| machine.run_step(id, &caller(ALICE), request))
    });
    rig.machine.plan_ahead();
    assert_eq!((rig.heard(last), rig.machine.next_wakeup()), (vec![], Some(rig.now)));
    rig.call(|_| {});
    assert_eq!(rig.heard(last), ["waiting"]);
    assert_ne!(rig.machine.next_wakeup(), Some(rig.now));
}

#[test]
fn unlike_steps_keep_their_order_and_a_repeated_call_waits_once() {
    let mut rig = allocated("");
    rig.srun(ask("1", 2, 8));
    let repeated = rig.step_request(vec![ask("1", 2, 8)]);
    let replaced = rig.send_step(&repeated);
    let [gone, first, second] = [8, 7, 8].map(|tasks| rig.srun(ask("1", 2, tasks)));
    let third = rig.send_step(&repeated);
    rig.hang_up(gone, Parting::Died);
    assert_eq!(rig.heard(replaced), ["waiting", "replaced"]);
    for (step, srun) in (0..).zip([first, second, third]) {
        assert_eq!(rig.heard(srun), ["waiting"]);
        ["n1", "n2"].iter().for_each(|node| rig.end_step(node, attempt(1, 0), step, exited(0, 0)));
        assert!(rig.heard(srun)[0].starts_with(&format!("created {}", step + 1)));
    }
}

#[test]
fn a_steps_lists_of_nodes_are_bounded_and_only_the_jobs_own_are_stored() {
    let mut rig = allocated("");
    let [long, short] = ["x".repeat(256), "other".into()].map(|name| {
        let mut ask = ask("1", 1, 1);
        Arc::make_mut(&mut ask.shape.resources).excluded_nodes = vec!["n1".into(), name, "n1".into()];
        rig.srun(ask)
    });
    assert_eq!([rig.heard(long), rig.heard(short)], [["refused TooLarge"], ["created 0 n2.example:0"]]);
    assert_eq!(rig.machine.state().steps.values().next().unwrap().resources.excluded_nodes, ["n1"]);
}

#[test]
fn a_step_is_counted_without_storing_its_job_again() {
    let mut rig = allocated("");
    rig.srun(ask("1", 1, 1));
    rig.end_step("n1", attempt(1, 0), 0, exited(0, 0));
    rig.restart();
    let (listener, request) = (rig.new_listener(), rig.step_request(vec![ask("1", 1, 1)]));
    rig.machine.run_step(listener, &caller(ALICE), request);
    let changes = rig.machine.finish_batch().changes;
    assert_eq!((changes.steps[0].step.to_string(), changes.jobs.len()), ("1".into(), 0));
}

#[test]
fn a_job_has_one_interactive_step_even_once_that_has_ended() {
    let mut rig = allocated("");
    let mut shell = ask("1", 1, 1);
    shell.shape.kind = StepKind::Interactive;
    let first = rig.srun(shell.clone());
    let step = StepId::Interactive;
    let end = StepEnded { attempt: attempt(1, 0), step, outcome: exited(0, 0), ended: rig.now, usage: None };
    rig.report("n1", Report::StepEnded(end.into()));
    assert_eq!(rig.heard(first), ["created interactive n1.example:0", "Ended"]);
    rig.restart();
    let second = rig.srun(shell);
    assert_eq!(rig.heard(second), ["refused Disabled"]);
}

#[test]
fn slurm_user_may_measure_a_step_but_not_act_as_its_owner() {
    let mut rig = allocated("SlurmUser=daemon");
    rig.srun(ask("1", 1, 1));
    let (state, denied) = (rig.machine.state(), Some(RejectionKind::AccessDenied));
    let refusals = |uid| {
        [Purpose::Measure, Purpose::Attach, Purpose::Broadcast].map(|purpose| {
            let request = AccessRequest { job: "1.0".parse().unwrap(), purpose, key: vec![0; 32].into() };
            state.access(&caller(uid), request, rig.now).err().map(|why| why.kind)
        })
    };
    assert_eq!([refusals(state.config.slurm_user.0), refusals(ROOT)], [[None, denied, denied], [None; 3]]);
}
