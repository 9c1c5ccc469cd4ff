//! Whose limits and usage a job counts under.

use sluice_model::accounts::{Charge, NORMAL_QOS};
use sluice_sched::Running;

use super::State;
use crate::record::JobRecord;

impl State {
    pub fn charge(&self, job: &JobRecord) -> Charge {
        let (spec, partition) = (&job.spec, job.partitions().first().map(String::as_str));
        let association =
            spec.account.as_ref().and_then(|name| self.accounts.find(&job.owner.user, name, partition));
        let qos = self.accounts.qos_named(spec.qos.as_deref().unwrap_or(NORMAL_QOS));
        Charge { association: association.map(|found| found.id), qos: qos.map(|found| found.id) }
    }

    /// What the scheduler should know of a job that is running or suspended.
    pub fn running(&self, job: &JobRecord) -> Option<Running> {
        let run = job.running()?;
        Some(Running {
            attempt: job.attempt(),
            het: job.het,
            user: job.owner.uid,
            charge: self.charge(job),
            partition: run.partition.clone(),
            resources: job.spec.resources.clone(),
            allocation: run.granted(),
            tres: run.allocated.clone(),
            priority: run.priority,
            start: run.start,
            limit: run.limit,
            until: run.limit_end(),
            suspended_at: run.suspended_at,
            awaits_turn: run.awaits_turn,
            leaves_at: run.eviction.map(|eviction| eviction.until),
        })
    }
}
