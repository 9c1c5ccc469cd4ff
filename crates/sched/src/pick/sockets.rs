//! Cores and GPUs for a job with rules about sockets: enforce-binding, and GPUs or tasks per socket.

use std::cmp::Reverse;

use sluice_model::index_set::IndexSet;

use super::cores::{Bundles, Zone, topped_up};
use super::gpus::{self, Need};
use crate::node::Node;
use crate::offer::united;

pub struct Search<'a> {
    pub node: &'a Node,
    pub free_cores: &'a IndexSet,
    pub free_gpus: &'a IndexSet,
    pub cores: u32,
    pub tasks: u32,
    /// From each socket, of which there are then exactly `least_sockets`.
    pub per_socket: &'a [Need],
    pub per_node: &'a [Need],
    pub least_sockets: u32,
    pub tasks_per_socket: Option<u32>,
    /// Every core is near one of the GPUs, and every GPU near one of the cores.
    pub bound: bool,
}

/// What is free of one socket.
struct Socket {
    cores: IndexSet,
    gpus: IndexSet,
}

impl Search<'_> {
    /// The cores and GPUs, on as few sockets as will do. A bound job has a core on each of its sockets,
    /// even if that is more than it asked for.
    pub fn run(&self) -> Option<(IndexSet, IndexSet)> {
        let wanted = united(self.per_socket.iter().chain(self.per_node).map(|need| &need.among));
        let mut sockets = self.sockets(self.free_cores, &wanted.intersection(self.free_gpus));
        let has_its_own = |socket: &Socket| {
            self.per_socket.iter().all(|need| need.among.intersection(&socket.gpus).len() >= need.count)
        };
        sockets.retain(has_its_own);
        sockets.retain(|socket| !self.bound || !(socket.gpus.is_empty() || socket.cores.is_empty()));

        let gpu_count: u32 = self.per_node.iter().map(|need| need.count).sum();
        let for_tasks = self.tasks_per_socket.map_or(1, |most| self.tasks.div_ceil(most));
        let most = match (self.per_socket, self.bound) {
            ([_, ..], _) => self.least_sockets,
            // As in Slurm, a task does not straddle sockets unless its GPUs must.
            ([], true) => self.tasks.max(self.fewest_sockets_with(gpu_count, &wanted)).min(gpu_count),
            ([], false) => u32::MAX,
        };
        let mut order: Vec<_> = sockets.iter().collect();
        (self.least_sockets.max(for_tasks).max(1) as usize..=sockets.len().min(most as usize)).find_map(
            |count| {
                if count == 1 {
                    order.sort_by_key(|socket| (socket.gpus.len() < gpu_count, socket.gpus.len()));
                    return order.iter().find_map(|socket| self.on(&[socket]));
                }
                type Key = fn(&Socket) -> (u32, u32);
                let keys: [Key; 2] = [
                    |socket| (socket.gpus.len(), socket.cores.len()),
                    |socket| (socket.cores.len(), socket.gpus.len()),
                ];
                keys.into_iter().find_map(|key| {
                    order.sort_by_cached_key(|socket| Reverse(key(socket)));
                    self.on(&order[..count])
                })
            },
        )
    }

    /// If binding is the only rule, the domains that the GPUs name stand in for sockets, since a
    /// configuration need not describe those truly.
    fn sockets(&self, cores: &IndexSet, gpus: &IndexSet) -> Vec<Socket> {
        let (hardware, near) = (&self.node.setup.hardware, |gpu: u32| self.node.cores_near(&gpu.into()));
        if self.per_socket.is_empty() && self.tasks_per_socket.is_none() {
            let domain =
                |gpus: IndexSet| Socket { cores: self.node.cores_near(&gpus).intersection(cores), gpus };
            return gpus::domains(self.node, gpus).map(domain).collect();
        }
        let below = |socket: u32| IndexSet::below(socket * hardware.cores_per_socket);
        let socket = |number: u32| {
            let own = below(number + 1).difference(&below(number));
            let gpus = gpus.iter().filter(|gpu| !near(*gpu).intersection(&own).is_empty()).collect();
            Socket { gpus, cores: own.intersection(cores) }
        };
        (0..hardware.sockets).map(socket).collect()
    }

    /// On the empty node.
    fn fewest_sockets_with(&self, count: u32, wanted: &IndexSet) -> u32 {
        let mut sockets = self.sockets(&IndexSet::default(), wanted);
        sockets.sort_by_key(|socket| Reverse(socket.gpus.len()));
        let mut gpus = IndexSet::default();
        let is_enough = |socket: &Socket| {
            gpus = gpus.union(&socket.gpus);
            gpus.len() >= count
        };
        sockets.iter().position(is_enough).map_or(u32::MAX, |last| last as u32 + 1)
    }

    fn on(&self, sockets: &[&Socket]) -> Option<(IndexSet, IndexSet)> {
        let near = self.gpus_on(sockets)?;
        let zone = |(socket, gpus): (&&Socket, &IndexSet)| {
            let cores = if self.bound {
                socket.cores.intersection(&self.node.cores_near(gpus))
            } else {
                socket.cores.clone()
            };
            (!self.bound || !cores.is_empty()).then_some(Zone { cores, gpus: gpus.len() })
        };
        let zones: Vec<_> = sockets.iter().zip(&near).map(zone).collect::<Option<_>>()?;
        Some((self.cores_in(&zones)?, united(near.iter())))
    }

    /// The GPUs that go with each socket. Those of a job that is not bound may lie elsewhere.
    fn gpus_on(&self, sockets: &[&Socket]) -> Option<Vec<IndexSet>> {
        let mut near = vec![IndexSet::default(); sockets.len()];
        let mut take = |at: usize, from: &IndexSet, most: u32| {
            let free = from.difference(&united(near.iter()));
            let count = most.min(free.len());
            if count > 0 {
                near[at] = near[at].union(&gpus::best(self.node, &free, count, |_| false));
            }
            count
        };
        for (need, (at, socket)) in
            self.per_socket.iter().flat_map(|need| std::iter::repeat(need).zip(sockets.iter().enumerate()))
        {
            if take(at, &need.among.intersection(&socket.gpus), need.count) < need.count {
                return None;
            }
        }
        for need in self.per_node {
            let mut missing = need.count;
            // Evenly, and then from wherever more are left.
            for evenly in [true, false] {
                for (at, socket) in sockets.iter().enumerate() {
                    let most = if evenly { missing.div_ceil((sockets.len() - at) as u32) } else { missing };
                    missing -= take(at, &need.among.intersection(&socket.gpus), most);
                }
            }
            if missing > 0
                && (self.bound || take(0, &need.among.intersection(self.free_gpus), missing) < missing)
            {
                return None;
            }
        }
        Some(near)
    }

    fn cores_in(&self, zones: &[Zone]) -> Option<IndexSet> {
        let bundles = Bundles::of(self.cores, self.tasks);
        let fits_a_socket = bundles.size <= self.node.setup.hardware.cores_per_socket;
        let most = (self.tasks_per_socket.filter(|_| fits_a_socket))
            .map(|tasks| tasks.saturating_mul(bundles.count).div_ceil(self.tasks.max(1)));
        let mut cores = bundles.deal(zones, most.unwrap_or(u32::MAX));
        if most.is_some() && cores.len() < bundles.count * bundles.size {
            return None;
        }
        for zone in zones.iter().filter(|_| self.bound) {
            if zone.cores.intersection(&cores).is_empty() {
                cores = cores.union(&zone.cores.first()?.into());
            }
        }
        let cores = topped_up(cores, &united(zones.iter().map(|zone| &zone.cores)), self.cores);
        (cores.len() >= self.cores).then_some(cores)
    }
}
