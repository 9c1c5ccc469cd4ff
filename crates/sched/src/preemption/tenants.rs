//! The jobs on a node as one preemptor sees them: which would give up what, and at what cost.

use std::cell::Cell;
use std::collections::HashSet;

use sluice_model::ids::JobId;
use sluice_model::index_set::IndexSet;
use sluice_model::preemption::PreemptMode;
use sluice_model::time::Timestamp;
use sluice_model::tres::GPU;

use super::subsets::Cost;
use super::{Party, Right};
use crate::amount::Amount;
use crate::calendar::{Lender, notice_of_recall};
use crate::node::{Holding, Node, NodeIndex};
use crate::offer::shared_gpus;
use crate::pass::World;
use crate::running::Running;

/// What a victim gives up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Yield {
    Everything,
    Cores,
    CoresAndGpus,
}

#[derive(Debug, Clone, Copy)]
pub struct Tenant {
    /// The job, or the leader of its components, which go together.
    pub job: JobId,
    pub cost: Cost,
    pub yields: Yield,
    pub nodes: u64,
    /// When it would be gone.
    pub until: Timestamp,
}

impl Tenant {
    /// What it would still hold.
    pub fn remains(&self, holding: &Holding) -> Option<Holding> {
        let gpus = match self.yields {
            Yield::Everything => return None,
            Yield::Cores => holding.gpus.clone(),
            Yield::CoresAndGpus => IndexSet::default(),
        };
        Some(Holding { cores: IndexSet::default(), gpus, until: Timestamp::NEVER, ..holding.clone() })
    }

    /// The most that it could free. Other jobs may have the same cores, or shards of the same GPU.
    pub fn frees(&self, holding: &Holding, node: &Node) -> Amount {
        match self.yields {
            Yield::Everything if holding.portions.is_empty() => {
                node.amount(&holding.cores, &holding.gpus, holding.memory_mb)
            }
            Yield::Everything => {
                let gpus = holding.gpus.iter().chain(shared_gpus(&holding.portions)).collect();
                node.amount(&holding.cores, &gpus, holding.memory_mb)
            }
            Yield::Cores => Amount { cores: holding.cores.len(), ..Amount::default() },
            Yield::CoresAndGpus => node.amount(&holding.cores, &holding.gpus, 0),
        }
    }
}

/// What the earlier components of a heterogeneous preemptor have taken.
#[derive(Clone, Default)]
pub struct Outlay {
    pub victims: HashSet<JobId>,
    pub holdings: Vec<(NodeIndex, Holding)>,
}

pub struct Tenants<'a> {
    pub world: World<'a>,
    /// The parties with running jobs that the preemptor has a right over.
    pub rights: Vec<(Party, Right)>,
    pub priority: u32,
    /// When the first exempt time that stood in the way ends.
    pub exempt_until: Cell<Timestamp>,
}

impl<'a> Tenants<'a> {
    pub fn new(preemptor: Party, priority: u32, world: World<'a>) -> Self {
        let right = |party: &Party| Some((*party, world.rules().right(preemptor, *party)?));
        let rights = world.census.keys().filter_map(right).collect();
        Self { world, rights, priority, exempt_until: Cell::new(Timestamp::NEVER) }
    }

    /// `None` if the holding stays.
    pub fn of(&self, holding: &Holding) -> Option<Tenant> {
        let (world, id) = (self.world, holding.attempt.job);
        match world.running.get(&id).filter(|job| job.attempt == holding.attempt) {
            Some(job) => self.of_running(job),
            None if world.earmarks.is_one(holding) => None,
            None => Some(leaving(id, world.now)),
        }
    }

    pub fn of_running(&self, job: &Running) -> Option<Tenant> {
        let id = job.het.map_or(job.attempt.job, |het| het.leader);
        if let Some(until) = job.leaves_at {
            return Some(leaving(id, until));
        }
        let Some(het) = job.het else { return self.victim(job) };
        // Components are never suspended, and go only if each of them may.
        let mut whole = Tenant { nodes: 0, cost: Cost::default(), ..leaving(id, self.world.now) };
        for component in het.components().filter_map(|id| self.world.running.get(&id)) {
            let one = self.victim(component).filter(|one| one.yields == Yield::Everything)?;
            whole.cost = Cost { victims: 1, ..whole.cost + one.cost };
            (whole.nodes, whole.until) = (whole.nodes + one.nodes, whole.until.max(one.until));
        }
        Some(whole)
    }

    fn victim(&self, job: &Running) -> Option<Tenant> {
        let (world, policy) = (self.world, &self.world.policy.preemption);
        let (_, right) = self.rights.iter().find(|(party, _)| {
            party.qos == job.charge.qos && world.cluster.partitions[party.partition].name == job.partition
        })?;
        if (right.needs_priority && job.priority >= self.priority)
            || policy.min_exempt_priority.is_some_and(|exempt| job.priority >= exempt)
        {
            return None;
        }
        let exempt_until = job.start + right.terms.exempt;
        if exempt_until > world.now {
            self.exempt_until.set(self.exempt_until.get().min(exempt_until));
            return None;
        }
        let yields = match right.terms.mode {
            PreemptMode::Suspend if policy.slices_gpus(&job.partition) => Yield::CoresAndGpus,
            PreemptMode::Suspend => Yield::Cores,
            _ => Yield::Everything,
        };
        let cost = match yields {
            Yield::Cores | Yield::CoresAndGpus if job.suspended_at.is_some() => BYSTANDER,
            _ => self.loss(job, right.standing),
        };
        let until = if yields == Yield::Everything { world.now + right.terms.grace } else { world.now };
        Some(Tenant { job: job.attempt.job, cost, yields, nodes: job.allocation.shares.len() as u64, until })
    }

    fn loss(&self, job: &Running, standing: u32) -> Cost {
        let ran = job.suspended_at.unwrap_or(self.world.now).since(job.start).as_millis() as u64;
        let one = Cost { victims: 1, ..Cost::default() };
        if self.world.policy.preemption.youngest_first {
            return Cost { cpu_ms: ran, ..one };
        }
        let [gpu_ms, cpu_ms] = [job.tres.get(GPU), job.tres.cpus].map(|count| ran.saturating_mul(count));
        Cost { standing: standing.into(), gpu_ms, cpu_ms, ..one }
    }

    /// A job that has borrowed a node of the preemptor's reservation goes whatever its partition and QOS.
    pub fn borrower(&self, holding: &Holding, lender: Lender<'_>) -> Option<Tenant> {
        let job = self.world.running.get(&holding.attempt.job);
        let job = job.filter(|job| job.attempt == holding.attempt && job.leaves_at.is_none())?;
        let until = self.world.now + notice_of_recall(lender.reservation, &job.resources)?;
        let (id, nodes) = (job.het.map_or(job.attempt.job, |het| het.leader), job.allocation.shares.len());
        Some(Tenant { cost: self.loss(job, 0), nodes: nodes as u64, ..leaving(id, until) })
    }

    /// No less than the node could have free.
    pub fn utmost(&self, node: &Node) -> Amount {
        let freed = node.holdings.iter().filter_map(|holding| Some(self.of(holding)?.frees(holding, node)));
        freed.fold(node.free, |sum, freed| sum.plus(&freed)).least(&node.total)
    }
}

pub const BYSTANDER: Cost = Cost { victims: 0, standing: 0, gpu_ms: 0, cpu_ms: 0, bystanders: 1 };

pub fn leaving(job: JobId, until: Timestamp) -> Tenant {
    Tenant { job, cost: BYSTANDER, yields: Yield::Everything, nodes: 1, until }
}
