//! What is kept for preemptors. An earmark is a holding like any other, so no job or plan can take it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sluice_model::allocation::NodeShare;
use sluice_model::ids::{AttemptId, JobId, Uid};
use sluice_model::preemption::Earmark;
use sluice_model::time::Timestamp;

use crate::node::{Availability, Holding, NodeIndex};
use crate::outlook::PlannedStart;
use crate::pass::{Decision, World};
use crate::placement::Part;
use crate::running::Running;
use crate::timeline::span;

/// No real attempt has this number.
const NO_ATTEMPT: u32 = u32::MAX;
/// No real job has this bit in its id.
const STAND_IN: u32 = 1 << 31;

/// A job waits for others to leave the nodes that are kept for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preempting {
    pub victims: Vec<JobId>,
    /// Those nodes, and when the last grace time ends.
    pub planned: PlannedStart,
}

#[derive(Default)]
pub struct Earmarks {
    /// Each with the indexes of its nodes.
    pub kept: BTreeMap<JobId, (Arc<Earmark>, Vec<NodeIndex>)>,
    /// Each as the job that it will be, for limits and licences to count.
    pub counted: HashMap<JobId, Running>,
    pub shown: Arc<HashMap<JobId, Preempting>>,
    /// Whether anything has changed since they were last looked at.
    pub are_stirred: bool,
    pub lapsed: Vec<JobId>,
}

pub enum Readiness {
    Ready(Decision),
    Waiting,
    /// It can no longer start there.
    Lapsed,
}

impl Earmarks {
    pub fn attempt(job: JobId) -> AttemptId {
        AttemptId { job, number: NO_ATTEMPT }
    }

    /// The id that limits know an earmark by.
    pub fn stand_in(job: JobId) -> JobId {
        JobId(job.0 | STAND_IN)
    }

    pub fn is_stand_in(job: JobId) -> bool {
        job.0 & STAND_IN != 0
    }

    pub fn is_one(&self, holding: &Holding) -> bool {
        holding.attempt.number == NO_ATTEMPT
    }

    pub fn has(&self, job: JobId) -> bool {
        self.kept.contains_key(&job)
    }

    pub fn holding(
        job: JobId,
        (user, exclusive_user): (Uid, bool),
        share: &NodeShare,
        until: Timestamp,
    ) -> Holding {
        Holding {
            attempt: Self::attempt(job),
            user,
            exclusive_user,
            cores: share.cores.clone(),
            gpus: share.gpus.clone(),
            counted: share.counted().cloned().collect(),
            portions: share.portions.clone(),
            memory_mb: share.memory_mb,
            until,
        }
    }

    pub fn readiness(&self, job: JobId, world: World<'_>) -> Readiness {
        let Some(decision) = self.decision(job, world) else { return Readiness::Lapsed };
        let (earmark, nodes) = &self.kept[&job];
        let is_clear = nodes.iter().map(|index| &world.cluster.nodes[*index]).all(|node| {
            node.availability == Availability::Open
                && node
                    .holdings
                    .iter()
                    .all(|holding| earmark.awaited.binary_search(&holding.attempt).is_err())
        });
        let runs =
            |attempt: &AttemptId| world.running.get(&attempt.job).is_some_and(|job| job.attempt == *attempt);
        let may_launch =
            world.gpu_jobs_may_start || decision.parts.iter().all(|part| part.amount.gpu_count() == 0);
        match is_clear && may_launch && !earmark.awaited.iter().any(runs) {
            true => Readiness::Ready(decision),
            false => Readiness::Waiting,
        }
    }

    /// `None` if the nodes, the partition or the reservations have changed so as to rule it out.
    fn decision(&self, job: JobId, world: World<'_>) -> Option<Decision> {
        let ((earmark, nodes), entry) = (self.kept.get(&job)?, world.queue.jobs.get(&job)?);
        let partition = world.cluster.partition_named(&earmark.partition)?;
        let class = *entry.classes.iter().find(|class| world.queue.classes[class].partition == partition)?;
        let demand = world.queue.classes[&class].demand.as_ref().ok()?;
        let part = |(&index, share): (&NodeIndex, &NodeShare)| {
            let node = &world.cluster.nodes[index];
            let is_there = node.availability != Availability::Closed
                && demand.pools.iter().any(|pool| pool.nodes.contains(index))
                && share.cores.difference(&node.usable_cores()).is_empty()
                && share.visible_gpus().difference(&node.usable_gpus()).is_empty()
                && share.memory_mb <= node.total.memory_mb;
            let amount = node.amount(&share.cores, &share.gpus, share.memory_mb);
            is_there.then(|| Part {
                node: index,
                amount,
                tasks: share.tasks,
                share: Some(share.clone().into()),
            })
        };
        let parts: Vec<_> = nodes.iter().zip(&earmark.allocation.shares).map(part).collect::<Option<_>>()?;
        let limit = world.priorities.limit(&entry.standing, partition);
        let is_whole = parts.len() == earmark.allocation.shares.len();
        (is_whole && world.cluster.calendar.admits(demand, &parts, &span(world.now, limit)))
            .then_some(Decision { job, class, parts, limit })
    }
}
