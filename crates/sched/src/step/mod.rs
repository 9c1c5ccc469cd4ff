//! What a step gets of its job: nodes, ranks, cores, memory and generic resources.

use std::collections::HashMap;

use sluice_model::allocation::{Allocation, NodeShare};
use sluice_model::distribution::{Distribution, NodeOrder};
use sluice_model::index_set::IndexSet;
use sluice_model::node::{Gpu, NodeSpec};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::{Memory, Resources};
use sluice_model::step::{StepKind, StepShape, StepShare};

/// A running job, as its steps see it.
pub struct Job<'a> {
    pub resources: &'a Resources,
    /// The memory it asked for, or the default that applied.
    pub memory: Option<Memory>,
    /// The nodes that it still has.
    pub allocation: &'a Allocation,
    /// One for each share of the allocation.
    pub nodes: Vec<JobNode<'a>>,
}

#[derive(Debug, Clone, Copy)]
pub struct JobNode<'a> {
    pub spec: &'a NodeSpec,
    /// As registered.
    pub gpus: &'a [Gpu],
}

/// What a step is given. The shares have no address or port yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placed {
    pub shares: Vec<StepShare>,
    pub cpus_per_task: u32,
    pub threads_per_core: Option<u32>,
    pub distribution: Distribution,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// It fits once other steps have ended. The text says what they hold.
    Busy(String),
    Never(Rejection),
}

/// What the running steps of one job hold against each other.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Held {
    cores: HashMap<String, IndexSet>,
}

impl Held {
    /// `kind` and `asked` are those of the shape that was given `shares`.
    pub fn add(&mut self, kind: StepKind, _asked: &Resources, shares: &[StepShare]) {
        for StepShare { share, .. } in shares.iter().filter(|_| kind == StepKind::Ordinary) {
            let cores = self.cores.entry(share.node.clone()).or_default();
            *cores = cores.union(&share.cores);
        }
    }

    /// Undoes [`Self::add`].
    pub fn remove(&mut self, kind: StepKind, _asked: &Resources, shares: &[StepShare]) {
        for StepShare { share, .. } in shares.iter().filter(|_| kind == StepKind::Ordinary) {
            self.cores.entry(share.node.clone()).and_modify(|cores| *cores = cores.difference(&share.cores));
        }
    }
}

/// Its ranks start at `first_rank`. Equal shapes get equal answers until `held` changes.
pub fn place(job: &Job<'_>, held: &Held, shape: &StepShape, first_rank: u32) -> Result<Placed, Refusal> {
    let (asked, all) = (&shape.resources, &job.allocation.shares);
    let most_nodes = asked.max_nodes.or(asked.min_nodes).unwrap_or(u32::MAX).min(all.len() as u32);
    let tasks = asked.tasks.unwrap_or(most_nodes.saturating_mul(asked.tasks_per_node.unwrap_or(1)));
    let nodes = most_nodes.min(tasks);
    if nodes == 0 {
        return Err(Refusal::Never(RejectionKind::InvalidNodeCount.into()));
    }
    let (mut shares, mut next) = (Vec::new(), first_rank);
    for (share, position) in all.iter().zip(0..nodes) {
        if shape.kind == StepKind::Ordinary && held.cores.get(&share.node).is_some_and(|set| !set.is_empty())
        {
            return Err(Refusal::Busy("Requested nodes are busy".into()));
        }
        let tasks = tasks / nodes + u32::from(position < tasks % nodes);
        let share = NodeShare { tasks, ..share.clone() };
        shares.push(StepShare { share, ranks: (next..next + tasks).collect(), ..StepShare::default() });
        next += tasks;
    }
    let distribution = Distribution { nodes: Some(NodeOrder::Block), ..shape.distribution };
    let cpus_per_task = asked.cpus_per_task.unwrap_or(1);
    Ok(Placed { shares, cpus_per_task, threads_per_core: asked.threads_per_core, distribution })
}
