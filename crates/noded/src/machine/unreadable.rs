//! What the agent does about an order that only a newer release could read.

use sluice_model::agent::{Report, Termination, TerminationCause};
use sluice_rpc::wire::release::{Start, Unreadable};

use super::{Effect, Machine};
use crate::task::Task;

impl Machine {
    /// Gives back a job that cannot start, and drains the node so that it goes elsewhere. The controller
    /// repeats these orders for jobs that run, which need them no more.
    pub(super) fn do_without(&mut self, order: &Unreadable) {
        let history = |id| self.attempts.get(&id).map(|attempt| &attempt.history);
        let (attempt, has_started) = match order.holds_up {
            Some(Start::Allocation(id)) => (id, history(id).is_some_and(|held| held.grant.is_some())),
            Some(Start::Script(id)) => {
                (id, history(id).is_some_and(|held| held.tasks.contains_key(&Task::BATCH)))
            }
            None => return,
        };
        if !has_started {
            self.effects.push(Effect::Send(Report::Drain(order.to_string())));
            self.terminate(Termination { attempt, cause: TerminationCause::NodeFailure });
        }
    }
}

#[cfg(test)]
mod tests {
    use sluice_rpc::WireError;

    use super::*;
    use crate::fixtures::{attempt, grant};
    use crate::machine::tests::Story;
    use crate::machine::{Event, Policy};

    fn unreadable(holds_up: Option<Start>) -> Event {
        Event::Unreadable(Unreadable { holds_up, cause: WireError::unknown("JobState 99") })
    }

    #[test]
    fn a_job_that_runs_is_left_alone_and_one_that_cannot_start_is_given_back() {
        let mut story = Story::new(Policy::default());
        story.run(grant(1));
        for holds_up in [None, Some(Start::Allocation(attempt(1))), Some(Start::Script(attempt(1)))] {
            assert_eq!(story.event(unreadable(holds_up)), "");
        }
        let told = story.event(unreadable(Some(Start::Allocation(attempt(2)))));
        assert!(
            told.starts_with("drain noded") && told.ends_with("newer release, save, release 2-0"),
            "{told}"
        );
    }
}
