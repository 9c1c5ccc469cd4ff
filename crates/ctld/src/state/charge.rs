//! Whose limits and usage a job counts under.

use sluice_model::accounts::{Association, Charge, NORMAL_QOS, QosFlag};
use sluice_model::spec::JobSpec;
use sluice_sched::Running;

use super::State;
use crate::record::JobRecord;

impl State {
    pub fn charge(&self, job: &JobRecord) -> Charge {
        self.charge_of(&job.owner.user, &job.spec)
    }

    /// Where QOS are not enforced, one that does not exist is no way around the limits of the default.
    pub fn charge_of(&self, user: &str, spec: &JobSpec) -> Charge {
        let association = self.association(user, spec);
        let named = spec.qos.as_ref().and_then(|name| self.accounts.qos_named(name));
        let qos = named.or_else(|| self.accounts.qos_named(self.default_qos(association)));
        Charge { association: association.map(|found| found.id), qos: qos.map(|found| found.id) }
    }

    pub fn association(&self, user: &str, spec: &JobSpec) -> Option<&Association> {
        self.accounts.find(user, spec.account.as_ref()?, spec.partitions.first().map(String::as_str))
    }

    /// The association's default, or else its only QOS, or else `normal`.
    pub fn default_qos(&self, association: Option<&Association>) -> &str {
        let only = |id| Some(self.accounts.allowed_qos(id)).filter(|allowed| allowed.len() == 1)?.pop_first();
        association
            .and_then(|own| self.accounts.default_qos(own.id).or_else(|| only(own.id)))
            .unwrap_or(NORMAL_QOS)
    }

    /// No QOS is known until dbd has been heard from.
    pub fn knows_qos(&self) -> bool {
        !self.accounts.registry.qos.is_empty()
    }

    pub fn qos_has(&self, spec: &JobSpec, flag: QosFlag) -> bool {
        spec.qos.as_ref().and_then(|name| self.accounts.qos_named(name)).is_some_and(|qos| qos.has(flag))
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
            resources: self.held_resources(job),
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
