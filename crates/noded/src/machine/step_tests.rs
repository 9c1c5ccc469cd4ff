//! Steps of srun, and the other commands that call on a node.

use sluice_model::agent::{StepOfAttempt, StepOutcome, StepTermination};
use sluice_model::allocation::NodeShare;
use sluice_model::ids::{StepId, Uid};
use sluice_model::signal::Signal;
use sluice_model::step::Purpose;

use super::calls::{MAX_BROADCASTS, MAX_WAITING_PER_USER, WAIT_LIMIT};
use super::tests::{STORE, Story, tell, with_prolog};
use super::*;
use crate::fixtures::{attempt, grant};

const SPENT: &str = "refuse: step 1.0 has already been started or ended here";

fn step(number: u32) -> StepOfAttempt {
    StepOfAttempt { attempt: attempt(1), step: StepId::Numbered(number) }
}

fn task(number: u32) -> Task {
    Task::Step(StepId::Numbered(number))
}

/// Launches a step of job 1.
fn call(number: u32) -> Call {
    let (StepOfAttempt { attempt, step }, Grant { owner, share, .. }) = (step(number), grant(1));
    Call { id: CallId(0), store: STORE, purpose: Purpose::Launch, user: owner.uid, attempt, step, share }
}

impl Story {
    fn with_allocation() -> Self {
        let mut story = Self::new(Policy::default());
        assert_eq!(story.allocate(grant(1)), "save");
        story
    }

    fn allocate(&mut self, grant: Grant) -> String {
        self.order(Order::Allocate(Box::new(grant)))
    }

    fn call(&mut self, call: Call) -> String {
        self.event(Event::Called(call))
    }

    fn terminate_step(&mut self, number: u32) -> String {
        let StepOfAttempt { attempt, step } = step(number);
        self.order(Order::TerminateStep(StepTermination {
            attempt,
            step,
            cause: TerminationCause::Cancelled,
            at_once: true,
        }))
    }
}

#[test]
fn a_permit_starts_its_step_once_and_nothing_is_kept_of_a_forgotten_one() {
    let mut story = Story::with_allocation();
    assert_eq!([story.call(call(0)), story.call(call(0))], ["start 0 1-0", SPENT]);
    assert_eq!(story.order(Order::ForgetStep(step(0))), "");
    assert_eq!(story.succeed(1, task(0)), "report 0 1-0");
    assert_eq!([story.call(call(0)), story.welcome(STORE, 1)], [SPENT, "report 0 1-0"]);
    assert_eq!(story.order(Order::ForgetStep(step(0))), "erase 0 1-0");
    assert_eq!([story.call(call(0)), story.welcome(STORE, 1)], [SPENT, ""]);
    assert_eq!(story.call(Call { step: StepId::Interactive, ..call(0) }), "start interactive 1-0");
}

#[test]
fn a_new_agent_knows_spent_permits_and_serves_others_without_the_controller() {
    let mut history = History { grant: Some(Arc::new(grant(1))), ..History::default() };
    history.spent.insert(step(0).step);
    let allegiance = Some(Allegiance { store: STORE, epoch: 1 });
    let mut story =
        Story(Machine::recover(Policy::default(), allegiance, vec![(attempt(1), history)], Timestamp(0)).0);
    assert_eq!([story.call(call(0)), story.call(call(1))], [SPENT, "start 1 1-0"]);
}

#[test]
fn a_permit_is_good_only_for_its_own_store_user_and_share() {
    let mut story = Story::new(Policy::default());
    let set = |text: &str| text.parse().unwrap();
    let share = NodeShare { cores: set("0-1"), gpus: set("2"), memory_mb: 100, ..grant(1).share };
    story.allocate(Grant { share: share.clone(), ..grant(1) });
    assert!(story.call(Call { store: StoreId(6), ..call(0) }).contains("does not follow"));
    assert_eq!(story.call(Call { user: Uid(7), ..call(0) }), "refuse: job 1 is not a job of uid 7");
    assert!(story.call(Call { step: StepId::Batch, ..call(0) }).starts_with("refuse"));
    for share in [
        NodeShare { cores: set("1-2"), ..share.clone() },
        NodeShare { gpus: set("3"), ..share.clone() },
        NodeShare { memory_mb: 101, ..share.clone() },
    ] {
        assert_eq!(
            story.call(Call { share, ..call(0) }),
            "refuse: step 1.0 has more of this node than its job"
        );
    }
    assert_eq!(story.call(Call { share, ..call(0) }), "start 0 1-0");
}

#[test]
fn the_newest_grant_holds() {
    let mut story = Story::new(Policy::default());
    let share = |cores: &str| NodeShare { cores: cores.parse().unwrap(), ..grant(1).share };
    story.allocate(Grant { share: share("0-3"), ..grant(1) });
    assert_eq!(story.allocate(Grant { share: share("0"), ..grant(1) }), "save");
    assert!(story.call(Call { share: share("1"), ..call(0) }).starts_with("refuse"));
}

#[test]
fn a_launch_waits_for_its_grant_and_prolog() {
    let mut story = Story::new(Policy::default());
    assert_eq!(story.call(call(0)), "");
    assert_eq!(story.allocate(with_prolog(1)), "save, start prolog 1-0");
    assert_eq!(story.allocate(grant(1)), "");
    assert_eq!(story.succeed(1, Task::Prolog), "report prolog 1-0 true, start 0 1-0");
    assert_eq!(story.0.next_deadline(), None);
}

