//! Job priority: Slurm's weighted sum of factors, or first in, first out.

use std::cmp::Reverse;

use sluice_model::accounts::Charge;
use sluice_model::ids::{JobId, Uid};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::Tres;

use crate::cluster::{Cluster, PartitionIndex};
use crate::demand::Size;
use crate::policy::PriorityPolicy;
use crate::run_times::Expectation;

/// Where `priority/basic` counts down from.
const FIRST_PRIORITY: u32 = 0xffff_0000;

/// What the scheduler knows of a waiting job besides its resources.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Standing {
    pub job: JobId,
    pub user: Uid,
    pub charge: Charge,
    pub submitted: Timestamp,
    /// Orders jobs of equal priority and submit time: the job's or its array's id, and its first index.
    pub position: (JobId, u32),
    /// When it began to gain priority with age.
    pub accruing_since: Option<Timestamp>,
    /// How many jobs it stands for that could run at once: more than one for an array.
    pub tasks: u32,
    pub nice: i32,
    pub fixed_priority: Option<u32>,
    /// `None` takes the partition's default.
    pub limit: Option<TimeLimit>,
    /// The shortest limit that it would accept to start sooner.
    pub least_limit: Option<TimeLimit>,
    /// With learned run times. Its deferral is already part of `submitted` and `accruing_since`.
    pub expectation: Option<Expectation>,
}

/// A job's place in the queue of one partition. The smallest goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    is_reserved: Reverse<bool>,
    tier: Reverse<u32>,
    priority: Reverse<u32>,
    submitted: Timestamp,
    position: (JobId, u32),
    pub job: JobId,
}

#[derive(Debug, Clone)]
pub struct PartitionFacts {
    pub name: String,
    pub total: Tres,
    default_limit: TimeLimit,
    max_limit: TimeLimit,
    tier: u32,
    factor: f64,
}

/// Priorities as of one moment. They are computed when wanted, and never stored.
#[derive(Debug, Clone)]
pub struct Priorities {
    policy: Option<PriorityPolicy>,
    pub as_of: Timestamp,
    cluster: Tres,
    pub partitions: Vec<PartitionFacts>,
}

impl Priorities {
    pub fn new(policy: Option<PriorityPolicy>, cluster: &Cluster, now: Timestamp) -> Self {
        let highest = cluster.partitions.iter().map(|partition| partition.priority_job_factor).max();
        let normalize = policy.as_ref().is_some_and(|policy| policy.normalize_partition);
        let scale = highest.filter(|highest| normalize && *highest > 0).unwrap_or(1);
        let partitions = cluster.partitions.iter().zip(&cluster.members).map(|(partition, members)| {
            let mut total = cluster.tres_of(members.ones());
            total.billing = partition.billing(&total);
            PartitionFacts {
                name: partition.name.clone(),
                total,
                default_limit: partition.default_limit(),
                max_limit: partition.max_time,
                tier: partition.priority_tier,
                factor: f64::from(partition.priority_job_factor) / f64::from(scale),
            }
        });
        Self {
            policy,
            as_of: now,
            cluster: cluster.tres_of(0..cluster.nodes.len()),
            partitions: partitions.collect(),
        }
    }

    /// When ages are next worth counting again.
    pub fn next_calculation(&self) -> Option<Timestamp> {
        let aging = self.policy.as_ref().filter(|policy| policy.age_weight > 0);
        aging.map(|policy| self.as_of + policy.calculation_period.max(std::time::Duration::from_secs(1)))
    }

    pub fn limit(&self, job: &Standing, partition: PartitionIndex) -> TimeLimit {
        let facts = &self.partitions[partition];
        job.limit.unwrap_or(facts.default_limit).min(facts.max_limit)
    }

    pub fn rank(&self, job: &Standing, size: &Size, partition: PartitionIndex) -> Rank {
        Rank {
            is_reserved: Reverse(size.is_reserved),
            tier: Reverse(self.partitions[partition].tier),
            priority: Reverse(self.priority(job, size, partition)),
            submitted: job.submitted,
            position: job.position,
            job: job.job,
        }
    }

    /// At least 1, since 0 means held.
    pub fn priority(&self, job: &Standing, size: &Size, partition: PartitionIndex) -> u32 {
        let computed = match &self.policy {
            Some(policy) => self.weighted_sum(policy, job, size, partition),
            // Their deferred submit times order them instead of their ids.
            None if job.expectation.is_some() => f64::from(FIRST_PRIORITY),
            None => f64::from(FIRST_PRIORITY) - f64::from(job.position.0.0),
        };
        job.fixed_priority.unwrap_or((computed - f64::from(job.nice)) as u32).max(1)
    }

    fn weighted_sum(
        &self,
        policy: &PriorityPolicy,
        job: &Standing,
        size: &Size,
        partition: PartitionIndex,
    ) -> f64 {
        let facts = &self.partitions[partition];
        let waited = job.accruing_since.map_or(0.0, |since| self.as_of.since(since).as_secs_f64());
        let age = (waited / policy.max_age.as_secs_f64().max(1.0)).min(1.0);
        let tres = policy.tres_weights.iter().map(|term| {
            let total = if policy.normalize_tres { facts.total.get(&term.name) } else { 1 };
            term.weight * share(size.tres.get(&term.name), total)
        });
        f64::from(policy.age_weight) * age
            + f64::from(policy.job_size_weight) * self.size_factor(policy, size, self.limit(job, partition))
            + f64::from(policy.partition_weight) * facts.factor
            + tres.sum::<f64>()
    }

    fn size_factor(&self, policy: &PriorityPolicy, size: &Size, limit: TimeLimit) -> f64 {
        let (nodes, cpus) =
            (share(size.tres.nodes, self.cluster.nodes), share(size.tres.cpus, self.cluster.cpus));
        let large = match policy.small_relative_to_time {
            true => nodes.max(cpus) / f64::from(limit.0.max(1)),
            false => nodes.midpoint(cpus),
        };
        if policy.favor_small { 1.0 - large } else { large }.clamp(0.0, 1.0)
    }
}

fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}
