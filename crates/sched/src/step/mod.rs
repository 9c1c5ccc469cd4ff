//! What a step gets of its job: nodes, ranks, cores, memory and generic resources.
//!
//! A step's options and its job's make a `Want`. The `Stock` of a node is what the job has there, less
//! what other steps hold. Nodes with enough in stock are chosen, tasks are dealt to them, and each node's
//! share is taken from its stock. The cost follows the job's nodes, and not the number of its steps.

mod held;
mod nodes;
mod ranks;
mod remnant;
mod share;
mod stock;
#[cfg(test)]
mod tests;
mod want;

use sluice_model::allocation::{Allocation, NodeShare};
use sluice_model::distribution::{Distribution, NodeOrder};
use sluice_model::node::{Gpu, NodeSpec};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::{Memory, Resources};
use sluice_model::step::{StepKind, StepShape, StepShare};

pub use self::held::Held;
use self::want::Want;

/// A running job, as its steps see it.
#[derive(Clone)]
pub struct Job<'a> {
    pub resources: &'a Resources,
    /// The memory it asked for, or the default that applied.
    pub memory: Option<Memory>,
    /// The nodes that it still has.
    pub allocation: &'a Allocation,
    /// One for each share of the allocation.
    pub nodes: Vec<JobNode<'a>>,
    /// It started with more nodes.
    pub has_shrunk: bool,
    pub max_tasks_per_node: u32,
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
    if job.has_shrunk {
        let (resources, shape) = remnant::cap(job, shape);
        return place(
            &Job { resources: &resources, has_shrunk: false, ..job.clone() },
            held,
            &shape,
            first_rank,
        );
    }
    let want = Want::new(job, shape).map_err(Refusal::Never)?;
    let turn = held.turn(job, shape);
    let others = (shape.kind == StepKind::Ordinary && !held.is_empty()).then_some(held);
    let Fit { shares, positions, distribution } = match fit(job, &want, others, turn) {
        Err(_) if others.is_some() => match fit(job, &want, None, turn) {
            Ok(_) => Err(Refusal::Busy("Requested nodes are busy".into())),
            Err(rejection) => Err(Refusal::Never(rejection)),
        },
        result => result.map_err(Refusal::Never),
    }?;
    let counts: Vec<_> = shares.iter().map(|share| share.tasks).collect();
    let shares = shares.into_iter().zip(ranks::deal(&want, &positions, &counts, distribution, first_rank));
    Ok(Placed {
        shares: shares.map(|(share, ranks)| StepShare { share, ranks, ..StepShare::default() }).collect(),
        cpus_per_task: want.cpus_per_task,
        threads_per_core: want.threads_per_core,
        distribution,
    })
}

/// All but the ranks, whose cost follows the tasks and is not spent on a step that cannot start.
struct Fit {
    shares: Vec<NodeShare>,
    /// Of each share's node in the job.
    positions: Vec<usize>,
    distribution: Distribution,
}

fn fit(job: &Job<'_>, want: &Want<'_>, others: Option<&Held>, turn: usize) -> Result<Fit, Rejection> {
    let chosen = nodes::choose(job, want, others, turn)?;
    let tasks = want.task_count(&chosen)?;
    let is_sparse = tasks <= want.min_nodes && !want.fills_cpus();
    let default = if is_sparse { NodeOrder::Cyclic } else { NodeOrder::Block };
    let asked = want.shape.distribution;
    let distribution = Distribution { nodes: asked.nodes.or(Some(default)), ..asked };
    let counts = ranks::count(want, &chosen, tasks, distribution);
    let allowed = job.max_tasks_per_node;
    if let Some(most) = counts.iter().max().filter(|most| **most > allowed) {
        let why = format!("{most} tasks would share a node, and MaxTasksPerNode is {allowed}");
        return Err(RejectionKind::InvalidTaskCount.because(why));
    }
    let positions = chosen.iter().map(|stock| stock.position).collect();
    Ok(Fit { shares: share::take(want, chosen, &counts)?, positions, distribution })
}
