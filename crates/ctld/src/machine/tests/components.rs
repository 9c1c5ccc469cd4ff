//! Heterogeneous jobs, and jobs that shrink.

use std::sync::Arc;

use sluice_model::accounting::HistoryEntry;
use sluice_model::agent::{PrologEnded, Report, StepOutcome};
use sluice_model::command::{JobAction, JobChanges, Replacement};
use sluice_model::ids::{RequestId, Uid};
use sluice_model::job::{JobState, Owner};
use sluice_model::rejection::RejectionKind;
use sluice_model::signal::ExitStatus;
use sluice_model::spec::{JobSpec, Submission};

use super::rig::{ALICE, ROOT, Rig, attempt, caller};
use crate::machine::Applicant;
use crate::record::Blob;

/// One component for each of these nodes.
pub fn submit_on(
    rig: &mut Rig,
    nodes: &[&str],
    adjust: impl Fn(&mut Submission),
) -> Result<u32, RejectionKind> {
    let owner = Owner { uid: Uid(ALICE), ..Owner::default() };
    let applicant = Applicant::new(caller(ALICE), owner.into());
    let component = |node: &&str| {
        let spec = JobSpec { work_dir: "/".into(), ..JobSpec::default() };
        let mut submission = Submission { spec, ..Submission::default() };
        Arc::make_mut(&mut submission.spec.resources).required_nodes = vec![(*node).into()];
        adjust(&mut submission);
        submission
    };
    let blobs = [Blob::new(b"#!/bin/sh".to_vec()), Blob::new(Vec::new())];
    let (request, submissions) = (RequestId(fastrand::u64(..)), nodes.iter().map(component).collect());
    let submitted = rig.call(|machine| machine.submit_components(&applicant, request, submissions, blobs));
    submitted.map(|submitted| submitted.job.0).map_err(|rejection| rejection.kind)
}

fn resize(changes: JobChanges) -> JobAction {
    JobAction::Update(changes.into())
}

#[test]
fn all_components_are_taken_in_or_none() {
    let mut rig = Rig::new("");
    assert_eq!(submit_on(&mut rig, &["n1", "nowhere"], |_| {}), Err(RejectionKind::InvalidNodeName));
    assert!(rig.queue().is_empty());
    assert_eq!(
        submit_on(&mut rig, &["n1", "n2"], |job| job.dependency = "singleton".parse().unwrap()),
        Ok(1)
    );
    assert_eq!(rig.outgoing(), ["n2 allocate 2-0", "n1 allocate 1-0", "n1 launch 1-0"]);
}

#[test]
fn the_script_waits_for_every_hold_and_prolog_and_its_end_is_everyones() {
    let mut rig = Rig::new("Prolog=/bin/true\nPrologFlags=Alloc");
    submit_on(&mut rig, &["n1", "n2"], |job| job.hold = true).unwrap();
    assert_eq!(rig.command(ALICE, "1+1", JobAction::Cancel), Err(RejectionKind::LoneComponent));
    rig.command(ALICE, "1+0", JobAction::Release).unwrap();
    rig.restart();
    assert_eq!(rig.queue(), ["1 PD", "2 PD JobHeldUser"]);
    ["n1", "n2"].into_iter().for_each(|node| rig.register(node, |_| {}));
    rig.command(ALICE, "1", JobAction::Release).unwrap();
    assert_eq!(rig.outgoing(), ["n2 allocate 2-0", "n1 allocate 1-0"]);
    rig.report("n2", Report::PrologEnded(PrologEnded { attempt: attempt(2, 0), succeeded: true }));
    rig.end_script("n1", attempt(1, 0), StepOutcome::Exited(ExitStatus { code: 3, signal: 0 }));
    assert_eq!(rig.outgoing(), ["n1 launch 1-0", "n2 terminate 2-0 Finished"]);
    rig.release("n2", attempt(2, 0));
    assert_eq!(rig.queue(), ["1 CG NonZeroExitCode n1", "2 F NonZeroExitCode n2"]);
}