#[test]
fn a_waiting_launch_is_refused_when_the_prolog_fails_or_the_job_ends() {
    let mut story = Story::new(Policy::default());
    story.allocate(with_prolog(1));
    story.call(call(0));
    assert!(story.end(1, Task::Prolog, StepOutcome::Lost).ends_with("refuse: the prolog of job 1 failed"));
    story.allocate(with_prolog(2));
    story.call(Call { attempt: attempt(2), ..call(0) });
    assert_eq!(story.terminate(2, TerminationCause::Cancelled), "save, refuse: job 2 is ending");
}

#[test]
fn waiting_is_bounded_in_time_and_for_each_user_in_number() {
    let mut story = Story::new(Policy::default());
    (0..MAX_WAITING_PER_USER).for_each(|_| assert_eq!(story.call(call(0)), ""));
    assert!(story.call(call(0)).contains("already waiting"));
    assert_eq!(story.call(Call { user: Uid(7), ..call(0) }), "");
    assert_eq!(story.0.next_deadline(), Some(Timestamp(0) + WAIT_LIMIT));
    let refusals = tell(story.0.handle(Event::Time, Timestamp(0) + WAIT_LIMIT));
    assert_eq!(refusals.matches("refuse: job 1 is not on this node").count(), MAX_WAITING_PER_USER + 1);
}

#[test]
fn a_launch_waits_for_the_processes_of_a_superseded_job() {
    let mut story = Story::with_allocation();
    story.run(grant(2));
    story.terminate(2, TerminationCause::Superseded);
    assert_eq!(story.call(call(0)), "");
    assert_eq!(story.succeed(2, Task::BATCH), "report batch 2-0, release 2-0, start 0 1-0");
}

#[test]
fn a_step_that_is_terminated_or_revoked_before_it_comes_never_starts() {
    let mut story = Story::with_allocation();
    assert_eq!([story.terminate_step(0), story.call(call(0))], ["erase 0 1-0, report 0 1-0", SPENT]);
    assert_eq!(story.order(Order::RevokeStep(step(1))), "erase 1 1-0, report 1 1-0");
    story.call(call(2));
    assert_eq!([story.order(Order::RevokeStep(step(2))), story.terminate_step(2)], ["", "tell 2 1-0"]);
    assert_eq!([story.succeed(1, task(2)), story.terminate_step(2)], ["report 2 1-0"; 2]);
    assert_eq!(Story::new(Policy::default()).terminate_step(0), "report 0 1-0");
}

#[test]
fn a_job_is_released_only_after_its_steps_and_a_signal_can_be_for_one() {
    let mut story = Story::with_allocation();
    story.call(call(0));
    story.call(call(1));
    let signal = |step| {
        Order::Signal(SignalOrder {
            attempt: attempt(1),
            signal: Signal::TERM,
            scope: SignalScope::Steps,
            step,
        })
    };
    assert_eq!(story.order(signal(None)), "tell 0 1-0, tell 1 1-0");
    assert_eq!(story.order(signal(Some(step(1).step))), "tell 1 1-0");
    assert_eq!(
        story.terminate(1, TerminationCause::Finished),
        "save, stop 0 1-0 Finished, stop 1 1-0 Finished"
    );
    assert_eq!(
        [story.succeed(1, task(0)), story.succeed(1, task(1))],
        ["report 0 1-0", "report 1 1-0, release 1-0"]
    );
}

#[test]
fn visitors_go_to_a_running_step_and_files_to_a_live_job() {
    let mut story = Story::with_allocation();
    let to = |purpose| Call { purpose, ..call(0) };
    assert_eq!(story.call(to(Purpose::Attach)), "refuse: step 1.0 is not running on this node");
    story.call(call(0));
    assert_eq!([story.call(to(Purpose::Attach)), story.call(to(Purpose::Measure))], ["pass 0 1-0"; 2]);
    assert!(story.call(Call { user: Uid(7), ..to(Purpose::Attach) }).starts_with("refuse"));
    assert_eq!(story.call(to(Purpose::Broadcast)), "start sbcast-1 1-0");
    story.terminate(1, TerminationCause::Cancelled);
    assert_eq!(story.call(to(Purpose::Broadcast)), "refuse: job 1 is ending");
}

#[test]
fn broadcasts_take_turns_and_end_before_the_epilog() {
    let mut story = Story::new(Policy { has_epilog: true, ..Policy::default() });
    story.allocate(grant(1));
    let broadcast = Call { purpose: Purpose::Broadcast, ..call(0) };
    (0..MAX_BROADCASTS).for_each(|_| assert!(story.call(broadcast.clone()).starts_with("start sbcast")));
    assert_eq!(story.call(broadcast), "");
    assert_eq!(story.succeed(1, Task::Broadcast(1)), "erase sbcast-1 1-0, start sbcast-65 1-0");
    (2..65).for_each(|number| drop(story.succeed(1, Task::Broadcast(number))));
    assert_eq!(story.terminate(1, TerminationCause::Cancelled), "save, stop sbcast-65 1-0 Cancelled");
    assert_eq!(story.succeed(1, Task::Broadcast(65)), "erase sbcast-65 1-0, start epilog 1-0");
}

#[test]
fn no_step_follows_one_whose_processes_would_not_die() {
    let mut story = Story::with_allocation();
    story.call(call(0));
    let end = TaskEnd { unkillable: true, ..TaskEnd::new(TaskEnd::SUCCESS, Timestamp(0)) };
    assert_eq!(
        story.event(Event::TaskEnded(attempt(1), task(0), end)),
        "drain Kill task failed, report 0 1-0"
    );
    assert_eq!(story.order(Order::ForgetStep(step(0))), "");
    assert!(story.call(call(1)).starts_with("refuse: step 1.0 left processes here"));
}
