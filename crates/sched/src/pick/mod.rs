//! Chooses which of a node's vacant cores, GPUs and other resources a job gets.

pub mod cores;
pub mod counted;
pub mod gpus;
pub mod shared;
pub mod sockets;

use sluice_model::allocation::NodeShare;
use sluice_model::gres::Gres;
use sluice_model::index_set::IndexSet;

use self::gpus::Need;
use crate::amount::Amount;
use crate::node::Node;

/// For an amount that is free: GPUs near each other, and cores near them.
pub fn plainly(node: &Node, cores: &IndexSet, gpus: &IndexSet, amount: &Amount, tasks: u32) -> NodeShare {
    let needs = node
        .gpus_by_kind
        .iter()
        .zip(amount.gpus)
        .map(|(of_kind, count)| Need { among: of_kind.clone(), count: count.into() });
    let gpus = gpus::pick(node, gpus, &needs.collect::<Vec<_>>(), cores, amount.cores).unwrap_or_default();
    let cores = cores::near(node, cores, &gpus, amount.cores, tasks);
    NodeShare { tasks, memory_mb: amount.memory_mb, ..share(node, cores, gpus) }
}

/// A share of these cores and whole GPUs, and so far nothing else.
pub fn share(node: &Node, cores: IndexSet, gpus: IndexSet) -> NodeShare {
    NodeShare {
        node: node.setup.name.clone(),
        cpus: cores.len() * node.setup.hardware.threads_per_core,
        gres: Gres::gpu_runs(gpus.iter().map(|index| node.gpu(index).kind.as_deref())),
        cores,
        gpus,
        ..NodeShare::default()
    }
}
