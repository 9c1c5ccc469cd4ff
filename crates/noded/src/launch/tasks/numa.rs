//! The machine's NUMA nodes.

use std::collections::BTreeMap;
use std::fs;

use sluice_model::index_set::IndexSet;

/// The CPUs of each NUMA node, by the kernel's numbers for both.
pub struct Domains(pub BTreeMap<u32, IndexSet>);

impl Domains {
    /// A kernel without NUMA has none.
    pub fn read() -> Self {
        let list = |file: &str| {
            fs::read_to_string(format!("/sys/devices/system/node/{file}")).ok()?.trim().parse().ok()
        };
        let online: IndexSet = list("online").unwrap_or_default();
        Self(
            online
                .iter()
                .map(|node| (node, list(&format!("node{node}/cpulist")).unwrap_or_default()))
                .collect(),
        )
    }

    pub fn all(&self) -> IndexSet {
        self.0.keys().copied().collect()
    }

    /// Those that have any of these CPUs.
    pub fn around(&self, cpus: &IndexSet) -> IndexSet {
        self.0.iter().filter(|(_, own)| !own.intersection(cpus).is_empty()).map(|(node, _)| *node).collect()
    }

    pub fn cpus_in(&self, nodes: &IndexSet) -> IndexSet {
        nodes.iter().filter_map(|node| self.0.get(&node)).flat_map(IndexSet::iter).collect()
    }

    /// The one for this task, when tasks take those with CPUs in turn.
    pub fn in_turn(&self, local: usize) -> IndexSet {
        let with_cpus = self.0.iter().filter(|(_, cpus)| !cpus.is_empty());
        with_cpus.cycle().nth(local).map(|(node, _)| IndexSet::from(*node)).unwrap_or_default()
    }
}
