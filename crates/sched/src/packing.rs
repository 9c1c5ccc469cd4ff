//! The order in which nodes are offered to a job, which packs small jobs so that whole nodes stay free.

use std::cmp::Reverse;

use crate::amount::Amount;
use crate::cluster::{Cluster, NodeSet};
use crate::demand::Counts;
use crate::node::{Node, NodeIndex};

/// The nodes by how full they are, so that the fullest are found without sorting.
#[derive(Default)]
pub struct Fullness {
    /// Each node is in the set at its [`level`].
    levels: Vec<NodeSet>,
    weights: Vec<u64>,
}

/// Lower is a better fit: fewer GPUs free, and then in use before idle.
fn level(node: &Node, free: &Amount) -> usize {
    2 * free.gpu_count() as usize + usize::from(*free == node.total)
}

impl Fullness {
    pub fn of(nodes: &[Node]) -> Self {
        let mut fullness = Self { levels: Vec::new(), weights: vec![0; nodes.len()] };
        nodes.iter().enumerate().for_each(|(index, node)| fullness.note(index, node));
        fullness
    }

    pub fn note(&mut self, index: NodeIndex, node: &Node) {
        let level = level(node, &node.free);
        while self.levels.len() <= level {
            self.levels.push(NodeSet::with_capacity(self.weights.len()));
        }
        self.levels.iter_mut().enumerate().for_each(|(at, nodes)| nodes.set(index, at == level));
        self.weights[index] = node.setup.rank();
    }
}

/// Those of `nodes` that may have room now, best first. A lower weight comes before a better fit.
pub fn order_now(counts: &Counts, nodes: &NodeSet, cluster: &Cluster) -> Vec<NodeIndex> {
    let Fullness { levels, weights } = &cluster.fullness;
    let mut order = Vec::new();
    if counts.packs {
        let least_gpus = counts.wants.gpus.iter().map(|want| want.per_node as usize).max().unwrap_or(0);
        for level in levels.iter().skip(least_gpus.saturating_mul(2)) {
            let mut of_level = level.clone();
            of_level.intersect_with(nodes);
            order.extend(of_level.ones());
        }
    } else {
        order.extend(nodes.ones());
    }
    if counts.least_loaded {
        order.sort_by_key(|index| Reverse(cluster.nodes[*index].free.cores));
    } else if counts.packs && !counts.wants_gpus() {
        let is_idle = |index: &NodeIndex| cluster.nodes[*index].holdings.is_empty();
        let with_gpus = order.partition_point(|index| cluster.nodes[*index].free.gpu_count() == 0);
        let (idle, used): (Vec<_>, Vec<_>) = order.drain(with_gpus..).partition(is_idle);
        let (harmed, unharmed): (Vec<_>, Vec<_>) = used
            .iter()
            .partition(|index| strands(counts, &cluster.nodes[**index], &cluster.nodes[**index].free));
        order.extend(unharmed.into_iter().chain(harmed).chain(idle));
    }
    // One look at each node if the weights are equal, as this sort costs by how many keys differ.
    order.sort_by_key(|index| weights[*index]);
    order
}

/// How well a node that will have `free` suits the job, in the order of [`order_now`]. Lower is better.
pub fn fit(counts: &Counts, node: &Node, free: &Amount) -> (u8, usize) {
    let harm = match counts.wants_gpus() || free.gpu_count() == 0 {
        true => 0,
        false if *free == node.total => 2,
        false => strands(counts, node, free).into(),
    };
    (harm, level(node, free))
}

/// Whether a job without GPUs would leave fewer cores than free GPUs on a node that GPU jobs use. A node
/// that only such jobs use is filled to the end, which spares the next one.
fn strands(counts: &Counts, node: &Node, free: &Amount) -> bool {
    let tasks = counts.tasks.map_or(counts.least_tasks_per_node, |tasks| tasks / counts.min_nodes.max(1));
    let cores =
        counts.cpus_for(tasks.into(), 0, 1).div_ceil(node.setup.hardware.threads_per_core.max(1).into());
    free.gpus != node.total.gpus && cores + u64::from(free.gpu_count()) > free.cores.into()
}
