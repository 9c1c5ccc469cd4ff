//! What a job was given.

use crate::gres::Gres;
use crate::hostlist;
use crate::index_set::IndexSet;
use crate::tres::Tres;

/// A job's part of one node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeShare {
    pub node: String,
    /// Numbered from zero through one socket after another, as the configuration describes the node.
    pub cores: IndexSet,
    /// Every thread of those cores.
    pub cpus: u32,
    pub tasks: u32,
    pub memory_mb: u64,
    /// Positions in the list of GPUs that the node registered.
    pub gpus: IndexSet,
    /// Those GPUs, counted by type.
    pub gres: Vec<Gres>,
}

/// A job's nodes in order; the first runs the batch script.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Allocation {
    pub shares: Vec<NodeShare>,
}

impl Allocation {
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.shares.iter().map(|share| share.node.as_str())
    }

    /// `dgx[01-04]`
    pub fn node_list(&self) -> String {
        hostlist::fold(&self.nodes().collect::<Vec<_>>())
    }

    pub fn share_on(&self, node: &str) -> Option<&NodeShare> {
        self.shares.iter().find(|share| share.node == node)
    }
}

impl NodeShare {
    /// Every resource of the share, without billing.
    pub fn tres(&self) -> Tres {
        let mut tres =
            Tres { cpus: self.cpus.into(), memory_mb: self.memory_mb, nodes: 1, ..Tres::default() };
        self.gres.iter().for_each(|gres| tres.add_gpus(gres.kind.as_deref(), gres.count));
        tres
    }
}
