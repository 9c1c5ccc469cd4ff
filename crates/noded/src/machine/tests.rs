use sluice_model::agent::{SignalOrder, StepOutcome};
use sluice_model::signal::Signal;

use super::*;
use crate::fixtures::{attempt, grant, launch};

pub const STORE: StoreId = StoreId(5);
const WITH_EPILOG: Policy = Policy { has_epilog: true, serial_hooks: false, contain: false };

/// A machine whose effects come back as one line.
pub struct Story(pub Machine);

pub fn tell(effects: Vec<Effect>) -> String {
    let line = |effect| match effect {
        Effect::Send(Report::PrologEnded(report)) => {
            format!("report prolog {} {}", report.attempt, report.succeeded)
        }
        Effect::Send(Report::StepEnded(report)) => format!("report {} {}", report.step, report.attempt),
        Effect::Send(Report::Released(report)) if report.epilog_failed => {
            format!("release {} badly", report.attempt)
        }
        Effect::Send(Report::Released(report)) => format!("release {}", report.attempt),
        Effect::Send(Report::Drain(why)) => format!("drain {why}"),
        Effect::Send(other) => panic!("the machine sent {other:?}"),
        Effect::SaveGrant(_) | Effect::SaveTermination(_) | Effect::SaveAllegiance(_) => "save".into(),
        Effect::RenewIncarnation => "renew".into(),
        Effect::Erase(id) => format!("erase {id}"),
        Effect::Start(start) => format!("start {} {}", start.task, start.grant.attempt),
        Effect::Tell(id, task, Order::Terminate(order)) => format!("stop {task} {id} {:?}", order.cause),
        Effect::Tell(id, task, _) => format!("tell {task} {id}"),
        Effect::EraseStep(spent) => format!("erase {} {}", spent.step, spent.attempt),
        Effect::Pass(_, id, task) => format!("pass {task} {id}"),
        Effect::EraseTask(id, task) => format!("erase {task} {id}"),
        Effect::Refuse(_, why) => format!("refuse: {why}"),
        Effect::Detach(_) => "detach".into(),
    };
    effects.into_iter().map(line).collect::<Vec<_>>().join(", ")
}

impl Story {
    pub fn new(policy: Policy) -> Self {
        let mut story = Self(Machine::recover(policy, None, Vec::new(), Timestamp(0)).0);
        assert_eq!(story.welcome(STORE, 1), "save");
        story
    }

    pub fn event(&mut self, event: Event) -> String {
        tell(self.0.handle(event, Timestamp(0)))
    }

    pub fn order(&mut self, order: Order) -> String {
        self.event(Event::Order(order))
    }

    pub fn welcome(&mut self, store: StoreId, epoch: u64) -> String {
        self.order(Order::Welcome(Welcome { store, epoch, heartbeat_ms: 1000 }))
    }

    /// `Allocate` and `LaunchBatch`.
    pub fn run(&mut self, grant: Grant) -> String {
        let orders = [Order::Allocate(Box::new(grant.clone())), Order::LaunchBatch(Box::new(launch(&grant)))];
        tell(orders.into_iter().flat_map(|order| self.0.handle(Event::Order(order), Timestamp(0))).collect())
    }

    pub fn terminate(&mut self, job: u32, cause: TerminationCause) -> String {
        self.order(Order::Terminate(Termination { attempt: attempt(job), cause }))
    }

    pub fn end(&mut self, job: u32, task: Task, outcome: StepOutcome) -> String {
        self.event(Event::TaskEnded(attempt(job), task, TaskEnd::new(outcome, Timestamp(0))))
    }

    pub fn succeed(&mut self, job: u32, task: Task) -> String {
        self.end(job, task, TaskEnd::SUCCESS)
    }
}

pub fn with_prolog(job: u32) -> Grant {
    Grant { run_prolog: true, ..grant(job) }
}

