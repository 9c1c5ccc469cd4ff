//! What a job was given.

use crate::gres::{GPU, Gres, Portion, is_shared};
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
    /// The GPUs that it has whole, as positions in the list that the node registered.
    pub gpus: IndexSet,
    /// All its generic resources, counted by name and type. GPUs come first, in the order of `gpus`.
    pub gres: Vec<Gres>,
    /// Which GPUs its shards or MPS are of, and which devices it has of any other resource with files.
    pub portions: Vec<Portion>,
    /// For showing a job's shards or MPS: how many each of the node's GPUs has. Otherwise empty.
    pub gpu_capacities: Vec<u32>,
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
        self.gres.iter().for_each(|gres| tres.add_gres(gres));
        tres
    }

    /// The GPUs that it may use: its whole ones, and those that it has shards or MPS of.
    pub fn visible_gpus(&self) -> IndexSet {
        let shared = self.portions.iter().filter(|portion| is_shared(&portion.name));
        self.gpus.iter().chain(shared.map(|portion| portion.device)).collect()
    }

    /// Its generic resources that are neither GPUs nor parts of them.
    pub fn counted(&self) -> impl Iterator<Item = &Gres> {
        self.gres.iter().filter(|gres| gres.is_counted())
    }

    /// The type of one of its whole GPUs.
    pub fn gpu_kind(&self, gpu: u32) -> Option<&str> {
        let by_kind = self.gres.iter().filter(|gres| gres.name == GPU);
        let kinds = by_kind.flat_map(|gres| (0..gres.count).map(|_| gres.kind.as_deref()));
        self.gpus.iter().zip(kinds).find(|(own, _)| *own == gpu)?.1
    }
}