#[test]
fn a_cancelled_component_ends_alone_and_comes_back_with_a_requeue() {
    let mut rig = Rig::new("MinJobAge=2\nSchedulerParameters=requeue_delay=0");
    submit_on(&mut rig, &["n1", "n2"], |_| {}).unwrap();
    assert_eq!(rig.command(ROOT, "2", JobAction::Suspend), Err(RejectionKind::LoneComponent));
    rig.command(ALICE, "1+1", JobAction::Cancel).unwrap();
    rig.release("n2", attempt(2, 0));
    rig.pass(10);
    assert_eq!(rig.queue(), ["1 R n1", "2 CA n2"]);
    rig.command(ALICE, "1", JobAction::Requeue(Default::default())).unwrap();
    assert_eq!(rig.queue(), ["1 CG n1", "2 PD"]);
    rig.release("n1", attempt(1, 0));
    assert_eq!(rig.queue(), ["1 R n1", "2 R n2"]);
    rig.command(ALICE, "1", JobAction::Cancel).unwrap();
    assert_eq!(rig.queue(), ["1 CG n1", "2 CG n2"]);
}

#[test]
fn a_node_that_is_given_back_takes_work_once_it_is_clear_and_is_charged_until_then() {
    let mut rig = Rig::new("");
    let two_nodes = |job: &mut Submission| Arc::make_mut(&mut job.spec.resources).min_nodes = Some(2);
    rig.submit(two_nodes);
    rig.pass(10);
    let only = |node: &str| JobChanges {
        required_nodes: Some(Replacement { items: vec![node.into()] }),
        ..Default::default()
    };
    assert_eq!(rig.command(ALICE, "1", resize(only("n2"))), Err(RejectionKind::InvalidNodeName));
    rig.outgoing();
    rig.command(ALICE, "1", resize(only("n1"))).unwrap();
    assert_eq!(rig.outgoing()[0], "n2 terminate 1-0 Superseded");
    let grown = JobChanges { min_nodes: Some(2), ..Default::default() };
    assert_eq!(rig.command(ALICE, "1", resize(grown)), Err(RejectionKind::JobNotPending));

    let attempt_record = rig.ledger.last().unwrap().clone();
    let sizes = HistoryEntry {
        cluster: String::new(),
        attempt: attempt_record,
        steps: Vec::new(),
        profiles: Vec::new(),
    }
    .by_size();
    let [before, after] = [0, 1].map(|size| &sizes[size].attempt);
    assert_eq!((before.state, before.allocated.nodes, &*before.node_list), (JobState::Resizing, 2, "n[1-2]"));
    assert_eq!((after.start, after.allocated.nodes, &*after.node_list), (before.end, 1, "n1"));

    rig.submit(two_nodes);
    assert!(rig.queue()[1].starts_with("2 PD"));
    rig.release("n2", attempt(1, 0));
    assert_eq!(rig.queue(), ["1 R n1", "2 R n[1-2]"]);
}

#[test]
fn components_that_never_fit_together_are_refused() {
    let mut rig = Rig::new("");
    let three_cpus = |job: &mut Submission| Arc::make_mut(&mut job.spec.resources).cpus_per_task = Some(3);
    assert_eq!(submit_on(&mut rig, &["n1", "n1"], three_cpus), Err(RejectionKind::NodeConfigUnavailable));
    assert_eq!(submit_on(&mut rig, &["n1", "n1"], |_| {}), Ok(1));
}

#[test]
fn the_script_starts_when_the_component_that_it_waited_for_is_cancelled() {
    let mut rig = Rig::new("Prolog=/bin/true\nPrologFlags=Alloc");
    submit_on(&mut rig, &["n1", "n2"], |_| {}).unwrap();
    rig.outgoing();
    rig.command(ALICE, "1+1", JobAction::Cancel).unwrap();
    assert_eq!(rig.outgoing(), ["n2 terminate 2-0 Cancelled", "n1 launch 1-0"]);
}
