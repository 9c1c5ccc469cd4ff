//! Where a waiting job stands in each of its partitions.

use std::collections::HashSet;

use sluice_model::reason::Reason;
use sluice_sched::{Obstacle, Rank, Wait};

use super::{Job, Snapshot, State};

/// Slurm's `Reason`, and what [`Reason::with`] takes.
pub fn reason_for(wait: &Wait<'_>) -> (Reason, String) {
    match wait {
        Wait::Resources | Wait::Preempting(_) => (Reason::Resources, String::new()),
        Wait::Priority { .. } => (Reason::Priority, String::new()),
        Wait::Obstacle(obstacle @ Obstacle::RequiredNodesClosed { nodes }) => {
            (obstacle.reason(), format!(", UnavailableNodes:{nodes}"))
        }
        Wait::Obstacle(obstacle) => (obstacle.reason(), String::new()),
        Wait::Reserved(barrier) => (Reason::ReqNodeNotAvail, barrier.reason_suffix().into()),
        Wait::Limit(refusal) => (Reason::Limit, refusal.reason()),
        Wait::UsageThreshold(_) => (Reason::QosUsageThreshold, String::new()),
        Wait::Licenses(_) => (Reason::Licenses, String::new()),
    }
}

impl Snapshot {
    pub fn wait_in(&self, job: &Job, partition: &str) -> Option<Wait<'_>> {
        let (standing, resources) = (self.state.standing(job), self.state.queued_resources(job));
        self.outlook.wait(&standing, &resources, &job.size, partition)
    }

    pub fn rank_in(&self, job: &Job, partition: &str) -> Option<Rank> {
        self.outlook.rank(&self.state.standing(job), &job.size, partition)
    }

    /// The reason in the partition where the job fares best.
    pub(super) fn queue_reason(&self, job: &Job) -> (Reason, String) {
        let badness = |wait: &Wait<'_>| match wait {
            Wait::Resources | Wait::Preempting(_) => 0,
            Wait::Priority { .. } => 1,
            _ => 2,
        };
        let waits = self.state.open_partitions(job).filter_map(|name| self.wait_in(job, name));
        reason_for(&waits.min_by_key(badness).unwrap_or(Wait::Resources))
    }
}

impl State {
    /// The partitions that share a node with this one, and itself.
    pub fn overlapping_partitions(&self, name: &str) -> HashSet<&str> {
        let own: HashSet<_> =
            self.partition(name).into_iter().flat_map(|partition| &partition.nodes).collect();
        let overlapping =
            self.partitions.iter().filter(|other| other.nodes.iter().any(|node| own.contains(node)));
        overlapping.map(|partition| partition.name.as_str()).collect()
    }
}
