//! Heterogeneous jobs: a job record for each component, which are submitted, started and requeued as one.
//!
//! The first component leads. It runs the script, and when it ends the others do.

use std::sync::Arc;

use sluice_model::agent::TerminationCause;
use sluice_model::command::{JobAction, SignalRequest};
use sluice_model::ids::JobRef;
use sluice_model::job::JobState;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::signal::{Signal, SignalScope};
use sluice_model::spec::Submission;

use super::Machine;
use super::ending::Sequel;
use crate::record::{Ending, JobRecord};
use crate::state::Job;

pub const MAX_COMPONENTS: usize = 128;

/// Checks that submissions make one job, and leaves with the leader what they all say.
pub(super) fn reconcile(submissions: &mut [Submission]) -> Result<(), Rejection> {
    let count = submissions.len();
    let [leader, others @ ..] = submissions else { return Err(RejectionKind::InvalidRequest.into()) };
    if count > MAX_COMPONENTS {
        let why = format!("a heterogeneous job may have {MAX_COMPONENTS} components");
        return Err(RejectionKind::InvalidRequest.because(why));
    }
    for other in others {
        if leader.array.is_some() || other.array.is_some() {
            return Err(RejectionKind::InvalidArray.because("a heterogeneous job cannot be an array"));
        }
        (other.spec.holder, other.spec.requeue) = (leader.spec.holder, leader.spec.requeue);
        // It could not start sooner anyway, and a `singleton` would wait for its own leader.
        if other.dependency == leader.dependency {
            other.dependency = Default::default();
        }
    }
    Ok(())
}

fn cancels(action: &JobAction) -> bool {
    matches!(
        action,
        JobAction::Cancel
            | JobAction::Signal(SignalRequest {
                signal: Signal::KILL,
                scope: SignalScope::Steps | SignalScope::Full
            })
    )
}

/// Whether doing this to the leader is doing it to the whole job.
pub(super) fn is_for_leader(action: &JobAction) -> bool {
    cancels(action)
        || matches!(
            action,
            JobAction::Requeue(_)
                | JobAction::Notify(_)
                | JobAction::Signal(SignalRequest { scope: SignalScope::BatchShell, .. })
        )
}

/// Refuses what cannot be done to `job` without its fellow components, if `reference` names it alone.
pub(super) fn check_alone(job: &JobRecord, reference: &JobRef, action: &JobAction) -> Result<(), Rejection> {
    let is_refused = match action {
        _ if job.het.is_none() || (job.leads() && reference.component.is_none()) => false,
        JobAction::Suspend | JobAction::Resume => true,
        _ if cancels(action) => job.is_pending() && !job.leads(),
        _ => is_for_leader(action) && !job.leads(),
    };
    match is_refused {
        true => Err(RejectionKind::LoneComponent.because(format!("name the whole job, {}", job.leader()))),
        false => Ok(()),
    }
}

impl Machine {
    /// Checks components that have each been admitted, and may have a warning for their owner.
    pub(super) fn admit_together(&mut self, jobs: &[JobRecord]) -> Result<Option<String>, Rejection> {
        if jobs.len() < 2 {
            return Ok(None);
        }
        let components =
            jobs.iter().map(|job| (self.state.standing_of_new(job), &job.spec.resources, job.partitions()));
        if self.scheduler.never_fit_together(components, self.now) {
            let why = "each component fits by itself, but they do not fit together";
            return Err(RejectionKind::NodeConfigUnavailable.because(why));
        }
        let has_time_min = jobs.iter().any(|job| job.spec.time_min.is_some());
        Ok(has_time_min.then(|| "a heterogeneous job waits for its whole time limit, not --time-min".into()))
    }

    /// Has the other components follow one whose attempt has just ended. `before` is that one until then.
    pub(super) fn end_components(
        &mut self,
        before: &JobRecord,
        ending: &Ending,
        cause: TerminationCause,
        sequel: Sequel,
    ) {
        // One that is cancelled or out of time has ended as asked, and the script may go on without it.
        let ends_alone = !before.leads()
            && before.running().is_some()
            && matches!(ending.state, JobState::Cancelled | JobState::Timeout | JobState::Deadline);
        if ends_alone {
            if before.running().is_some_and(|run| run.is_held_back() || !run.in_prolog.is_empty()) {
                self.launch_script_if_ready(before);
                self.launch_if_up(before.leader());
            }
            return;
        }
        for other in self.fellows(before) {
            match sequel {
                Sequel::Requeued(hold) if other.ending.is_some() => self.requeue_ended(&other, hold),
                _ => self.end_component(other.id, ending.clone(), cause, sequel),
            }
        }
    }

    /// The other components of its heterogeneous job.
    pub(super) fn fellows(&self, job: &JobRecord) -> Vec<Arc<Job>> {
        self.state.components(job).filter(|other| other.id != job.id).cloned().collect()
    }

    /// A component stays known for as long as its job could be requeued by a failure.
    pub(super) fn has_unfinished_fellow(&self, job: &JobRecord) -> bool {
        self.state.components(job).any(|other| other.finished().is_none())
    }
}
