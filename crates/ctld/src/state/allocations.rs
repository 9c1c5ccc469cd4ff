//! Running jobs as srun, salloc and the commands that reach a step's nodes see them, and who may.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sluice_model::access::{Action, Caller, Witness};
use sluice_model::agent::StepOfAttempt;
use sluice_model::allocation::{Allocation, NodeShare};
use sluice_model::ids::{AttemptId, JobId, JobRef, StepId};
use sluice_model::index_set::IndexSet;
use sluice_model::interactive::{RunningJob, RunningJobs};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::step::{AccessRequest, Permit, Purpose, StepKind, StepLayout, StepShare};
use sluice_model::time::Timestamp;

use super::{Job, State, Step};
use crate::record::JobRecord;

/// How long a command has to open its links. It also covers clocks that differ.
const PERMIT_LIFE: Duration = Duration::from_secs(300);
const KEY_BYTES: usize = 32;

/// A ticket that has yet to be signed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Voucher {
    pub permit: Permit,
    pub jobs: Vec<RunningJob>,
}

pub fn check_key(key: &[u8]) -> Result<(), Rejection> {
    match key.len() {
        KEY_BYTES => Ok(()),
        _ => Err(RejectionKind::InvalidRequest.because("the command's key is not an Ed25519 key")),
    }
}

