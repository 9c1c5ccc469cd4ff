//! What becomes of a command that has shown a genuine permit: it is served, refused, or kept waiting.

use std::time::Duration;

use sluice_model::allocation::NodeShare;
use sluice_model::ids::{AttemptId, StepId, StoreId, Uid};
use sluice_model::step::Purpose;
use sluice_model::time::Timestamp;

use super::{Effect, Machine, Progress};
use crate::task::Task;

/// How long a call waits for its job to reach the node and get through the prolog.
pub(super) const WAIT_LIMIT: Duration = Duration::from_secs(120);
pub(super) const MAX_WAITING_PER_USER: usize = 1024;
/// For one job. Further ones wait.
pub(super) const MAX_BROADCASTS: usize = 64;

/// Stands for a command's connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

/// What a permit says of this node.
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub id: CallId,
    pub store: StoreId,
    pub purpose: Purpose,
    pub user: Uid,
    pub attempt: AttemptId,
    pub step: StepId,
    pub share: NodeShare,
}

enum Verdict {
    Serve,
    /// With what to say if the wait lasts too long.
    Wait(String),
    Refuse(String),
}

impl Machine {
    /// When to send [`super::Event::Time`].
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.calls.iter().map(|(_, deadline)| *deadline).min()
    }

    pub(super) fn take_call(&mut self, call: Call, now: Timestamp) {
        if self.calls.iter().filter(|(waiting, _)| waiting.user == call.user).count() < MAX_WAITING_PER_USER {
            return self.calls.push((call, now + WAIT_LIMIT));
        }
        let why = format!("{MAX_WAITING_PER_USER} of this user's commands are already waiting on the node");
        self.effects.push(Effect::Refuse(call.id, why));
    }

    pub(super) fn answer_calls(&mut self, now: Timestamp) {
        for (call, deadline) in std::mem::take(&mut self.calls) {
            match self.judge(&call) {
                Verdict::Wait(_) if now < deadline => self.calls.push((call, deadline)),
                Verdict::Wait(why) | Verdict::Refuse(why) => self.effects.push(Effect::Refuse(call.id, why)),
                Verdict::Serve => self.serve(&call),
            }
        }
    }

    fn serve(&mut self, call: &Call) {
        let task = Task::Step(call.step);
        match call.purpose {
            Purpose::Launch => self.start(call.attempt, task, Some(call.id)),
            Purpose::Attach | Purpose::Measure => {
                self.effects.push(Effect::Pass(call.id, call.attempt, task))
            }
            Purpose::Broadcast => {
                let task = self.attempts.entry(call.attempt).or_default().next_broadcast();
                self.start(call.attempt, task, Some(call.id));
            }
        }
    }

    fn judge(&self, call: &Call) -> Verdict {
        let (job, step, task) = (call.attempt.job, call.step, Task::Step(call.step));
        if self.store() != Some(call.store) || !self.may_register() {
            let why = "the credential is from a controller that this node does not follow".into();
            return if self.welcomed { Verdict::Refuse(why) } else { Verdict::Wait(why) };
        }
        let absent = format!("job {job} is not on this node");
        let is_visit = matches!(call.purpose, Purpose::Attach | Purpose::Measure);
        let Some(attempt) = self.attempts.get(&call.attempt) else {
            return if is_visit { Verdict::Refuse(absent) } else { Verdict::Wait(absent) };
        };
        let history = &attempt.history;
        let Some(grant) = &history.grant else { return Verdict::Refuse(absent) };
        if grant.owner.uid != call.user {
            return Verdict::Refuse(format!("job {job} is not a job of uid {}", call.user));
        }
        if is_visit {
            return match history.tasks.get(&task) {
                Some(Progress::Running) => Verdict::Serve,
                _ => Verdict::Refuse(format!("step {job}.{step} is not running on this node")),
            };
        }
        if history.terminating.is_some() {
            return Verdict::Refuse(format!("job {job} is ending"));
        }
        if call.purpose == Purpose::Launch {
            if !task.is_linked() || history.tasks.contains_key(&task) || history.spent.contains(step) {
                return Verdict::Refuse(format!("step {job}.{step} has already been started or ended here"));
            }
            if let Some(stuck) = history.unkillable() {
                return Verdict::Refuse(format!(
                    "step {job}.{stuck} left processes here that do not end with SIGKILL, and may hold the job's GPUs"
                ));
            }
            if !lies_within(&call.share, &grant.share) {
                return Verdict::Refuse(format!("step {job}.{step} has more of this node than its job"));
            }
        }
        let broadcasts = || history.running().filter(|task| task.is_broadcast()).count();
        match history.end_of(Task::Prolog) {
            Some(end) if !end.succeeded() => Verdict::Refuse(format!("the prolog of job {job} failed")),
            None if grant.run_prolog => Verdict::Wait(format!("the prolog of job {job} is still running")),
            _ if self.must_wait(call.attempt, task) => {
                Verdict::Wait("an earlier job's processes have yet to end".into())
            }
            _ if call.purpose == Purpose::Broadcast && broadcasts() >= MAX_BROADCASTS => {
                Verdict::Wait(format!("job {job} is already receiving {MAX_BROADCASTS} broadcasts"))
            }
            _ => Verdict::Serve,
        }
    }
}

fn lies_within(step: &NodeShare, job: &NodeShare) -> bool {
    step.cores.difference(&job.cores).is_empty()
        && step.gpus.difference(&job.gpus).is_empty()
        && step.visible_gpus().difference(&job.visible_gpus()).is_empty()
        && (job.memory_mb == 0 || step.memory_mb <= job.memory_mb)
}
