//! Tells accounting how large the cluster is and how much of it is down, whenever either changes.

use std::collections::BTreeSet;

use sluice_model::gres::Gres;
use sluice_model::partition::Partition;
use sluice_model::report::{CapacityRecord, Rent};
use sluice_model::reservation::ReservationFlag::Maintenance;
use sluice_model::time::Timestamp;
use sluice_model::tres::Tres;
use sluice_sched::NodeIndex;

use super::Changes;
use crate::record::Power;
use crate::state::{Node, State};

/// It starts empty after a restart or a rebuild, so the next commit then carries a record.
#[derive(Default)]
pub(super) struct Capacity {
    of_nodes: Vec<Tres>,
    /// For each node, whether it is powered down, and the price that it runs at.
    power: Vec<(bool, Option<u64>)>,
    /// The nodes that are down or draining.
    withdrawn: BTreeSet<NodeIndex>,
    /// The nodes that the last record counted as down, and as planned down.
    told: [BTreeSet<NodeIndex>; 2],
    /// The nodes that have a GPU out of service, and those GPUs as the last record counted them.
    impaired: BTreeSet<NodeIndex>,
    told_gpus: Tres,
}

fn is_withdrawn(node: &Node) -> bool {
    node.record.down.is_some() || node.record.drain || node.record.fail
}

/// As in Slurm, a node's billing is the highest that any of its partitions gives it.
fn tres_of(node: &Node, state: &State) -> Tres {
    let tres = Tres { nodes: 1, ..node.configured() };
    let billed =
        |partition: &Partition| state.config.priority.billing.billing(&partition.billing_weights, &tres);
    let billing = state.partitions_of(node).map(billed).max();
    Tres { billing: billing.unwrap_or(tres.cpus), ..tres }
}

/// The GPUs that are out of service and have no job.
fn idle_outages(node: &Node, state: &State) -> Vec<Gres> {
    let held: Vec<u32> =
        state.shares_on(node).flat_map(|(_, share)| Vec::from_iter(share.visible_gpus().iter())).collect();
    let gpus = node.gpus();
    let out = (0..).zip(&gpus).filter(|(at, gpu)| {
        !gpu.is_made_on_demand() && !held.contains(at) && node.outage(*at, gpu).is_some()
    });
    Gres::count_gpus(out.map(|(_, gpu)| gpu.kind.as_deref()))
}

impl Capacity {
    /// Adds a record to a batch that is to be stored, if one is due.
    pub fn note(&mut self, state: &State, changes: &mut Changes, at: Timestamp) {
        if changes.is_empty() || !state.config.accounting.enabled {
            return;
        }
        let is_resized = self.follow_nodes(state, changes);
        let is_empty = |index: &NodeIndex| state.nodes[*index].jobs.is_empty();
        let down: BTreeSet<_> = self.withdrawn.iter().copied().filter(is_empty).collect();
        let in_maintenance = state.reservations.values().filter(|it| it.has_begun && it.has(Maintenance));
        let kept =
            in_maintenance.flat_map(|it| &it.nodes).filter_map(|name| state.node_indexes.get(name).copied());
        let planned_down = kept.filter(|index| is_empty(index) && !down.contains(index)).collect();
        let out = [down, planned_down];
        let mut gpus = Tres::default();
        let others = self
            .impaired
            .iter()
            .filter(|index| !self.power[**index].0 && !out.iter().any(|nodes| nodes.contains(index)));
        others
            .flat_map(|index| idle_outages(&state.nodes[*index], state))
            .for_each(|gres| gpus.add_gres(&gres));
        if is_resized || out != self.told || gpus != self.told_gpus {
            let sum = |nodes: &mut dyn Iterator<Item = NodeIndex>| {
                let mut sum = Tres::default();
                nodes.for_each(|index| sum.add(&self.of_nodes[index]));
                sum
            };
            let [mut down, mut planned_down] = out.each_ref().map(|nodes| sum(&mut nodes.iter().copied()));
            down.add(&gpus);
            let is_off =
                |index: &NodeIndex| self.power[*index].0 && !out.iter().any(|nodes| nodes.contains(index));
            planned_down.add(&sum(&mut (0..self.power.len()).filter(is_off)));
            let mut rents = Vec::new();
            for price_millionths in self.power.iter().filter_map(|(_, price)| *price) {
                Rent { price_millionths, amount: 1 }.add_to(&mut rents);
            }
            changes.capacity = Some(CapacityRecord {
                at,
                configured: sum(&mut (0..self.of_nodes.len())),
                down,
                planned_down,
                rents,
            });
            (self.told, self.told_gpus) = (out, gpus);
        }
    }

    /// Returns whether the resources of any have changed.
    fn follow_nodes(&mut self, state: &State, changes: &Changes) -> bool {
        let mut is_resized = self.of_nodes.len() != state.nodes.len();
        let changed: Vec<_> = match is_resized {
            true => (0..state.nodes.len()).collect(),
            false => changes.nodes.iter().filter_map(|name| state.node_indexes.get(name).copied()).collect(),
        };
        self.of_nodes.resize(state.nodes.len(), Tres::default());
        self.power.resize(state.nodes.len(), Default::default());
        for index in changed {
            let (node, known) = (&state.nodes[index], &mut self.of_nodes[index]);
            is_resized |= std::mem::replace(known, tres_of(node, state)) != *known;
            let is_off = matches!(node.record.power, Power::Down | Power::Suspending);
            let power = (is_off, node.price.filter(|_| node.record.power.is_on()));
            is_resized |= std::mem::replace(&mut self.power[index], power) != power;
            _ = if is_withdrawn(node) { self.withdrawn.insert(index) } else { self.withdrawn.remove(&index) };
            _ = if node.record.gpu_outages.is_empty() {
                self.impaired.remove(&index)
            } else {
                self.impaired.insert(index)
            };
        }
        is_resized
    }
}
