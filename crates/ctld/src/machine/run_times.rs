//! Teaches the scheduler how long jobs ran, and notes in each new job what is expected of it.

use std::time::Duration;

use sluice_model::job::JobState;
use sluice_model::tres::GPU;
use sluice_sched::Size;

use super::Machine;
use crate::record::JobRecord;

impl Machine {
    /// A job keeps what was expected of it, and so its place, until its size or limit is changed.
    pub(super) fn note_expectation(&self, job: &mut JobRecord, size: &Size) {
        if !self.scheduler.learns_run_times() {
            (job.expected_run, job.deferral_seconds) = (None, 0);
            return;
        }
        let is_changed = || {
            self.state.jobs.get(&job.id).is_some_and(|old| {
                old.spec.time_limit != job.spec.time_limit || old.spec.resources != job.spec.resources
            })
        };
        if !job.is_pending() || (job.expected_run.is_some() && !is_changed()) {
            return;
        }
        let Some(total) = job.partitions().first().and_then(|name| self.scheduler.partition_total(name))
        else {
            return;
        };
        let part = |name| size.tres.get(name) as f64 / total.get(name).max(1) as f64;
        let largest_part = part("cpu").max(part(GPU)).max(if size.whole_nodes { part("node") } else { 0.0 });
        let expected = self.run_times.expect(job.owner.uid, self.state.time_limit(job), largest_part);
        (job.expected_run, job.deferral_seconds) = (Some(expected.run), expected.deferral.as_secs() as u32);
    }

    /// Takes a job that has just finished. A run that the cluster cut short says nothing of its user.
    pub(super) fn learn_from(&mut self, job: &JobRecord) {
        use JobState::{Cancelled, Completed, Failed, OutOfMemory, Timeout};
        if self.scheduler.learns_run_times()
            && let Some((run, ending)) = job.run.as_deref().zip(job.finished())
            && matches!(ending.state, Completed | Failed | Timeout | Cancelled | OutOfMemory)
        {
            self.run_times.learn(job.owner.uid, run.limit, Duration::from_secs(run.seconds_by(ending.at)));
        }
    }
}
