use std::time::Duration;

use sluice_model::agent::{Report, StepEnded, StepOutcome, Usage};
use sluice_model::command::{JobAction, JobChanges, NodeChanges, NodeTransition, SignalRequest};
use sluice_model::ids::{JobId, StepId};
use sluice_model::rejection::RejectionKind;
use sluice_model::signal::{Signal, SignalScope};
use sluice_model::spec::Holder;
use sluice_model::statistics::{Extreme, Spread, TaskStatistics};
use sluice_model::step::{AccessRequest, Purpose, StepAsk, StepKind, StepRequest};
use sluice_model::time::TimeLimit;

use super::components::submit_on;
use super::rig::{ALICE, ROOT, Rig, attempt, caller, config};
use super::srun::{ask, exited, whole_cluster};
use crate::machine::{News, Parting};

const NOTHING: [&str; 0] = [];
const BOTH: [&str; 2] = ["n1", "n2"];

/// Job 1 holds the whole cluster.
pub fn allocated(settings: &str) -> Rig {
    let mut rig = Rig::new(settings);
    rig.allocate(Holder::Nobody, whole_cluster);
    rig.outgoing();
    rig
}

fn overlapping(nodes: u32) -> StepAsk {
    let mut ask = ask("1", nodes, nodes);
    ask.shape.kind = StepKind::Overlapping;
    ask
}

#[test]
fn a_step_ends_when_all_its_nodes_have_reported_with_the_worst_exit_and_the_sum_of_their_usage() {
    let mut rig = allocated("");
    let srun = rig.srun(ask("1", 2, 4));
    assert_eq!(rig.heard(srun), ["created 0 n1.example:0-1 n2.example:2-3"]);
    for (node, outcome, rank) in [("n2", exited(3, 0), 2), ("n2", exited(9, 0), 2), ("n1", exited(0, 15), 0)]
    {
        assert_eq!(rig.heard(srun), NOTHING);
        let memory = Spread::of(Extreme { value: 100 + u64::from(rank), rank, node: rank / 2 });
        let per_task = Some(TaskStatistics { tasks: 2, resident_bytes: memory, ..TaskStatistics::default() });
        let usage = Some(Usage { user_cpu_us: 5, max_rss_bytes: memory.total, per_task, ..Usage::default() });
        let report =
            StepEnded { attempt: attempt(1, 0), step: StepId::Numbered(0), outcome, ended: rig.now, usage };
        rig.report(node, Report::StepEnded(report.into()));
    }
    assert_eq!(rig.heard(srun), ["Ended"]);
    assert_eq!(rig.ended_steps(), ["1.0 FAILED 3:0"]);
    let usage = rig.step_ledger.last().unwrap().usage.unwrap();
    let tasks = usage.per_task.unwrap();
    assert_eq!(
        (usage.user_cpu_us, usage.max_rss_bytes, tasks.tasks, tasks.resident_bytes.most.rank),
        (10, 102, 4, 2)
    );
    assert_eq!(rig.ledger.last().unwrap().derived_exit.to_string(), "3:0");
}

#[test]
fn each_outcome_has_slurms_state() {
    let mut rig = allocated("");
    let outcomes = [
        exited(0, 0),
        exited(0, 11),
        StepOutcome::OutOfMemory,
        StepOutcome::JobFault("no file".into()),
        StepOutcome::Abandoned,
        StepOutcome::NeverStarted,
    ];
    for (step, outcome) in (0..).zip(outcomes) {
        rig.srun(ask("1", 1, 1));
        rig.end_step(BOTH[step as usize % 2], attempt(1, 0), step, outcome);
    }
    let states = [
        "1.0 COMPLETED 0:0",
        "1.1 CANCELLED 0:11",
        "1.2 OUT_OF_MEMORY 0:125",
        "1.3 FAILED 0:53",
        "1.4 CANCELLED by 1000 0:9",
        "1.5 CANCELLED 0:0",
    ];
    assert_eq!(rig.ended_steps(), states);
}

#[test]
fn waiting_steps_start_in_order_as_room_frees_and_one_whose_srun_has_gone_never_does() {
    let mut rig = allocated("");
    let [_, gone, second, third] = [(); 4].map(|()| rig.srun(ask("1", 2, 8)));
    rig.hang_up(gone, Parting::Died);
    rig.end_step("n1", attempt(1, 0), 0, exited(0, 0));
    assert_eq!(rig.heard(second), ["waiting"]);
    rig.call(|machine| machine.reconfigure(&caller(ROOT), config(""))).unwrap();
    rig.end_step("n2", attempt(1, 0), 0, exited(0, 0));
    assert_eq!(rig.heard(second), ["created 1 n1.example:0-3 n2.example:4-7"]);
    rig.command(ALICE, "1", JobAction::Cancel).unwrap();
    assert_eq!(rig.heard(third), ["waiting", "refused AlreadyDone"]);
    assert_eq!(rig.heard(second), ["Terminating(Cancelled)"]);
    BOTH.iter().for_each(|node| rig.release(node, attempt(1, 0)));
    assert_eq!(rig.heard(second), ["Ended"]);
    assert_eq!(rig.ended_steps(), ["1.0 COMPLETED 0:0", "1.1 CANCELLED 0:0"]);
}

