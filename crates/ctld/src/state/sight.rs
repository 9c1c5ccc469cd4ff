//! Which jobs and nodes a caller is shown.

use sluice_model::access::{Caller, Concerned, Private};
use sluice_model::ids::JobRef;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::view::{ClusterView, JobQuery};

use super::State;
use crate::record::JobRecord;

/// What a listing leaves out. The default leaves out nothing.
#[derive(Debug, Default)]
pub struct Sight {
    /// A job that is only in these partitions must be asked for by its id.
    unseen_partitions: Vec<String>,
    /// The caller, if `PrivateData` hides any job from them.
    restricted: Option<Caller>,
}

impl Sight {
    /// `closed` names the partitions that the caller may not use; with `None`, they see hidden ones too.
    pub fn new(state: &State, caller: Caller, query: &JobQuery, closed: Option<Vec<String>>) -> Self {
        let hidden = state.partitions.iter().filter(|partition| partition.hidden);
        let is_asked_for =
            query.all_partitions || !query.filter.partitions.is_empty() || !query.filter.jobs.is_empty();
        let mut unseen_partitions = closed.filter(|_| !is_asked_for);
        if let Some(unseen) = &mut unseen_partitions {
            unseen.extend(hidden.map(|partition| partition.name.clone()));
        }
        Self {
            unseen_partitions: unseen_partitions.unwrap_or_default(),
            restricted: (!state.shows(&caller, Private::Jobs, Concerned::default())).then_some(caller),
        }
    }

    pub fn includes(&self, state: &State, job: &JobRecord) -> bool {
        !job.partitions().iter().all(|name| self.unseen_partitions.contains(name))
            && self.restricted.as_ref().is_none_or(|caller| state.shows_job(caller, job))
    }
}

impl State {
    pub fn shows(&self, caller: &Caller, kind: Private, record: Concerned<'_>) -> bool {
        caller.sees(kind, record, &self.config.private, self.config.slurm_user)
    }

    pub fn shows_job(&self, caller: &Caller, job: &JobRecord) -> bool {
        let concerned =
            Concerned { uid: Some(job.owner.uid), user: None, account: job.spec.account.as_deref() };
        self.shows(caller, Private::Jobs, concerned) || self.check_control(caller, job).is_ok()
    }

    /// A job that is hidden from the caller is refused like one that does not exist.
    pub fn check_shown(&self, caller: &Caller, job: &JobRecord) -> Result<(), Rejection> {
        if self.shows_job(caller, job) { Ok(()) } else { Err(RejectionKind::InvalidJobId.into()) }
    }

    /// Refuses a command for a hidden job before its filter or the job's state can shape the answer.
    pub fn check_named(&self, caller: &Caller, reference: &JobRef) -> Result<(), Rejection> {
        match self.first_record(reference.id) {
            Some(job) if !self.shows_job(caller, job) => self.check_command(caller, job),
            _ => Ok(()),
        }
    }

    pub fn withhold_from(&self, caller: &Caller, mut view: ClusterView) -> ClusterView {
        if !self.shows(caller, Private::Nodes, Concerned::default()) {
            view.nodes.clear();
            view.withheld.push(Private::Nodes);
        }
        if !self.shows(caller, Private::Partitions, Concerned::default()) {
            view.partitions.clear();
            view.withheld.push(Private::Partitions);
        }
        view
    }
}