#[test]
fn a_job_runs_once_however_often_it_is_ordered() {
    let mut story = Story::new(Policy::default());
    assert_eq!(story.run(grant(1)), "save, start batch 1-0");
    assert_eq!(story.run(grant(1)), "");
    assert_eq!(story.succeed(1, Task::BATCH), "report batch 1-0, release 1-0");
    assert_eq!(story.run(grant(1)), "");
    assert_eq!(story.terminate(1, TerminationCause::Finished), "release 1-0");
    assert_eq!(story.order(Order::Forget(attempt(1))), "erase 1-0");
    assert_eq!(story.0.held(), []);
}

#[test]
fn the_script_waits_for_the_prolog_and_the_release_for_the_epilog() {
    let mut story = Story::new(WITH_EPILOG);
    assert_eq!(story.run(with_prolog(1)), "save, start prolog 1-0");
    assert_eq!(story.succeed(1, Task::Prolog), "report prolog 1-0 true, start batch 1-0");
    assert_eq!(story.succeed(1, Task::BATCH), "report batch 1-0, start epilog 1-0");
    assert_eq!(story.end(1, Task::Epilog, StepOutcome::Lost), "release 1-0 badly");
}

#[test]
fn a_failed_prolog_keeps_the_script_from_starting() {
    let mut story = Story::new(Policy::default());
    story.run(with_prolog(1));
    assert_eq!(story.end(1, Task::Prolog, StepOutcome::Lost), "report prolog 1-0 false");
    assert_eq!(story.run(grant(1)), "");
    assert_eq!(story.terminate(1, TerminationCause::Requeued), "save, release 1-0");
}

#[test]
fn nothing_starts_once_terminate_was_seen() {
    let mut story = Story::new(WITH_EPILOG);
    assert_eq!(story.terminate(1, TerminationCause::Cancelled), "save, release 1-0");
    assert_eq!(story.run(grant(1)), "");

    story.run(with_prolog(2));
    assert_eq!(story.terminate(2, TerminationCause::Cancelled), "save");
    assert_eq!(story.succeed(2, Task::Prolog), "report prolog 2-0 true, start epilog 2-0");
}

#[test]
fn what_happens_while_detached_is_reported_at_each_welcome_until_forgotten() {
    let mut story = Story::new(Policy::default());
    story.run(grant(1));
    story.event(Event::Disconnected);
    let stuck = TaskEnd { unkillable: true, ..TaskEnd::new(TaskEnd::SUCCESS, Timestamp(0)) };
    assert_eq!(story.event(Event::TaskEnded(attempt(1), Task::BATCH, stuck)), "");
    for _ in 0..2 {
        assert_eq!(story.welcome(STORE, 1), "drain Kill task failed, report batch 1-0, release 1-0");
    }
    story.order(Order::Forget(attempt(1)));
    assert_eq!(story.welcome(STORE, 1), "");
}

#[test]
fn an_earlier_controller_is_not_obeyed() {
    let mut story = Story::new(Policy::default());
    assert_eq!(story.welcome(STORE, 3), "save");
    assert_eq!(story.welcome(STORE, 2), "detach");
    assert_eq!(story.run(grant(1)), "");
}

#[test]
fn another_stores_jobs_are_gone_before_the_agent_registers_again() {
    let mut story = Story::new(Policy::default());
    story.run(grant(1));
    assert_eq!(story.welcome(StoreId(6), 1), "detach, renew, save, stop batch 1-0 Superseded");
    assert_eq!((story.0.may_register(), story.0.store()), (false, Some(STORE)));
    assert_eq!(story.succeed(1, Task::BATCH), "erase 1-0, save");
    assert_eq!((story.0.may_register(), story.0.store()), (true, Some(StoreId(6))));
}

#[test]
fn a_node_that_is_disowned_takes_one_new_incarnation() {
    let mut story = Story::new(Policy::default());
    story.run(grant(1));
    assert_eq!(story.event(Event::Disowned), "renew, save, stop batch 1-0 Superseded");
    assert_eq!(story.event(Event::Disowned), "");
}

