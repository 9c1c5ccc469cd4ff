//! The network's switches or blocks, as topology.conf describes them.

use std::time::Duration;

use crate::hostlist::{self, sort_key};
use crate::time::Timestamp;

word_enum!(
    #[derive(Default)]
    TopologyKind, "topology" {
    #[default]
    Flat = "topology/flat",
    Tree = "topology/tree",
    Block = "topology/block",
});

/// A switch, a block, or an aggregate of blocks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Domain {
    pub name: String,
    /// Zero for a leaf switch or a base block.
    pub level: u32,
    /// Every node beneath it, in name order.
    pub nodes: Vec<String>,
    /// These two for a switch. Its child switches are as written.
    pub switches: String,
    pub link_speed: u32,
    /// For a block: the most nodes of a job that it is meant for.
    pub size: u32,
}

impl Domain {
    pub fn contains(&self, node: &str) -> bool {
        self.nodes.binary_search_by(|own| sort_key(own).cmp(&sort_key(node))).is_ok()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Topology {
    pub kind: TopologyKind,
    /// Switches or blocks as they are written, and then the aggregates of blocks.
    pub domains: Vec<Domain>,
    /// `TopoOptional`: only jobs with `--switches` are placed by it.
    pub optional: bool,
}

impl Topology {
    /// `SLURM_TOPOLOGY_ADDR` and its pattern: `spine.leaf2.dgx03` and `switch.switch.node`.
    pub fn address(&self, node: &str) -> (String, String) {
        let (word, top) = match self.kind {
            TopologyKind::Tree => ("switch.", self.domains.iter().map(|domain| domain.level).max()),
            TopologyKind::Block => ("block.", Some(0)),
            TopologyKind::Flat => ("", None),
        };
        let above: Vec<_> = self.domains.iter().filter(|domain| domain.contains(node)).collect();
        let (mut address, mut pattern) = (String::new(), String::new());
        for level in top.filter(|_| !above.is_empty()).into_iter().flat_map(|top| (0..=top).rev()) {
            let names = above.iter().filter(|domain| domain.level == level).map(|domain| &domain.name);
            address += &(hostlist::fold_sorted(names) + ".");
            pattern += word;
        }
        (address + node, pattern + "node")
    }
}

/// `--switches=COUNT[@TIME]`
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Switches {
    /// The most leaf switches; zero is any number.
    pub count: u32,
    /// The controller cuts it to `max_switch_wait`.
    pub wait_seconds: u32,
    /// Set by the controller once the job has waited that long.
    pub is_waived: bool,
}

impl Switches {
    /// With the longest wait that the cluster allows.
    pub fn at_most(count: u32) -> Self {
        Self { count, wait_seconds: u32::MAX, is_waived: false }
    }

    pub fn wait_ends(self, eligible: Timestamp, longest: Duration) -> Timestamp {
        eligible + longest.min(Duration::from_secs(self.wait_seconds.into()))
    }
}
