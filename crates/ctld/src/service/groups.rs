//! Keeps jobs in step with `AllowGroups`.

use std::collections::HashSet;
use std::sync::Arc;

use sluice_model::access::{Action, Caller, Witness};
use sluice_model::command::{JobAction, JobCommand};
use sluice_model::rejection::Rejection;

use super::clients::ClientService;
use crate::machine::ClosedPartitions;
use crate::state::{Job, State};

pub(super) fn has_group_lists(state: &State) -> bool {
    state.partitions.iter().any(|partition| !partition.allow_groups.is_empty())
}

impl ClientService {
    /// Looks up the groups of all who have jobs, after the partitions have changed.
    pub(super) async fn review_groups(&self, witness: Witness) -> Result<(), Rejection> {
        let snapshot = self.handle.snapshot();
        if !has_group_lists(&snapshot.state) {
            return Ok(());
        }
        let jobs = snapshot.state.jobs.values().collect();
        let closed = self.closed_to_owners(&snapshot.state, jobs, &witness).await;
        self.handle.call(move |machine| machine.set_closed_partitions(&closed)).await
    }

    /// Whoever changes a job, its owner's groups decide where it may run.
    pub(super) async fn closed_for_command(&self, caller: &Caller, command: &JobCommand) -> ClosedPartitions {
        let (snapshot, filter) = (self.handle.snapshot(), &command.filter);
        let state = &snapshot.state;
        if !matches!(command.action, JobAction::Update(_)) || !has_group_lists(state) {
            return ClosedPartitions::new();
        }
        let mut jobs: Vec<_> = match filter.jobs.is_empty() {
            true => state.select(filter).into_iter().filter_map(|one| state.jobs.get(&one.id)).collect(),
            false => filter.jobs.iter().filter_map(|named| state.first_record(named.id)).collect(),
        };
        jobs.retain(|job| state.check_command(caller, job).is_ok());
        self.closed_to_owners(state, jobs, &caller.witness).await
    }

    async fn closed_to_owners(
        &self,
        state: &State,
        jobs: Vec<&Arc<Job>>,
        witness: &Witness,
    ) -> ClosedPartitions {
        let mut closed = ClosedPartitions::new();
        for owner in jobs.into_iter().map(|job| &job.owner).collect::<HashSet<_>>() {
            if !Caller::new(owner.uid, owner.gid, witness.clone())
                .may(Action::Administer, state.config.slurm_user)
            {
                closed
                    .insert(owner.clone(), self.directory.closed_partitions(owner, &state.partitions).await);
            }
        }
        closed
    }
}
