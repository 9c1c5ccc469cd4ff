//! Usage through restarts, reconfiguring, resets and lost nodes.

use std::time::Duration;

use sluice_model::accounts::{Association, NORMAL_QOS, Qos, Registry, UsageReset};
use sluice_model::agent::{Report, StepEnded, StepOutcome};
use sluice_model::command::{JobAction, JobChanges};
use sluice_model::ids::{AssociationId, JobId, QosId, StepId};
use sluice_model::signal::ExitStatus;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::usage::Bearer;

use super::rig::{ROOT, Rig, attempt, caller, config};

const NO_DECAY: &str = "PriorityDecayHalfLife=0";
const ALICE: Bearer = Bearer::Association(AssociationId(2));

fn site(settings: &str) -> Rig {
    let mut rig = Rig::new(settings);
    let cluster = rig.machine.state().header.cluster.clone();
    let root =
        Association { id: AssociationId(1), cluster, account: "root".into(), ..Association::default() };
    let (user, parent) = (Some("alice".into()), Some(root.id));
    let alice = Association { id: AssociationId(2), user, parent, is_default: true, ..root.clone() };
    let qos = vec![Qos::named(QosId(1), NORMAL_QOS)];
    let registry = Registry { version: 1, associations: vec![root, alice], qos, ..Registry::default() };
    rig.call(|machine| machine.set_registry(registry.into()));
    rig
}

/// Job 1, with a CPU on each of the two nodes.
fn start(rig: &mut Rig) {
    rig.submit(|submission| {
        let spec = &mut submission.spec;
        (spec.account, spec.no_kill) = (Some("root".into()), true);
        std::sync::Arc::make_mut(&mut spec.resources).min_nodes = Some(2);
    });
}

fn report_after_restart(rig: &mut Rig, ended: Timestamp) {
    rig.restart();
    rig.register("n1", |_| {});
    let (attempt, outcome) = (attempt(1, 0), StepOutcome::Exited(ExitStatus::SUCCESS));
    let report = StepEnded { attempt, step: StepId::Batch, outcome, ended, usage: None };
    rig.report("n1", Report::StepEnded(report.into()));
}

fn raw(rig: &Rig) -> u64 {
    rig.machine.snapshot().outlook.usage.raw(ALICE, rig.now).round() as u64
}

#[test]
fn usage_is_counted_once_through_restarts_and_reconfiguring() {
    let mut rig = site(NO_DECAY);
    start(&mut rig);
    rig.pass(10);
    rig.restart();
    rig.pass(10);
    rig.call(|machine| machine.reconfigure(&caller(ROOT), config(NO_DECAY))).unwrap();
    rig.pass(10);
    rig.restart();
    assert_eq!(raw(&rig), 60);
    ["n1", "n2"].into_iter().for_each(|node| rig.register(node, |_| {}));
    rig.finish("1", 0);
    rig.pass(10);
    rig.restart();
    assert_eq!(raw(&rig), 60);
}

#[test]
fn a_job_that_is_reported_late_is_charged_to_its_real_end() {
    let mut rig = site(NO_DECAY);
    start(&mut rig);
    rig.pass(10);
    let ended = rig.now;
    rig.pass(20);
    report_after_restart(&mut rig, ended);
    assert_eq!(raw(&rig), 20);
}

#[test]
fn so_is_one_that_is_requeued_or_was_thought_to_have_timed_out() {
    for (code, outage) in [(7, 20), (0, 600)] {
        let mut rig = site(&format!("{NO_DECAY}\nRequeueExit=7"));
        start(&mut rig);
        let changes = JobChanges { time_limit: Some(TimeLimit(1)), ..JobChanges::default() };
        rig.command(ROOT, "1", JobAction::Update(changes.into())).unwrap();
        rig.pass(10);
        let ended = rig.now;
        rig.now = rig.now + Duration::from_secs(outage);
        rig.restart();
        rig.register("n1", |registration| registration.held = vec![attempt(1, 0)]);
        let outcome = StepOutcome::Exited(ExitStatus { code, signal: 0 });
        let report = StepEnded { attempt: attempt(1, 0), step: StepId::Batch, outcome, ended, usage: None };
        rig.report("n1", Report::StepEnded(report.into()));
        rig.restart();
        assert_eq!(raw(&rig), 20, "exit code {code}");
    }
}

#[test]
fn a_late_ending_refunds_nothing_from_before_a_reset() {
    let mut rig = site(NO_DECAY);
    start(&mut rig);
    rig.pass(10);
    let ended = rig.now;
    rig.pass(20);
    let mut registry = Registry::clone(&rig.machine.state().accounts.registry);
    registry.version += 1;
    registry.associations[1].usage_reset = Some(UsageReset { serial: 1, raw_usage: 100.0 });
    rig.call(|machine| machine.set_registry(registry.into()));
    rig.pass(5);
    report_after_restart(&mut rig, ended);
    assert_eq!(raw(&rig), 100);
}

#[test]
fn a_job_that_outlives_a_node_stops_paying_for_it() {
    let mut rig = site(NO_DECAY);
    start(&mut rig);
    rig.pass(10);
    rig.call(|machine| machine.lose_node(JobId(1), "n2"));
    rig.pass(10);
    assert_eq!(raw(&rig), 30);
}

#[test]
fn a_daily_reset_is_made_up_for_after_an_outage() {
    let mut rig = site("PriorityDecayHalfLife=0\nPriorityUsageResetPeriod=DAILY");
    start(&mut rig);
    let to_midnight = 86_400 - rig.now.seconds() as u64 % 86_400;
    rig.now = rig.now + Duration::from_secs(to_midnight + 86_400 + 7);
    rig.restart();
    rig.call(|_| {});
    assert_eq!(raw(&rig), 14);
}

#[test]
fn a_reset_period_of_now_acts_on_reconfiguring() {
    let mut rig = site(NO_DECAY);
    start(&mut rig);
    rig.pass(10);
    rig.call(|machine| machine.reconfigure(&caller(ROOT), config("PriorityUsageResetPeriod=NOW"))).unwrap();
    rig.pass(3);
    rig.restart();
    assert_eq!(raw(&rig), 6);
}
