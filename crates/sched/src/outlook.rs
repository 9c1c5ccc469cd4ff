//! What readers need to tell a waiting job's priority, cause of waiting and expected start.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::resources::Resources;
use sluice_model::time::Timestamp;
use sluice_model::tres::Tres;

use crate::demand::Size;
use crate::obstacle::Obstacle;
use crate::priority::{Priorities, Rank, Standing};
use crate::queue::ShapeKey;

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
}

/// An immutable view of the scheduler, cheap to take and to share.
#[derive(Debug, Clone)]
pub struct Outlook {
    pub(crate) priorities: Arc<Priorities>,
    pub(crate) obstacles: Arc<HashMap<ShapeKey, Obstacle>>,
    /// In each partition, the first job that could use any of its nodes.
    pub(crate) heads: Vec<Option<Rank>>,
    pub(crate) planned: Arc<HashMap<JobId, PlannedStart>>,
}

impl Outlook {
    fn partition(&self, name: &str) -> Option<usize> {
        self.priorities.partitions.iter().position(|partition| partition.name == name)
    }

    pub fn partition_total(&self, name: &str) -> Option<&Tres> {
        self.partition(name).map(|index| &self.priorities.partitions[index].total)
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
        if !self.obstacles.is_empty()
            && let Some(obstacle) = self.obstacles.get(&(resources.clone(), index))
        {
            return Some(Wait::Obstacle(obstacle));
        }
        let ahead = self.heads[index]
            .filter(|head| head.job != job.job && *head < self.priorities.rank(job, size, index));
        Some(ahead.map_or(Wait::Resources, |head| Wait::Priority { first: head.job }))
    }

    pub fn planned_jobs(&self) -> usize {
        self.planned.len()
    }

    pub fn planned(&self, job: JobId) -> Option<&PlannedStart> {
        self.planned.get(&job)
    }
}
