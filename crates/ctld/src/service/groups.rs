//! Keeps waiting jobs in step with `AllowGroups`.

use std::collections::{HashMap, HashSet};

use sluice_model::access::{Action, Caller, Witness};
use sluice_model::rejection::Rejection;

use super::clients::ClientService;

impl ClientService {
    /// Looks up the groups of all who have waiting jobs, after the partitions have changed.
    pub(super) async fn review_groups(&self, witness: Witness) -> Result<(), Rejection> {
        let snapshot = self.handle.snapshot();
        let state = &snapshot.state;
        if state.partitions.iter().all(|partition| partition.allow_groups.is_empty()) {
            return Ok(());
        }
        let owners: HashSet<_> =
            state.jobs.values().filter(|job| job.is_pending()).map(|job| &job.owner).collect();
        let mut closed = HashMap::new();
        for owner in owners {
            if !Caller::new(owner.uid, owner.gid, witness.clone())
                .may(Action::Administer, state.config.slurm_user)
            {
                closed
                    .insert(owner.clone(), self.directory.closed_partitions(owner, &state.partitions).await);
            }
        }
        self.handle.call(move |machine| machine.set_closed_partitions(&closed)).await
    }
}
