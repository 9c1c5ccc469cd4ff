//! The machine's part in the audit log, and in offboarding.

use std::sync::Arc;

use sluice_model::access::{Caller, Witness};
use sluice_model::accounts::Registry;
use sluice_model::command::JobAction;
use sluice_model::identity::AuditEntry;
use sluice_model::ids::{Gid, JobId, Uid};
use sluice_model::job::Owner;
use sluice_model::rejection::{Rejection, RejectionKind};

use super::Machine;

impl Machine {
    /// Without accounting there is no log but the daemon's own.
    pub fn audit(&mut self, entry: AuditEntry, refusal: Option<&Rejection>) {
        if self.state.config.accounting.enabled {
            let (at, cluster) = (self.now, self.state.header.cluster.clone());
            self.changes
                .audit
                .push(AuditEntry { at, cluster, refusal: refusal.map(ToString::to_string), ..entry }.tamed());
        }
    }

    /// The jobs on which the last command used more than an owner's rights.
    pub fn take_overridden(&mut self) -> Vec<(JobId, Arc<Owner>)> {
        std::mem::take(&mut self.overridden)
    }

    pub(super) fn check_on_board(&self, owner: &Owner) -> Result<(), Rejection> {
        match self.state.accounts.registry.has_offboarded(&owner.user) {
            true => {
                Err(RejectionKind::AccessDenied.because(format!("user {} has been offboarded", owner.user)))
            }
            false => Ok(()),
        }
    }

    pub(super) fn cancel_jobs_of_offboarded(&mut self, before: &Registry) {
        if self.state.accounts.registry.offboarded == before.offboarded {
            return;
        }
        let doomed = self
            .state
            .jobs
            .values()
            .filter(|job| job.ending.is_none() && self.check_on_board(&job.owner).is_err());
        let root = Caller::new(Uid::ROOT, Gid(0), Witness::Trusted);
        for id in Vec::from_iter(doomed.map(|job| job.id)) {
            // It may have ended along with another component.
            let _ = self.act(&root, &[], id, &JobAction::Cancel);
        }
    }
}
