//! What clients are shown of preemption and shared cores.

use sluice_model::partition::Partition;
use sluice_model::preemption::CoreSharing;
use sluice_model::resources::Sharing;
use sluice_model::time::Timestamp;
use sluice_sched::{PreemptionRules, Terms};

use super::State;
use crate::record::JobRecord;

impl State {
    /// A copy of the partition with the mode that applies to it.
    pub(super) fn with_preempt_mode(&self, partition: &Partition) -> Partition {
        let mut partition = partition.clone();
        if partition.preempt_mode.is_empty() {
            partition.preempt_mode.clone_from(&self.config.preemption.mode);
        }
        partition
    }

    pub fn core_sharing(&self, job: &JobRecord) -> CoreSharing {
        let sharing = job.spec.resources.sharing;
        match job.partitions().first().and_then(|name| self.partition(name)?.oversubscription) {
            _ if sharing == Sharing::Oversubscribe => CoreSharing::Yes,
            Some(rule) if rule.admits(sharing) && job.run.is_some() => CoreSharing::Yes,
            Some(_) => CoreSharing::Possible,
            None => CoreSharing::No,
        }
    }

    /// What a job that has started can expect as a victim.
    pub fn preemption_terms(&self, job: &JobRecord) -> Option<Terms> {
        let (policy, accounts) = (&self.config.preemption, &*self.accounts);
        let rules = PreemptionRules { policy, accounts, partitions: &self.partitions };
        Some(rules.terms(self.partition(&job.run.as_ref()?.partition)?, self.charge(job).qos))
    }

    pub fn preemptible_from(&self, job: &JobRecord) -> Option<Timestamp> {
        let run = job.run.as_ref().filter(|_| self.config.preemption.by.is_some())?;
        Some(run.start + self.preemption_terms(job)?.exempt)
    }
}