#[test]
fn work_waits_for_superseded_attempts_and_for_its_own_earlier_one() {
    let mut story = Story::new(Policy::default());
    story.run(grant(1));
    story.terminate(1, TerminationCause::Requeued);
    assert_eq!(story.run(Grant { attempt: AttemptId { number: 1, ..attempt(1) }, ..grant(1) }), "save");
    assert_eq!(story.run(grant(2)), "save, start batch 2-0");
    assert_eq!(story.terminate(1, TerminationCause::Superseded), "save, stop batch 1-0 Superseded");
    assert_eq!(story.run(grant(3)), "save");
    assert_eq!(
        story.succeed(1, Task::BATCH),
        "report batch 1-0, release 1-0, start batch 1-1, start batch 3-0"
    );
}

#[test]
fn serial_hooks_take_turns() {
    let mut story = Story::new(Policy { serial_hooks: true, ..WITH_EPILOG });
    story.run(with_prolog(1));
    assert_eq!(story.run(with_prolog(2)), "save");
    assert_eq!(story.succeed(1, Task::Prolog), "report prolog 1-0 true, start batch 1-0, start prolog 2-0");
    assert_eq!(story.succeed(1, Task::BATCH), "report batch 1-0");
    assert_eq!(story.succeed(2, Task::Prolog), "report prolog 2-0 true, start epilog 1-0, start batch 2-0");
}

#[test]
fn the_extern_step_lasts_as_long_as_the_script_and_takes_no_signals() {
    let mut story = Story::new(Policy { contain: true, ..Policy::default() });
    assert_eq!(story.run(grant(1)), "save, start extern 1-0, start batch 1-0");
    let mut signal = |scope| {
        story.order(Order::Signal(SignalOrder {
            attempt: attempt(1),
            signal: Signal::TERM,
            scope,
            step: None,
        }))
    };
    assert_eq!([signal(SignalScope::Steps), signal(SignalScope::Full)], ["", "tell batch 1-0"]);
    assert_eq!(story.succeed(1, Task::BATCH), "report batch 1-0, stop extern 1-0 Finished");
    assert_eq!(story.succeed(1, Task::EXTERN), "report extern 1-0, release 1-0");
}

#[test]
fn a_job_suspended_during_its_prolog_starts_suspended() {
    let mut story = Story::new(Policy::default());
    story.run(with_prolog(1));
    assert_eq!(story.order(Order::Suspend(attempt(1))), "");
    assert_eq!(story.succeed(1, Task::Prolog), "report prolog 1-0 true, start batch 1-0, tell batch 1-0");
}

#[test]
fn a_new_agent_finishes_what_the_last_one_began() {
    let held = |job, terminating, batch: Option<Progress>| {
        let tasks = batch.map(|progress| (Task::BATCH, progress)).into_iter().collect();
        (
            attempt(job),
            History { grant: Some(Arc::new(grant(job))), terminating, tasks, ..History::default() },
        )
    };
    let held = vec![
        held(1, None, Some(Progress::Ended(TaskEnd::new(TaskEnd::SUCCESS, Timestamp(0))))),
        held(2, Some(TerminationCause::Cancelled), Some(Progress::Running)),
        held(3, None, Some(Progress::Running)),
        held(4, None, None),
    ];
    let (machine, effects) =
        Machine::recover(WITH_EPILOG, Some(Allegiance { store: STORE, epoch: 1 }), held, Timestamp(0));
    assert_eq!(tell(effects), "stop batch 2-0 Cancelled, start epilog 1-0");
    let mut story = Story(machine);
    assert_eq!(story.welcome(STORE, 1), "report batch 1-0");
    assert_eq!([story.run(grant(3)), story.run(grant(4))], ["", "start batch 4-0"]);
}

#[test]
fn an_attempt_whose_grant_was_not_saved_is_released_only_when_its_script_has_ended() {
    let history = History { tasks: [(Task::BATCH, Progress::Running)].into(), ..History::default() };
    let allegiance = Some(Allegiance { store: STORE, epoch: 1 });
    let mut story =
        Story(Machine::recover(WITH_EPILOG, allegiance, vec![(attempt(1), history)], Timestamp(0)).0);
    story.welcome(STORE, 1);
    assert_eq!(story.terminate(1, TerminationCause::Cancelled), "save, stop batch 1-0 Cancelled");
    assert_eq!(story.succeed(1, Task::BATCH), "report batch 1-0, release 1-0");
}
