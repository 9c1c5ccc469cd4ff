//! What readers need to tell a waiting job's priority, cause of waiting and expected start.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::priority::Factors;
use sluice_model::resources::Resources;
use sluice_model::time::Timestamp;
use sluice_model::tres::Tres;

use crate::calendar::Barrier;
use crate::demand::Size;
use crate::limits::{BelowThreshold, Findings, Ledger, LicenseShortage, LimitRefusal};
use crate::obstacle::Obstacle;
use crate::preemption::Preempting;
use crate::priority::{Priorities, Rank, Standing};
use crate::queue::{ShapeKey, least_limit};
use crate::usage::Usage;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlannedStart {
    /// Beyond the backfill window it is only a guess, as nothing is kept free for it.
    pub start: Timestamp,
    /// Folded.
    pub nodes: String,
}

/// Why a job that is free to start has not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Wait<'a> {
    /// No job in its partition is ahead of it.
    Resources,
    /// `first` is at the head of its partition.
    Priority {
        first: JobId,
    },
    Obstacle(&'a Obstacle),
    Preempting(&'a Preempting),
    /// A limit of its QOS or association.
    Limit(LimitRefusal),
    UsageThreshold(BelowThreshold),
    Licenses(LicenseShortage),
    /// Its limit would take it into a reservation.
    Reserved(&'a Barrier),
}

/// An immutable view of the scheduler, cheap to take and to share.
#[derive(Debug, Clone)]
pub struct Outlook {
    pub usage: Usage,
    pub(crate) priorities: Arc<Priorities>,
    pub(crate) obstacles: Arc<HashMap<ShapeKey, Obstacle>>,
    /// In each partition, the first job that could use any of its nodes.
    pub(crate) heads: Vec<Option<Rank>>,
    /// The same for the jobs that ask for each reservation first.
    pub(crate) reserved_heads: HashMap<String, Rank>,
    pub(crate) barriers: Arc<HashMap<ShapeKey, Barrier>>,
    /// When the scheduler last looked at the queue.
    pub(crate) as_of: Timestamp,
    pub(crate) ledger: Ledger,
    pub(crate) findings: Findings,
    pub(crate) planned: Arc<HashMap<JobId, PlannedStart>>,
    pub(crate) preempting: Arc<HashMap<JobId, Preempting>>,
}

impl Outlook {
    fn partition(&self, name: &str) -> Option<usize> {
        self.priorities.partitions.iter().position(|partition| partition.name == name)
    }

    pub fn partition_total(&self, name: &str) -> Option<&Tres> {
        self.partition(name).map(|index| &self.priorities.partitions[index].total)
    }

    /// What [`Self::priority`] is made of, unless the job's is fixed or the queue is first in, first out.
    pub fn factors(&self, job: &Standing, size: &Size, partition: &str) -> Option<Factors> {
        self.partition(partition).map(|index| self.priorities.factors(job, size, index))
    }

    pub fn rank(&self, job: &Standing, size: &Size, partition: &str) -> Option<Rank> {
        self.partition(partition).map(|index| self.priorities.rank(job, size, index))
    }

    pub fn priority(&self, job: &Standing, size: &Size, partition: &str) -> Option<u32> {
        self.partition(partition).map(|index| self.priorities.priority(job, size, index))
    }

    pub fn wait(
        &self,
        job: &Standing,
        resources: &Arc<Resources>,
        size: &Size,
        partition: &str,
    ) -> Option<Wait<'_>> {
        let index = self.partition(partition)?;
        if let Some(preempting) = self.preempting.get(&job.job) {
            return Some(Wait::Preempting(preempting));
        }
        if !self.obstacles.is_empty()
            && let Some(obstacle) = self.obstacles.get(&(resources.clone(), index))
        {
            return Some(Wait::Obstacle(obstacle));
        }
        if let Some(wait) = self.hold(job, resources, size, index) {
            return Some(wait);
        }
        if !self.barriers.is_empty()
            && let Some(barrier) = self.barriers.get(&(resources.clone(), index))
            && barrier.stops(least_limit(job, index, &self.priorities), self.as_of)
        {
            return Some(Wait::Reserved(barrier));
        }
        let reservation = resources.reservations.first().filter(|_| size.is_reserved);
        let ahead = reservation
            .map_or(self.heads[index], |name| self.reserved_heads.get(name).copied())
            .filter(|head| head.job != job.job && *head < self.priorities.rank(job, size, index));
        Some(ahead.map_or(Wait::Resources, |head| Wait::Priority { first: head.job }))
    }

    pub fn planned_jobs(&self) -> usize {
        self.planned.len()
    }

    pub fn planned(&self, job: JobId) -> Option<&PlannedStart> {
        self.preempting.get(&job).map(|preempting| &preempting.planned).or(self.planned.get(&job))
    }
}
