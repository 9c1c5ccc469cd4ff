//! What a step gets of its job: nodes, ranks, cores, memory and generic resources.
//!
//! A step's options and its job's make a `Want`. The `Stock` of a node is what the job has there, less
//! what other steps hold. Nodes with enough in stock are chosen, tasks are dealt to them, and each node's
//! share is taken from its stock. The cost follows the job's nodes, and not the number of its steps.

mod held;
mod nodes;
mod ranks;
mod share;
mod stock;
#[cfg(test)]
mod tests;
mod want;

use sluice_model::allocation::Allocation;
use sluice_model::distribution::{Distribution, NodeOrder};
use sluice_model::node::{Gpu, NodeSpec};
use sluice_model::rejection::Rejection;
use sluice_model::resources::{Memory, Resources};
use sluice_model::step::{StepKind, StepShape, StepShare};

pub use self::held::Held;
use self::want::Want;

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
    /// It fits once other steps have ended. The text is Slurm's.
    Busy(String),
    Never(Rejection),
}

/// Its ranks start at `first_rank`. Equal shapes get equal answers until `held` changes.
pub fn place(job: &Job<'_>, held: &Held, shape: &StepShape, first_rank: u32) -> Result<Placed, Refusal> {
    let want = Want::new(job, shape).map_err(Refusal::Never)?;
    let turn = held.turn(job, shape);
    let others = (shape.kind == StepKind::Ordinary && !held.is_empty()).then_some(held);
    match fit(job, &want, others, turn, first_rank) {
        Err(_) if others.is_some() => match fit(job, &want, None, turn, first_rank) {
            Ok(_) => Err(Refusal::Busy("Requested nodes are busy".into())),
            Err(rejection) => Err(Refusal::Never(rejection)),
        },
        result => result.map_err(Refusal::Never),
    }
}

fn fit(
    job: &Job<'_>,
    want: &Want<'_>,
    others: Option<&Held>,
    turn: usize,
    first_rank: u32,
) -> Result<Placed, Rejection> {
    let chosen = nodes::choose(job, want, others, turn)?;
    let tasks = want.task_count(&chosen)?;
    let is_sparse = tasks <= want.min_nodes && !want.fills_cpus();
    let default = if is_sparse { NodeOrder::Cyclic } else { NodeOrder::Block };
    let asked = want.shape.distribution;
    let distribution = Distribution { nodes: asked.nodes.or(Some(default)), ..asked };
    let ranks = ranks::deal(want, &chosen, tasks, distribution, first_rank);
    let counts: Vec<_> = ranks.iter().map(|ranks| ranks.len()).collect();
    let shares = share::take(want, chosen, &counts)?.into_iter().zip(ranks);
    Ok(Placed {
        shares: shares.map(|(share, ranks)| StepShare { share, ranks, ..StepShare::default() }).collect(),
        cpus_per_task: want.cpus_per_task,
        threads_per_core: want.threads_per_core,
        distribution,
    })
}
