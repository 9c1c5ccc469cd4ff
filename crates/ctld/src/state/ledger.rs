//! A job's present attempt, as accounting records it.

use std::sync::Arc;

use sluice_model::accounting::AttemptRecord;
use sluice_model::job::JobState;
use sluice_model::signal::ExitStatus;

use super::{Job, State};

impl State {
    pub fn attempt_record(&self, job: &Job, priority: u32) -> AttemptRecord {
        let (run, ending) = (job.run.as_deref(), job.ending.as_deref());
        // How a job took being killed is its batch step's to tell.
        let own_exit = ending.filter(|ending| {
            matches!(ending.state, JobState::Failed | JobState::OutOfMemory | JobState::Requeued)
        });
        let charge = self.charge(job);
        let qos = charge.qos.filter(|_| run.is_some()).and_then(|id| self.accounts.qos(id));
        let mut spec = job.spec.clone();
        // Or sacct would call the limit that its QOS gives it the partition's.
        if let Some(limit) = self.own_time_limit(job).filter(|_| run.is_none() && spec.time_limit.is_none()) {
            Arc::make_mut(&mut spec).time_limit = Some(limit);
        }
        AttemptRecord {
            attempt: job.attempt(),
            created: job.created,
            array: job.array.as_deref().cloned(),
            owner: (*job.owner).clone(),
            spec,
            partition: job.partitions().join(","),
            state: job.attempt_state(),
            reason: job.waited_for,
            priority,
            exit: own_exit.map_or(ExitStatus::SUCCESS, |ending| ending.exit),
            cancelled_by: ending.and_then(|ending| ending.cancelled_by),
            failed_node: ending.and_then(|ending| ending.failed_node.clone()),
            system_comment: job.note.clone(),
            time_limit: self.time_limit(job),
            submitted: job.submitted,
            eligible: job.eligible,
            start: run.map(|run| run.start),
            end: ending.map(|ending| ending.at),
            suspended_ms: run.map_or(0, |run| run.suspended_ms),
            suspended_at: run.and_then(|run| run.suspended_at),
            node_list: run.map(|run| run.granted().node_list()).unwrap_or_default(),
            requested: job.size.tres.clone(),
            allocated: run.map(|run| run.allocated.clone()).unwrap_or_default(),
            derived_exit: job.derived_exit(),
            het: job.het,
            earlier_sizes: run.map(|run| run.earlier_sizes.clone()).unwrap_or_default(),
            association: charge.association,
            qos: charge.qos,
            gpu_worth: run.map(|run| run.gpu_worth.clone()).unwrap_or_default(),
            usage_factor_millionths: qos.map(|qos| qos.usage_factor_millionths()),
        }
    }
}