#[test]
fn a_repeated_request_makes_one_step_across_a_restart() {
    let mut rig = allocated("");
    let request = rig.step_request(vec![ask("1", 1, 1)]);
    rig.send_step(&request);
    rig.restart();
    let repeated = rig.send_step(&request);
    assert_eq!(rig.heard(repeated), ["waiting"]);
    rig.register("n1", |node| node.address = "moved".into());
    assert_eq!(rig.heard(repeated), ["created 0 moved:0"]);

    let resumed = StepRequest { resumed: Some(StepId::Numbered(0)), ..request };
    let following = rig.send_step(&resumed);
    assert_eq!((rig.heard(repeated), rig.heard(following)), (vec!["replaced".into()], vec![]));
    rig.end_step("n1", attempt(1, 0), 0, exited(0, 0));
    let late = rig.send_step(&resumed);
    assert_eq!([rig.heard(following), rig.heard(late)], [["Ended"], ["Ended"]]);
    assert_eq!(rig.ended_steps(), ["1.0 COMPLETED 0:0"]);
}

#[test]
fn a_step_is_killed_when_its_srun_dies_but_only_kept_from_starting_when_it_is_cut_off() {
    let mut rig = allocated("InactiveLimit=10");
    let [dead, cut_off] = [(); 2].map(|()| rig.srun(overlapping(1)));
    rig.hang_up(dead, Parting::Died);
    rig.hang_up(cut_off, Parting::CutOff);
    let ends_in =
        |orders: Vec<String>, end: &str| assert!(orders.len() == 1 && orders[0].ends_with(end), "{orders:?}");
    ends_in(rig.outgoing(), "terminate 1-0.0 Cancelled");
    rig.pass(10);
    ends_in(rig.outgoing(), "revoke 1-0.1");
    rig.command(ALICE, "1.0", JobAction::Cancel).unwrap();
    ends_in(rig.outgoing(), "kill 1-0.0 Cancelled");
}

#[test]
fn a_node_that_was_away_gets_a_steps_signals_and_its_termination() {
    let mut rig = allocated("");
    let srun = rig.srun(ask("1", 2, 2));
    rig.heard(srun);
    rig.call(|machine| machine.disconnect("n2"));
    let signal = JobAction::Signal(SignalRequest { signal: Signal(10), scope: SignalScope::Steps });
    assert_eq!(rig.command(1001, "1.0", JobAction::Cancel), Err(RejectionKind::AccessDenied));
    assert_eq!(rig.command(ALICE, "1.7", JobAction::Cancel), Err(RejectionKind::InvalidJobId));
    rig.command(ALICE, "1.0", signal).unwrap();
    rig.command(ROOT, "1.0", JobAction::Cancel).unwrap();
    assert_eq!(rig.outgoing(), ["n1 signal 1-0.0 USR1", "n1 kill 1-0.0 Cancelled"]);
    assert_eq!(rig.heard(srun), ["Terminating(Cancelled)"]);
    rig.restart();
    rig.register("n2", |node| node.held = vec![attempt(1, 0)]);
    assert_eq!(rig.outgoing(), ["n2 allocate 1-0", "n2 signal 1-0.0 USR1", "n2 kill 1-0.0 Cancelled"]);
    rig.register("n1", |node| node.held = vec![attempt(1, 0)]);
    BOTH.iter().for_each(|node| rig.end_step(node, attempt(1, 0), 0, exited(0, 9)));
    assert_eq!(
        (rig.ended_steps(), rig.queue()),
        (vec!["1.0 CANCELLED by 0 0:9".into()], vec!["1 R n[1-2]".into()])
    );
}

