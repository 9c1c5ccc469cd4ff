//! Chooses the cores and GPUs of a reservation that does not have its nodes whole.

use sluice_model::gres::Gres;
use sluice_model::index_set::IndexSet;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::ReservationFlag::NamedNodes;
use sluice_model::reservation::{Reservation, ReservationChanges, ReservedPart};

use super::conflicts::Rivals;
use crate::machine::Machine;
use crate::state::Node;

/// What a node could give.
struct Spare<'a> {
    node: &'a Node,
    cores: IndexSet,
    gpus: IndexSet,
}

/// Hands out `total`, one to each node in turn or, if not `evenly`, filling one after another.
fn deal(mut total: u32, rooms: &[u32], evenly: bool) -> Option<Vec<u32>> {
    let mut given = vec![0; rooms.len()];
    while total > 0 {
        let before = total;
        for (given, room) in given.iter_mut().zip(rooms) {
            let more = (room - *given).min(if evenly { 1 } else { total }).min(total);
            (*given, total) = (*given + more, total - more);
        }
        if total == before {
            return None;
        }
    }
    Some(given)
}

impl Spare<'_> {
    /// The cores nearest to its GPUs come first.
    fn take(&self, cores: u32, gpus: u32) -> ReservedPart {
        let gpus: IndexSet = self.gpus.iter().take(gpus as usize).collect();
        let all = self.node.gpus();
        let mut order: Vec<_> = self.cores.iter().collect();
        order.sort_by_key(|core| !gpus.iter().any(|gpu| all[gpu as usize].cores.contains(*core)));
        let cores = order.into_iter().take(cores as usize).collect();
        ReservedPart { node: self.node.spec.name.clone(), cores, gpus }
    }
}

impl Machine {
    fn spare<'a>(
        &self,
        reservation: &Reservation,
        node: &'a Node,
        rivals: &Rivals<'_>,
        wanted: Option<&Gres>,
    ) -> Spare<'a> {
        let setup = node.setup();
        let mut cores = IndexSet::below(setup.hardware.cores()).difference(&setup.reserved_cores);
        let of_kind = (0..)
            .zip(&setup.gpus)
            .filter(|(_, gpu)| wanted.is_some_and(|wanted| wanted.kind.is_none() || wanted.kind == gpu.kind));
        let mut gpus: IndexSet = of_kind.map(|(index, _)| index).collect();
        for (_, part) in rivals.get(node.spec.name.as_str()).into_iter().flatten() {
            (cores, gpus) = part
                .map(|part| (cores.difference(&part.cores), gpus.difference(&part.gpus)))
                .unwrap_or_default();
        }
        for (_, share) in self.intruders(reservation, node) {
            (cores, gpus) = (cores.difference(&share.cores), gpus.difference(&share.visible_gpus()));
        }
        Spare { node, cores, gpus }
    }

    /// Named or counted nodes share the totals evenly; otherwise it takes as few nodes as it can.
    pub(super) fn choose_parts(
        &self,
        new: &mut Reservation,
        changes: &ReservationChanges,
    ) -> Result<(), Rejection> {
        let wanted = changes.gpus.as_ref();
        if changes.cores.or(changes.cpus) == Some(0)
            || wanted.is_some_and(|gres| gres.name != "gpu" || gres.count == 0)
        {
            return Err(
                RejectionKind::InvalidRequest.because("a reservation can have cores and GPUs, at least one")
            );
        }
        let (is_named, rivals) = (new.has(NamedNodes), self.rivals(new, new.has(NamedNodes)));
        let nodes = match is_named {
            true => new.nodes.iter().filter_map(|name| self.state.node_named(name)).collect(),
            false => self.candidates(new)?,
        };
        if let Some((other, _)) = nodes
            .iter()
            .filter(|_| is_named)
            .filter_map(|node| rivals.get(node.spec.name.as_str()))
            .flatten()
            .find(|(_, part)| part.is_none())
        {
            return Err(
                RejectionKind::ReservationOverlap.because(format!("{other} has some of the nodes then"))
            );
        }
        let threads = nodes.first().map_or(1, |node| node.spec.hardware.threads_per_core.max(1));
        let cores = changes.cpus.map(|cpus| cpus.div_ceil(threads)).or(changes.cores);
        let gpus = wanted.map_or(0, |gres| gres.count.try_into().unwrap_or(u32::MAX));
        let count = if is_named {
            Some(nodes.len() as u32)
        } else {
            changes.node_count.or(changes.is_per_node.then_some(1))
        };
        let spares = nodes.into_iter().map(|node| self.spare(new, node, &rivals, wanted)).collect();
        let wish = match (changes.is_per_node, count.unwrap_or(1)) {
            // As in Slurm, GPUs for each node come with a core each, and a total of them with every core.
            (true, nodes) => Wish {
                cores: Some(cores.unwrap_or(gpus).saturating_mul(nodes)),
                gpus: gpus.saturating_mul(nodes),
                count,
            },
            (false, _) => Wish { cores, gpus, count },
        };
        let mut parts = wish.grant(spares, changes.is_per_node).ok_or_else(|| {
            RejectionKind::NodesBusy
                .because("too few cores or GPUs will be free on the nodes that it may have")
        })?;
        parts.sort_by_cached_key(|part| self.state.node_indexes.get(&part.node));
        new.nodes = parts.iter().map(|part| part.node.clone()).collect();
        (new.node_count, new.parts) = (parts.len() as u32, parts);
        Ok(())
    }
}

/// Totals. Without `cores`, it has all that are spare on its nodes.
struct Wish {
    cores: Option<u32>,
    gpus: u32,
    count: Option<u32>,
}

impl Wish {
    fn grant(&self, mut spares: Vec<Spare<'_>>, is_per_node: bool) -> Option<Vec<ReservedPart>> {
        let least =
            |total: u32| if is_per_node { total / self.count.unwrap_or(1).max(1) } else { total.min(1) };
        spares.retain(|spare| {
            spare.cores.len() >= least(self.cores.unwrap_or(1)) && spare.gpus.len() >= least(self.gpus)
        });
        let holds = |spares: &[Spare<'_>]| {
            spares.iter().map(|spare| spare.cores.len()).sum::<u32>() >= self.cores.unwrap_or(0)
                && spares.iter().map(|spare| spare.gpus.len()).sum::<u32>() >= self.gpus
        };
        let fewest = || Vec::from_iter(0..=spares.len()).partition_point(|count| !holds(&spares[..*count]));
        let count = self.count.map_or_else(fewest, |count| count as usize);
        if !holds(spares.get(..count)?) {
            spares.sort_by_key(|spare| std::cmp::Reverse((spare.gpus.len(), spare.cores.len())));
        }
        let spares = &spares[..count];
        let (core_rooms, gpu_rooms): (Vec<_>, Vec<_>) =
            spares.iter().map(|spare| (spare.cores.len(), spare.gpus.len())).unzip();
        let evenly = self.count.is_some();
        let cores = self
            .cores
            .map_or(Some(core_rooms.clone()), |cores| deal(cores, &core_rooms, evenly || self.gpus > 0))?;
        let gpus = deal(self.gpus, &gpu_rooms, evenly)?;
        let parts: Vec<_> = spares
            .iter()
            .zip(cores)
            .zip(gpus)
            .map(|((spare, cores), gpus)| spare.take(cores, gpus))
            .collect();
        parts.iter().all(|part| !part.cores.is_empty()).then_some(parts)
    }
}
