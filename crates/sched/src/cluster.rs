//! The nodes and partitions, indexed by what is free.

use std::collections::HashMap;

use fixedbitset::FixedBitSet;
use sluice_model::partition::Partition;
use sluice_model::tres::Tres;

use crate::calendar::Calendar;
use crate::node::{Availability, Node, NodeIndex, NodeSetup};
use crate::packing::Fullness;
use crate::topology::Network;

pub type NodeSet = FixedBitSet;
pub type PartitionIndex = usize;

pub struct Cluster {
    pub nodes: Vec<Node>,
    by_name: HashMap<String, NodeIndex>,
    pub partitions: Vec<Partition>,
    pub members: Vec<NodeSet>,
    /// Open nodes with a core free, and those of them with a GPU free too.
    pub with_free_cores: NodeSet,
    pub with_free_gpus: NodeSet,
    /// Nodes that a job keeps for its user.
    pub kept_for_a_user: NodeSet,
    /// Nodes whose GPUs can be repartitioned.
    pub flexible: NodeSet,
    pub fullness: Fullness,
    pub network: Network,
    pub calendar: Calendar,
}

impl Cluster {
    pub fn new(setups: Vec<NodeSetup>, partitions: Vec<Partition>) -> Self {
        let by_name: HashMap<_, _> =
            setups.iter().zip(0..).map(|(setup, index)| (setup.name.clone(), index)).collect();
        let none = NodeSet::with_capacity(setups.len());
        let members_of = |partition: &Partition| {
            let mut members = none.clone();
            members.extend(partition.nodes.iter().filter_map(|name| by_name.get(name).copied()));
            members
        };
        let members = partitions.iter().map(members_of).collect();
        let nodes: Vec<_> =
            setups.into_iter().map(|setup| Node::new(setup, Availability::Closed, Vec::new())).collect();
        Self {
            members,
            calendar: Calendar::default(),
            network: Network::default(),
            fullness: Fullness::of(&nodes),
            nodes,
            by_name,
            partitions,
            with_free_cores: none.clone(),
            with_free_gpus: none.clone(),
            flexible: none.clone(),
            kept_for_a_user: none,
        }
    }

    pub fn node_named(&self, name: &str) -> Option<NodeIndex> {
        self.by_name.get(name).copied()
    }

    pub fn partition_named(&self, name: &str) -> Option<PartitionIndex> {
        self.partitions.iter().position(|partition| partition.name == name)
    }

    pub fn no_nodes(&self) -> NodeSet {
        NodeSet::with_capacity(self.nodes.len())
    }

    /// Those of `among` that pass a test.
    pub fn nodes_where(&self, among: &NodeSet, mut test: impl FnMut(&Node) -> bool) -> NodeSet {
        let mut set = self.no_nodes();
        set.extend(among.ones().filter(|index| test(&self.nodes[*index])));
        set
    }

    pub fn tres_of(&self, nodes: impl Iterator<Item = NodeIndex>) -> Tres {
        let mut total = Tres::default();
        nodes.for_each(|index| total.add(&self.nodes[index].tres()));
        total
    }

    /// Every change to a node goes through here, which keeps the indexes true.
    pub fn change(&mut self, index: NodeIndex, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[index];
        change(node);
        node.recount();
        self.fullness.note(index, node);
        let has_cores = node.availability == Availability::Open && node.free.cores > 0;
        self.with_free_cores.set(index, has_cores);
        self.with_free_gpus.set(index, has_cores && node.free.gpu_count() > 0);
        self.kept_for_a_user.set(index, node.holdings.iter().any(|holding| holding.exclusive_user));
    }
}