#[test]
fn a_steps_time_limit_can_change_and_does_not_count_suspension() {
    let mut rig = allocated("");
    rig.srun(StepAsk { time_limit: Some(TimeLimit(5)), ..ask("1", 1, 1) });
    let shorter = JobChanges { add_minutes: Some(-4), ..JobChanges::default() };
    rig.command(ALICE, "1.0", JobAction::Update(shorter.into())).unwrap();
    rig.pass(30);
    rig.command(ROOT, "1", JobAction::Suspend).unwrap();
    let waiting = rig.srun(overlapping(1));
    rig.pass(100);
    assert_eq!(rig.heard(waiting), ["waiting"]);
    rig.command(ROOT, "1", JobAction::Resume).unwrap();
    assert!(rig.heard(waiting)[0].starts_with("created 1"));
    rig.outgoing();
    rig.pass(29);
    assert_eq!(rig.outgoing(), NOTHING);
    rig.pass(1);
    assert_eq!(rig.outgoing(), ["n1 terminate 1-0.0 TimeLimit"]);
    rig.end_step("n1", attempt(1, 0), 0, exited(0, 15));
    assert_eq!(rig.ended_steps(), ["1.0 TIMEOUT 0:15"]);
}

#[test]
fn a_step_that_ended_in_time_while_the_controller_was_away_did_not_time_out() {
    let mut rig = allocated("");
    rig.srun(StepAsk { time_limit: Some(TimeLimit(1)), ..ask("1", 1, 1) });
    let ended = rig.now + Duration::from_secs(30);
    rig.now = rig.now + Duration::from_secs(100);
    rig.restart();
    rig.register("n1", |node| node.held = vec![attempt(1, 0)]);
    let report = StepEnded {
        attempt: attempt(1, 0),
        step: StepId::Numbered(0),
        outcome: exited(0, 0),
        ended,
        usage: None,
    };
    rig.report("n1", Report::StepEnded(report.into()));
    assert_eq!(rig.ended_steps(), ["1.0 COMPLETED 0:0"]);
}

#[test]
fn a_lost_node_ends_the_steps_on_it_unless_they_are_no_kill() {
    let mut rig = Rig::new("SlurmdTimeout=20");
    rig.allocate(Holder::Nobody, |job| {
        whole_cluster(job);
        job.spec.no_kill = true;
    });
    let [frail, hardy] = [false, true].map(|no_kill| rig.srun(StepAsk { no_kill, ..overlapping(2) }));
    rig.news.clear();
    rig.outgoing();
    rig.alive.retain(|node| node != "n1");
    rig.pass(20);
    assert_eq!(rig.heard(frail), ["NodeLost(\"n1\")", "Terminating(NodeFailure)"]);
    assert_eq!(rig.heard(hardy), ["NodeLost(\"n1\")"]);
    assert_eq!(rig.outgoing(), ["n1 terminate 1-0 NodeFailure", "n2 terminate 1-0.0 NodeFailure"]);
    rig.end_step("n2", attempt(1, 0), 0, exited(0, 9));
    let next = rig.srun(overlapping(1));
    assert_eq!(
        (rig.heard(frail), rig.heard(next)),
        (vec!["Ended".into()], vec!["created 2 n2.example:0".into()])
    );
}

#[test]
fn srun_hears_first_which_node_was_set_down_though_it_still_answers() {
    let mut rig = allocated("");
    let srun = rig.srun(ask("1", 2, 2));
    rig.heard(srun);
    let (state, reason) = (Some(NodeTransition::Down), Some("test".into()));
    let changes = NodeChanges { nodes: vec!["n2".into()], state, reason, ..NodeChanges::default() };
    rig.call(|machine| machine.update_nodes(&caller(ROOT), &changes)).unwrap();
    assert_eq!(rig.heard(srun), ["NodeLost(\"n2\")", "Terminating(NodeFailure)"]);
}

#[test]
fn a_step_that_cannot_start_on_one_node_is_ended_on_the_others() {
    let mut rig = allocated("");
    rig.srun(ask("1", 2, 2));
    rig.end_step("n2", attempt(1, 0), 0, StepOutcome::NodeFault("no cgroup".into()));
    assert_eq!(rig.outgoing(), ["n1 terminate 1-0.0 Cancelled"]);
    rig.end_step("n1", attempt(1, 0), 0, exited(0, 9));
    assert_eq!(rig.ended_steps(), ["1.0 FAILED 0:53"]);
    assert_eq!(rig.node_state("n2"), "ALLOCATED+DRAIN no cgroup");
}