impl State {
    /// Every component of a heterogeneous job in order, or else the job alone.
    pub fn components(&self, job: &JobRecord) -> impl Iterator<Item = &Arc<Job>> + Clone + use<'_> {
        let count = job.het.map_or(1, |het| het.size as usize);
        let ids = (job.leader().0..).take(count);
        ids.filter_map(|id| self.jobs.get(&JobId(id)))
    }

    /// The one job that a reference names. An array's id names the task that has that id.
    pub fn job_named(&self, reference: &JobRef) -> Result<&Arc<Job>, Rejection> {
        let id = match (reference.component, &reference.tasks) {
            (Some(offset), _) => {
                let het = self.jobs.get(&reference.id).and_then(|job| job.het);
                let size = het.filter(|het| het.offset == 0).map_or(1, |het| het.size);
                (offset < size).then(|| JobId(reference.id.0.saturating_add(offset)))
            }
            (None, Some(tasks)) if tasks.len() == 1 => self.resolve(reference).first().map(|task| task.id),
            (None, Some(_)) => None,
            (None, None) => Some(reference.id),
        };
        id.and_then(|id| self.jobs.get(&id)).ok_or_else(|| RejectionKind::InvalidJobId.into())
    }

    /// A job's record, or the first that is left of an array.
    pub fn first_record(&self, id: JobId) -> Option<&Arc<Job>> {
        self.jobs.get(&id).or_else(|| self.jobs.get(self.arrays.get(&id)?.jobs.get_min()?))
    }

    /// Whether the caller may cancel, signal or change a job.
    pub fn check_command(&self, caller: &Caller, job: &JobRecord) -> Result<(), Rejection> {
        match caller.may(Action::Coordinate(job.spec.account.as_deref()), self.config.slurm_user) {
            true => Ok(()),
            false => self.check_control(caller, job),
        }
    }

    /// Whether the caller may also look into a job, which a coordinator may not.
    pub fn check_control(&self, caller: &Caller, job: &JobRecord) -> Result<(), Rejection> {
        let runs_on = |node: &str| {
            let here = |id| self.node_named(node).is_some_and(|node| node.jobs.contains(id));
            job.running().is_some() && self.components(job).any(|component| here(&component.id))
        };
        let action = match &caller.witness {
            Witness::ComputeNode { node, .. } if runs_on(node) => Action::ControlLocalJobOf(job.owner.uid),
            _ => Action::ControlJobOf(job.owner.uid),
        };
        caller.check(action, self.config.slurm_user)
    }

    pub fn steps_of(&self, job: JobId) -> impl Iterator<Item = &Arc<Step>> {
        let bound = |number, step| StepOfAttempt { attempt: AttemptId { job, number }, step };
        let all = bound(0, StepId::Batch)..=bound(u32::MAX, StepId::Numbered(u32::MAX));
        self.steps.range(all).map(|(_, step)| step)
    }

    pub fn step_of(&self, job: &JobRecord, step: StepId) -> Option<&Arc<Step>> {
        self.steps.get(&StepOfAttempt { attempt: job.occupation()?.0, step })
    }

    pub fn running_job(&self, job: &JobRecord) -> Result<RunningJob, Rejection> {
        let run = job.require_running()?;
        let array = job.array.as_deref().cloned();
        Ok(RunningJob {
            cluster: self.config.cluster_name.clone(),
            attempt: job.attempt(),
            owner: (*job.owner).clone(),
            spec: job.spec.clone(),
            array_shape: array.as_ref().and_then(|part| Some(self.arrays.get(&part.array)?.record.shape)),
            array,
            het: job.het,
            partition: run.partition.clone(),
            start: run.start,
            end: Some(run.limit_end()).filter(|end| *end != Timestamp::NEVER),
            memory: run.memory,
            allocation: Allocation { shares: job.shares().map(|(_, share)| share.clone()).collect() },
        })
    }

    /// Without the components that have ended by themselves.
    pub fn running_jobs(&self, job: &JobRecord) -> Result<RunningJobs, Rejection> {
        job.require_running()?;
        let components = self.components(job).filter_map(|component| self.running_job(component).ok());
        Ok(RunningJobs { components: components.collect() })
    }

    /// Adds where the share's node listens.
    pub fn step_share(&self, share: NodeShare, ranks: IndexSet) -> StepShare {
        let contact = self.node_named(&share.node).map(|node| {
            (node.record.given_address.as_ref().unwrap_or(&node.record.address).clone(), node.record.port)
        });
        let (address, port) = contact.unwrap_or_default();
        StepShare { share, ranks, address, port }
    }

    pub fn voucher(
        &self,
        purpose: Purpose,
        key: Bytes,
        mut parts: Vec<StepLayout>,
        now: Timestamp,
    ) -> Result<Voucher, Rejection> {
        // An agent that has restarted may listen elsewhere.
        for share in parts.iter_mut().flat_map(|part| &mut part.shares) {
            let StepShare { share: resources, ranks, .. } = std::mem::take(share);
            *share = self.step_share(resources, ranks);
        }
        let job_of = |part: &StepLayout| {
            let job = self.jobs.get(&part.attempt.job).filter(|job| job.attempt() == part.attempt);
            self.running_job(job.ok_or(RejectionKind::AlreadyDone)?)
        };
        let jobs: Vec<_> = parts.iter().map(job_of).collect::<Result<_, _>>()?;
        let user = jobs.first().ok_or(RejectionKind::InvalidJobId)?.owner.uid;
        let permit =
            Permit { store: self.header.store, purpose, user, key, expires: now + PERMIT_LIFE, parts };
        Ok(Voucher { permit, jobs })
    }

    /// The layout of each part of a step.
    pub fn layouts(&self, step: &Step) -> Vec<StepLayout> {
        step.part_ids().filter_map(|id| Some(StepLayout::clone(&self.steps.get(&id)?.layout))).collect()
    }

    pub fn access(
        &self,
        caller: &Caller,
        request: AccessRequest,
        now: Timestamp,
    ) -> Result<Voucher, Rejection> {
        let AccessRequest { job: reference, purpose, key } = request;
        check_key(&key)?;
        let job = self.job_named(&reference)?;
        if job.require_running()?.awaits_nodes {
            return Err(RejectionKind::JobPending.because("its nodes are still starting"));
        }
        if job.require_running()?.in_controller_prolog {
            return Err(RejectionKind::JobPending.because("PrologSlurmctld is still running"));
        }
        self.check_control(caller, job)?;
        // These act as the owner, which `SlurmUser` may not.
        let acts_as_owner = matches!(purpose, Purpose::Attach | Purpose::Broadcast);
        let may_become_owner = caller.may(Action::SubmitAs(job.owner.uid), self.config.slurm_user);
        if acts_as_owner && caller.uid != job.owner.uid && !may_become_owner {
            return Err(RejectionKind::AccessDenied.because("only the job's owner or root may do that"));
        }
        let no_step =
            |step| RejectionKind::InvalidJobId.because(format!("step {}.{step} is not running", job.id));
        let mut parts = match (purpose, reference.step) {
            // A launch is only renewed: for the key that the step was made with, while it has all its nodes.
            (Purpose::Launch, Some(step)) => {
                let is_whole = |live: &Step| live.nodes.len() as usize == live.layout.shares.len();
                let own = self
                    .step_of(job, step)
                    .filter(|live| live.key == key && live.stop.is_none() && is_whole(live));
                let why = "only a step's own srun may launch it, and not once it is ending";
                self.layouts(own.ok_or_else(|| RejectionKind::InvalidRequest.because(why))?)
            }
            (Purpose::Launch | Purpose::Attach | Purpose::Measure, None) => {
                return Err(RejectionKind::InvalidRequest.because("name a step that is running"));
            }
            (Purpose::Attach, Some(step @ (StepId::Batch | StepId::Extern))) => {
                return Err(RejectionKind::Disabled.because(format!("the {step} step cannot be attached to")));
            }
            (Purpose::Broadcast, None) if reference.component.is_none() && job.id == job.leader() => {
                self.components(job).map(|job| self.own_layout(job, StepId::Extern)).collect()
            }
            (Purpose::Broadcast, None) => vec![self.own_layout(job, StepId::Extern)],
            (_, Some(step @ (StepId::Batch | StepId::Extern))) => {
                job.steps.iter().find(|open| open.step == step).ok_or_else(|| no_step(step))?;
                vec![self.own_layout(job, step)]
            }
            (_, Some(step)) => {
                let live = self.step_of(job, step).ok_or_else(|| no_step(step))?;
                let mut layouts = self.layouts(live);
                layouts.retain(|part| purpose == Purpose::Attach || part.attempt.job == job.id);
                layouts
            }
        };
        if purpose == Purpose::Broadcast {
            parts.iter_mut().for_each(|part| part.step = StepId::Extern);
        }
        self.voucher(purpose, key, parts, now)
    }

    /// The batch or extern step, which has one task on each of its nodes.
    fn own_layout(&self, job: &JobRecord, step: StepId) -> StepLayout {
        let shares = job.shares().take(if step == StepId::Batch { 1 } else { usize::MAX }).zip(0_u32..);
        let one_task = |((_, share), rank): ((u32, &NodeShare), u32)| {
            self.step_share(NodeShare { tasks: 1, ..share.clone() }, rank.into())
        };
        StepLayout {
            attempt: job.attempt(),
            step,
            kind: StepKind::Overlapping,
            shares: shares.map(one_task).collect(),
            cpus_per_task: 1,
            threads_per_core: None,
            distribution: Default::default(),
            ports: IndexSet::default(),
        }
    }
}
