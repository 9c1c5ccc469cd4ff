//! Keeps a job's nodes close together in the network.
//!
//! This decides only which nodes placement may choose among. Placement still decides whether they hold
//! the job, so every other rule for a node applies unchanged.

mod gather;
mod rule;
mod search;
mod waiting;

use sluice_model::topology::{Topology, TopologyKind};

pub use self::rule::{Confinement, Rule, Scattered};
pub use self::search::Search;
pub use self::waiting::Waiver;
use crate::cluster::{Cluster, NodeSet};

/// A switch's or block's position in the [`Topology`].
type DomainIndex = usize;

#[derive(Default)]
pub struct Network {
    /// Flat also if no switch or block is known.
    kind: TopologyKind,
    optional: bool,
    /// For each node, the domains that it is beneath, with their levels.
    above: Vec<Vec<(u32, DomainIndex)>>,
    /// The nodes that are beneath any.
    connected: NodeSet,
    /// Whether some node is under several leaf switches.
    overlaps: bool,
    /// One for each level: the size of its blocks.
    sizes: Vec<u32>,
}

impl Network {
    pub fn new(topology: &Topology, cluster: &Cluster) -> Self {
        let Some(top) = topology.domains.iter().map(|domain| domain.level).max() else {
            return Self::default();
        };
        let mut above = vec![Vec::new(); cluster.nodes.len()];
        let (mut connected, mut overlaps) = (cluster.no_nodes(), false);
        let mut sizes = vec![0; top as usize + 1];
        for (index, domain) in topology.domains.iter().enumerate() {
            sizes[domain.level as usize] = domain.size;
            for node in domain.nodes.iter().filter_map(|name| cluster.node_named(name)) {
                above[node].push((domain.level, index));
                overlaps |= domain.level == 0 && connected.put(node);
            }
        }
        if topology.kind == TopologyKind::Block {
            // A job that is larger than the largest block has the whole cluster for one.
            sizes.push(u32::MAX);
            connected.ones().for_each(|node| above[node].push((top + 1, topology.domains.len())));
        }
        Self { kind: topology.kind, optional: topology.optional, above, connected, overlaps, sizes }
    }

    /// The level of the smallest block for this many nodes.
    fn level_for(&self, nodes: u32) -> u32 {
        self.sizes.partition_point(|size| *size < nodes) as u32
    }

    /// How many blocks of the level below that one they may be in.
    fn most_parts(&self, nodes: u32) -> u32 {
        self.level_for(nodes).checked_sub(1).map_or(1, |below| nodes.div_ceil(self.sizes[below as usize]))
    }
}