#[test]
fn the_parts_of_a_step_start_together_under_one_number_and_end_together() {
    let mut rig = Rig::new("");
    submit_on(&mut rig, &BOTH, |_| {}).unwrap();
    rig.srun(ask("1+1", 1, 1));
    let request = rig.step_request(vec![ask("1+0", 1, 1), ask("1+1", 1, 1)]);
    let both = rig.send_step(&request);
    assert_eq!((rig.heard(both), rig.machine.state().steps.len()), (vec!["waiting".into()], 1));
    rig.end_step("n2", attempt(2, 0), 0, exited(0, 0));
    assert_eq!(rig.heard(both), ["created 1 n1.example:0 n2.example:1"]);

    rig.outgoing();
    rig.command(ALICE, "1+1.1", JobAction::Cancel).unwrap();
    assert_eq!(rig.outgoing(), ["n1 kill 1-0.1 Cancelled", "n2 kill 2-0.1 Cancelled"]);
    rig.end_step("n1", attempt(1, 0), 1, exited(0, 9));
    assert_eq!(rig.heard(both), ["Terminating(Cancelled)"]);
    rig.end_step("n2", attempt(2, 0), 1, exited(0, 9));
    assert_eq!(rig.heard(both), ["Ended"]);
}

#[test]
fn the_sites_limits_and_a_jobs_owner_are_respected() {
    let mut rig = allocated("MaxStepCount=1");
    let (listener, request) = (rig.new_listener(), rig.step_request(vec![overlapping(1)]));
    rig.call(|machine| machine.run_step(listener, &caller(ROOT), request));
    assert_eq!(rig.heard(listener), ["refused AccessDenied"]);

    rig.submit(whole_cluster);
    rig.call(|machine| machine.reconfigure(&caller(ROOT), config("MaxStepCount=1\nMaxTasksPerNode=3")))
        .unwrap();
    let asks = [ask("1", 1, 4), ask("2", 1, 1), ask("9", 1, 1), ask("1", 1, 1), overlapping(1)];
    let heard = asks.map(|ask| {
        let srun = rig.srun(ask);
        rig.heard(srun).remove(0)
    });
    assert_eq!(
        heard,
        [
            "refused InvalidTaskCount",
            "refused JobPending",
            "refused InvalidJobId",
            "created 0 n1.example:0",
            "refused StepLimit"
        ]
    );
}

#[test]
fn no_two_steps_on_a_node_have_the_same_port_whatever_their_jobs() {
    let mut rig = Rig::new("MpiParams=ports=12000-12002");
    (0..2).for_each(|_| _ = rig.allocate(Holder::Nobody, |_| {}));
    let [too_many, first, second] = [("1", 4), ("1", 0), ("2", 2)]
        .map(|(job, count)| rig.srun(StepAsk { ports: Some(count), ..ask(job, 1, 1) }));
    assert_eq!([rig.heard(too_many), rig.heard(second)], [["refused TooManyPorts"], ["waiting"]]);
    rig.end_step("n1", attempt(1, 0), 0, exited(0, 0));
    for srun in [first, second] {
        let News::Created(voucher) = &rig.news[&srun][0] else { panic!("{:?}", rig.news) };
        assert_eq!(voucher.permit.parts[0].ports.to_string(), "12000-12001");
    }
}

#[test]
fn a_ticket_to_a_running_step_is_for_its_owner_and_names_only_its_nodes() {
    let mut rig = Rig::new("");
    rig.submit(whole_cluster);
    rig.srun(ask("1", 1, 1));
    let access = |uid, job: &str, purpose| {
        let request = AccessRequest { job: job.parse().unwrap(), purpose, key: vec![0; 32].into() };
        let voucher = rig.machine.state().access(&caller(uid), request, rig.now).map_err(|why| why.kind)?;
        Ok((voucher.permit.user.0, voucher.permit.parts[0].step.to_string(), voucher.permit.peers().count()))
    };
    assert_eq!(access(ALICE, "1.0", Purpose::Attach), Ok((ALICE, "0".into(), 1)));
    assert_eq!(access(ROOT, "1.batch", Purpose::Measure), Ok((ALICE, "batch".into(), 1)));
    assert_eq!(access(ALICE, "1", Purpose::Broadcast), Ok((ALICE, "extern".into(), 2)));
    assert_eq!(access(1001, "1.0", Purpose::Attach), Err(RejectionKind::AccessDenied));
    assert_eq!(access(ALICE, "1.0", Purpose::Launch), Err(RejectionKind::InvalidRequest));
    assert_eq!(access(ALICE, "1.1", Purpose::Measure), Err(RejectionKind::InvalidJobId));

    let pages = std::sync::Arc::new(rig.machine.snapshot()).step_pages(
        Default::default(),
        Default::default(),
        rig.now,
    );
    let listed: Vec<_> =
        pages.flat_map(|page| page.steps).map(|view| (view.record.attempt.job, view.record.step)).collect();
    assert_eq!(listed, [(JobId(1), StepId::Batch), (JobId(1), StepId::Numbered(0))]);
}
