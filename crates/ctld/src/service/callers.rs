//! Who calls, and what they may see and use.

use sluice_model::access::{Action, Caller, Clearance, Witness};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::Submission;
use sluice_model::view::JobQuery;
use sluice_rpc::FromWire;
use tonic::{Request, Status};

use super::clients::ClientService;
use crate::machine::Applicant;
use crate::state::{Sight, Snapshot};

impl ClientService {
    /// Who calls, and what they say. A compute node's word counts only for a user with a job on it.
    pub(super) async fn open<T: FromWire<W>, W>(&self, request: Request<W>) -> Result<(Caller, T), Status> {
        Ok((self.caller(&request).await?, T::from_wire(request.into_inner())?))
    }

    pub(super) async fn caller<W>(&self, request: &Request<W>) -> Result<Caller, Status> {
        let mut caller = sluice_rpc::caller(request)?;
        let state = &self.handle.snapshot().state;
        if state.accounts.clears_anyone() || !state.config.private.is_empty() {
            let owner = self.directory.owner(caller.uid, Some(caller.gid)).await.unwrap_or_default();
            caller.clearance = Clearance::of(&owner.user, &state.accounts);
        }
        if let Witness::ComputeNode { node, has_job } = &mut caller.witness {
            let jobs = state
                .node_named(node)
                .into_iter()
                .flat_map(|node| &node.jobs)
                .filter_map(|id| state.jobs.get(id));
            let groups: Vec<_> =
                jobs.filter(|job| job.owner.uid == caller.uid).map(|job| job.owner.gid).collect();
            *has_job = !groups.is_empty();
            // Nor can the node lend the user a group that none of those jobs has.
            caller.gid =
                groups.first().filter(|_| !groups.contains(&caller.gid)).copied().unwrap_or(caller.gid);
        }
        Ok(caller)
    }

    /// The partitions that the caller's groups may not use; `None` for an administrator, to whom all are open.
    pub(super) async fn closed_to(&self, caller: &Caller, snapshot: &Snapshot) -> Option<Vec<String>> {
        let state = &snapshot.state;
        if caller.may(Action::Administer, state.config.slurm_user) {
            return None;
        }
        if !super::groups::has_group_lists(state) {
            return Some(Vec::new());
        }
        let owner = self.directory.owner(caller.uid, Some(caller.gid)).await.unwrap_or_default();
        Some(self.directory.closed_partitions(&owner, &state.partitions).await)
    }

    pub(super) async fn sight(&self, caller: Caller, query: &JobQuery, snapshot: &Snapshot) -> Sight {
        let closed = self.closed_to(&caller, snapshot).await;
        Sight::new(&snapshot.state, caller, query, closed)
    }

    pub(super) async fn applicant(
        &self,
        caller: Caller,
        submission: &Submission,
    ) -> Result<Applicant, Rejection> {
        let snapshot = self.handle.snapshot();
        let slurm_user = snapshot.state.config.slurm_user;
        let uid = submission.as_user.unwrap_or(caller.uid);
        let gid = submission.as_group.or((uid == caller.uid).then_some(caller.gid));
        caller.check(Action::SubmitAs(uid), slurm_user)?;
        if gid != Some(caller.gid) {
            caller.check(Action::ChooseGroup, slurm_user)?;
        }
        let owner = self.directory.owner(uid, gid).await;
        let owner =
            owner.ok_or_else(|| RejectionKind::InvalidUser.because(format!("no user has the id {uid}")))?;
        self.refresh_reserved_groups().await;
        let as_owner = Caller::new(uid, owner.gid, caller.witness.clone());
        Ok(Applicant {
            closed: self.closed_to(&as_owner, &snapshot).await.unwrap_or_default(),
            caller,
            owner,
            preset: None,
        })
    }
}
