//! The controller's orders about one step of srun.

use sluice_model::agent::{Order, Report, StepEnded, StepOfAttempt, StepOutcome, StepTermination};
use sluice_model::time::Timestamp;

use super::{Attempt, Effect, Machine, Progress};
use crate::task::Task;

impl Machine {
    pub(super) fn terminate_step(&mut self, termination: StepTermination, now: Timestamp) {
        let StepTermination { attempt: id, step, .. } = termination;
        let task = Task::Step(step);
        match self.attempts.get(&id).and_then(|attempt| Some((attempt, attempt.history.tasks.get(&task)?))) {
            Some((_, Progress::Running)) => {
                self.tell(id, &Order::TerminateStep(termination), |any| any == task)
            }
            Some((attempt, Progress::Ended(_))) => self.send(id, attempt.task_reports(id, task)),
            None => self.revoke(StepOfAttempt { attempt: id, step }, now),
        }
    }

    /// The report is not kept: until it arrives, the order is repeated.
    pub(super) fn revoke(&mut self, revoked: StepOfAttempt, now: Timestamp) {
        let StepOfAttempt { attempt, step } = revoked;
        if !self.attempts.get(&attempt).is_some_and(|held| held.history.tasks.contains_key(&Task::Step(step)))
        {
            self.spend(revoked);
            let ended =
                StepEnded { attempt, step, outcome: StepOutcome::NeverStarted, ended: now, usage: None };
            self.effects.push(Effect::Send(Report::StepEnded(Box::new(ended))));
        }
    }

    /// The end of a step that left processes behind is kept, as the reason to start no other.
    pub(super) fn spend(&mut self, spent: StepOfAttempt) {
        let task = Task::Step(spent.step);
        if let Some(Attempt { history, .. }) = self.attempts.get_mut(&spent.attempt)
            && task.is_linked()
            && history.tasks.get(&task) != Some(&Progress::Running)
            && !history.is_unkillable(task)
        {
            history.tasks.remove(&task);
            history.spent.insert(spent.step);
            self.effects.push(Effect::EraseStep(spent));
        }
    }
}
