//! Counts nodes and their CPUs by what they are doing.

use sluice_model::index_set::IndexSet;
use sluice_model::node::NodeBaseState::{Allocated, Down, Idle, Mixed};
use sluice_model::node::NodeFlag::{self, Completing, Drain};
use sluice_model::node::NodeSpec;
use sluice_model::view::NodeView;

pub fn has(node: &NodeView, flag: NodeFlag) -> bool {
    node.flags.contains(&flag)
}

/// Whether a job, or what is left of one, is on the node.
pub fn is_busy(node: &NodeView) -> bool {
    matches!(node.state, Allocated | Mixed) || has(node, Completing)
}

/// Whether it takes no new jobs.
pub fn is_withdrawn(node: &NodeView) -> bool {
    node.state == Down || has(node, Drain)
}

/// Its place among allocated, idle and other.
fn class(node: &NodeView) -> usize {
    match node.state {
        _ if is_busy(node) => 0,
        Idle if !is_withdrawn(node) => 1,
        _ => 2,
    }
}

/// Allocated, idle, other and total.
pub fn node_counts(nodes: &[&NodeView]) -> [u64; 4] {
    let mut counts = [0, 0, 0, nodes.len() as u64];
    nodes.iter().for_each(|node| counts[class(node)] += 1);
    counts
}

pub fn cpu_counts(nodes: &[&NodeView]) -> [u64; 4] {
    let mut counts = [0; 4];
    for node in nodes {
        let total = u64::from(node.spec.hardware.cpus());
        counts[0] += node.allocated.cpus;
        counts[if is_withdrawn(node) { 2 } else { 1 }] += total.saturating_sub(node.allocated.cpus);
        counts[3] += total;
    }
    counts
}

/// The CPUs of these cores, numbered through one core after another.
pub fn threads_of(cores: &IndexSet, threads_per_core: u32) -> IndexSet {
    let first = |core: u32| core.saturating_mul(threads_per_core);
    cores.iter().flat_map(|core| first(core)..first(core + 1)).collect()
}

pub fn reserved_cpus(spec: &NodeSpec) -> IndexSet {
    threads_of(&spec.reserved_cores, spec.hardware.threads_per_core)
}
