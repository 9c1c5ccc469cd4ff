//! Job priority: Slurm's weighted sum of factors, or first in, first out.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use sluice_model::accounts::{Accounts, Charge};
use sluice_model::ids::{AssociationId, JobId, QosId, Uid};
use sluice_model::priority::{Factors, PriorityPolicy};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::Tres;

use crate::cluster::{Cluster, PartitionIndex};
use crate::demand::Size;
use crate::fair_share::fair_shares;
use crate::queue::Queue;
use crate::run_times::Expectation;
use crate::usage::Usage;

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
    policy: PriorityPolicy,
    pub as_of: Timestamp,
    cluster: Tres,
    pub partitions: Vec<PartitionFacts>,
    /// Factors, of which there are none where there is no weight.
    associations: HashMap<AssociationId, f64>,
    fair_shares: HashMap<AssociationId, f64>,
    qos: HashMap<QosId, f64>,
    cuts: HashMap<AssociationId, f64>,
}

impl Priorities {
    pub fn new(policy: &PriorityPolicy, cluster: &Cluster, now: Timestamp) -> Self {
        let highest = cluster.partitions.iter().map(|partition| partition.priority_job_factor).max();
        let scale = highest.filter(|highest| policy.normalize_partition && *highest > 0).unwrap_or(1);
        let partitions = cluster.partitions.iter().zip(&cluster.members).map(|(partition, members)| {
            let mut total = cluster.tres_of(members.ones());
            total.billing = policy.billing.billing(&partition.billing_weights, &total);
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
            policy: policy.clone(),
            associations: HashMap::new(),
            fair_shares: HashMap::new(),
            qos: HashMap::new(),
            cuts: HashMap::new(),
            as_of: now,
            cluster: cluster.tres_of(0..cluster.nodes.len()),
            partitions: partitions.collect(),
        }
    }

    /// Counts ages up to `now`, and takes in the accounts and their usage.
    pub fn recalculate(&mut self, accounts: &Accounts, usage: &Usage, now: Timestamp) {
        let (policy, weights) = (&self.policy, &self.policy.weights);
        self.as_of = now;
        if policy.multifactor && weights.association > 0 {
            let all =
                accounts.associations().filter_map(|found| Some((found.id, accounts.priority(found.id)?)));
            self.associations = scaled(all.collect(), policy.normalize_association);
        }
        if policy.multifactor && weights.qos > 0 {
            let all = accounts.registry.qos.iter().map(|qos| (qos.id, qos.priority));
            self.qos = scaled(all.collect(), policy.normalize_qos);
        }
        if self.weighs_fair_share() {
            let all = fair_shares(policy, accounts, usage, now).into_iter();
            self.fair_shares = all.map(|(id, standing)| (id, standing.factor)).collect();
        }
    }

    /// `cuts` are by account.
    pub fn cut(&mut self, accounts: &Accounts, cuts: &HashMap<String, f64>) {
        self.cuts = accounts
            .associations()
            .filter_map(|found| Some((found.id, *cuts.get(&found.account)?)))
            .collect();
    }

    pub fn weighs_fair_share(&self) -> bool {
        self.policy.multifactor && self.policy.weights.fair_share > 0
    }

    fn weighs_age(&self) -> bool {
        self.policy.multifactor && self.policy.weights.age > 0
    }

    /// When ages and fair-share are next worth counting again.
    pub fn next_calculation(&self) -> Option<Timestamp> {
        let period = self.policy.calculation_period.max(Duration::from_secs(1));
        (self.weighs_age() || !self.fair_shares.is_empty()).then(|| self.as_of + period)
    }

    /// The factors for association, fair-share and QOS, and the cut for waste.
    fn factors_of(&self, Charge { association, qos }: Charge) -> [f64; 4] {
        [
            association.and_then(|id| self.associations.get(&id)),
            association.and_then(|id| self.fair_shares.get(&id)),
            qos.and_then(|id| self.qos.get(&id)),
            association.and_then(|id| self.cuts.get(&id)),
        ]
        .map(|factor| factor.copied().unwrap_or_default())
    }

    pub fn limit(&self, job: &Standing, partition: PartitionIndex) -> TimeLimit {
        let facts = &self.partitions[partition];
        // A job that needs longer than its partition allows is queued only if its QOS lets it.
        let most = job.least_limit.or(job.limit).map_or(facts.max_limit, |least| least.max(facts.max_limit));
        job.limit.unwrap_or(facts.default_limit).min(most)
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
        let computed = match self.policy.multifactor {
            true => self.factors(job, size, partition).total(&self.policy.weights),
            // Their deferred submit times order them instead of their ids.
            false if job.expectation.is_some() => f64::from(FIRST_PRIORITY),
            false => f64::from(FIRST_PRIORITY) - f64::from(job.position.0.0),
        };
        job.fixed_priority.unwrap_or((computed - f64::from(job.nice)) as u32).max(1)
    }

    pub fn factors(&self, job: &Standing, size: &Size, partition: PartitionIndex) -> Factors {
        let (policy, weights, facts) = (&self.policy, &self.policy.weights, &self.partitions[partition]);
        let if_weighed = |weight: u32, factor: f64| if weight > 0 { factor } else { 0.0 };
        let waited = job.accruing_since.map_or(0.0, |since| self.as_of.since(since).as_secs_f64());
        let [association, fair_share, qos, waste_cut] = self.factors_of(job.charge);
        let tres = weights.tres.iter().map(|term| {
            let total = if policy.normalize_tres { facts.total.get(&term.name) } else { 1 };
            share(size.tres.get(&term.name), total)
        });
        Factors {
            age: if_weighed(weights.age, (waited / policy.max_age.as_secs_f64().max(1.0)).min(1.0)),
            association,
            fair_share,
            job_size: if_weighed(
                weights.job_size,
                self.size_factor(policy, size, self.limit(job, partition)),
            ),
            partition: if_weighed(weights.partition, facts.factor),
            qos,
            tres: tres.collect(),
            waste_cut,
        }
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

impl Queue {
    /// Goes over to priorities that differ only in ages and the factors of charges. False if no rank changed.
    pub fn move_classes(&mut self, old: &Priorities, new: &Priorities) -> bool {
        let mut has_moved = false;
        for (id, class) in &mut self.classes {
            if !new.weighs_age() && old.factors_of(class.charge) == new.factors_of(class.charge) {
                continue;
            }
            let again = |rank: &Rank| new.rank(&self.jobs[&rank.job].standing, &class.size, class.partition);
            // They come nearly in order, which makes this linear.
            let jobs: BTreeSet<_> = class.jobs.iter().map(again).collect();
            if jobs != class.jobs {
                self.heads.change(*id, class, |class| class.jobs = jobs);
                has_moved = true;
            }
        }
        has_moved
    }
}

/// Each priority as a part of the highest, or as it is.
fn scaled<K: Eq + std::hash::Hash>(priorities: Vec<(K, u32)>, normalize: bool) -> HashMap<K, f64> {
    let highest = priorities.iter().map(|entry| entry.1).max().filter(|_| normalize).unwrap_or(1);
    priorities.into_iter().map(|(key, priority)| (key, share(priority.into(), highest.into()))).collect()
}

fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}
