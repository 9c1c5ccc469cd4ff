//! Which cores: those near the job's GPUs, with its tasks dealt out as the GPUs lie.

use sluice_model::index_set::IndexSet;

use super::gpus::domains;
use crate::node::Node;

/// Cores that belong together, and how many of the job's GPUs they are near.
pub struct Zone {
    pub cores: IndexSet,
    pub gpus: u32,
}

/// A job's cores on one node, as equal bundles that each serve one task or, with threads, a few.
#[derive(Clone, Copy)]
pub struct Bundles {
    pub count: u32,
    pub size: u32,
}

impl Bundles {
    pub fn of(cores: u32, tasks: u32) -> Self {
        let count = tasks.min(cores).max(1);
        Self { count, size: (cores / count).max(1) }
    }

    /// Deals them to zones in proportion to their GPUs, at most `most` each, for as long as they fit.
    pub fn deal(self, zones: &[Zone], most: u32) -> IndexSet {
        let rooms: Vec<_> = zones.iter().map(|zone| (zone.cores.len() / self.size).min(most)).collect();
        let mut given = vec![0_u32; zones.len()];
        for _ in 0..self.count {
            let load = |at: &usize| (u64::from(given[*at]) << 16) / u64::from(zones[*at].gpus.max(1));
            let with_room = (0..zones.len()).filter(|at| given[*at] < rooms[*at]);
            let Some(lightest) = with_room.min_by_key(load) else { break };
            given[lightest] += 1;
        }
        zones
            .iter()
            .zip(given)
            .flat_map(|(zone, given)| zone.cores.iter().take((given * self.size) as usize))
            .collect()
    }
}

/// `picked` with the lowest others of `from`, until there are `count` or no more.
pub fn topped_up(picked: IndexSet, from: &IndexSet, count: u32) -> IndexSet {
    let missing = count.saturating_sub(picked.len()) as usize;
    picked.union(&from.difference(&picked).iter().take(missing).collect())
}

/// `count` of the `free` cores, near `gpus` as far as possible.
pub fn near(node: &Node, free: &IndexSet, gpus: &IndexSet, count: u32, tasks: u32) -> IndexSet {
    let zone = |gpus: IndexSet| Zone { cores: node.cores_near(&gpus).intersection(free), gpus: gpus.len() };
    let zones: Vec<_> = domains(node, gpus).map(zone).collect();
    let dealt = Bundles::of(count, tasks).deal(&zones, u32::MAX);
    topped_up(topped_up(dealt, &node.cores_near(gpus).intersection(free), count), free, count)
}
