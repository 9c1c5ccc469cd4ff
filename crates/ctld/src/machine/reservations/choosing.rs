//! Which nodes a reservation gets, and which replace those that it loses.

use std::collections::HashSet;

use sluice_model::constraint::{Constraint, Test};
use sluice_model::hostlist;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::ReservationFlag::{
    AllNodes, AnyNodes, Maintenance, NamedNodes, PartitionNodes, Replace, ReplaceDown, Static,
};
use sluice_model::reservation::{NamesChange, Reservation, ReservationChanges};
use sluice_sched::Availability;

use super::terms::set_flag;
use crate::machine::Machine;
use crate::state::Node;

pub fn replaces_nodes(reservation: &Reservation) -> bool {
    reservation.parts.is_empty()
        && ![NamedNodes, Static, Maintenance].into_iter().any(|flag| reservation.has(flag))
}

fn is_all(change: &NamesChange) -> bool {
    change.replaces && change.added.iter().any(|name| name.eq_ignore_ascii_case("all"))
}

impl Machine {
    pub(super) fn change_nodes(
        &self,
        old: Option<&Reservation>,
        new: &mut Reservation,
        changes: &ReservationChanges,
    ) -> Result<(), Rejection> {
        let wants_parts = changes.cores.is_some() || changes.cpus.is_some() || changes.gpus.is_some();
        let resizes = changes.nodes.is_some() || changes.node_count.is_some();
        if old.is_some() && (wants_parts || (resizes && !new.parts.is_empty())) {
            return Err(RejectionKind::CoreReservation.because("delete it and create another"));
        }
        self.change_source(new, changes, old.is_none())?;
        // A partition alone stands for all its nodes.
        let all = NamesChange { replaces: true, added: vec!["ALL".into()], removed: Vec::new() };
        let is_bare =
            old.is_none() && !resizes && !wants_parts && !new.has(AnyNodes) && changes.partition.is_some();
        if let Some(change) = changes.nodes.as_ref().or(is_bare.then_some(&all)) {
            self.name_nodes(new, change)?;
        }
        let names_all = is_bare || changes.nodes.as_ref().is_some_and(is_all);
        if changes.added_flags.contains(&PartitionNodes) && !(names_all && new.partition.is_some()) {
            return Err(RejectionKind::InvalidRequest.because("PART_NODES needs PartitionName and Nodes=ALL"));
        }
        if new.has(NamedNodes) && (new.has(Replace) || new.has(ReplaceDown)) {
            return Err(
                RejectionKind::InvalidNodeName.because("REPLACE and REPLACE_DOWN need NodeCnt, not Nodes")
            );
        }
        // As in Slurm, named nodes win over a count at first, and a count wins later.
        let count = changes.node_count.filter(|_| old.is_some() || !new.has(NamedNodes));
        if wants_parts {
            self.choose_parts(new, changes)?;
        } else if count.is_some()
            || (!new.has(NamedNodes)
                && (resizes || changes.features.is_some() || changes.partition.is_some()))
        {
            self.count_nodes(new, count.unwrap_or(new.node_count))?;
        }
        if new.nodes.is_empty()
            && (old.is_none() || resizes)
            && (new.licenses.is_empty() || !new.has(AnyNodes))
        {
            let why = "a reservation needs Nodes, NodeCnt, CoreCnt or TRES, or else Licenses and the flag ANY_NODES";
            return Err(RejectionKind::InvalidNodeName.because(why));
        }
        self.check_free(old, new)
    }

    /// The partition and features that its nodes are drawn from.
    fn change_source(
        &self,
        new: &mut Reservation,
        changes: &ReservationChanges,
        is_new: bool,
    ) -> Result<(), Rejection> {
        let implied = new
            .partitions
            .names
            .first()
            .filter(|_| is_new && !new.partitions.denies && changes.nodes.is_none());
        if let Some(name) = changes.partition.as_ref().or(implied).cloned() {
            let unknown = || RejectionKind::InvalidPartition.because(format!("no partition is named {name}"));
            new.partition = Some(self.state.partition(&name).ok_or_else(unknown)?.name.clone());
        }
        if let Some(features) = &changes.features {
            new.features = features.items.first().cloned();
        }
        Ok(())
    }

    fn name_nodes(&self, new: &mut Reservation, change: &NamesChange) -> Result<(), Rejection> {
        let is_all = is_all(change);
        set_flag(new, AllNodes, is_all && new.partition.is_none() && new.features.is_none());
        set_flag(new, PartitionNodes, is_all && new.partition.is_some());
        set_flag(new, NamedNodes, !change.replaces || !change.added.is_empty());
        let indexes =
            |names: &[String]| if names.is_empty() { Ok(Vec::new()) } else { self.expand_node_names(names) };
        let kept = new
            .nodes
            .iter()
            .filter(|_| !change.replaces)
            .filter_map(|name| self.state.node_indexes.get(name));
        let mut chosen: Vec<_> = kept.copied().chain(indexes(&change.added)?).collect();
        let removed: HashSet<_> = indexes(&change.removed)?.into_iter().collect();
        chosen.retain(|index| !removed.contains(index));
        chosen.sort_unstable();
        chosen.dedup();
        new.nodes = chosen.into_iter().map(|index| self.state.nodes[index].spec.name.clone()).collect();
        if is_all {
            new.nodes = self.all_nodes_for(new);
        }
        let lacking = new
            .nodes
            .iter()
            .filter(|name| self.state.node_named(name).is_some_and(|node| !has_features(new, node)));
        match hostlist::fold_sorted(lacking) {
            _ if !new.has(NamedNodes) => {}
            lacking if lacking.is_empty() => new.node_count = new.nodes.len() as u32,
            lacking => {
                return Err(RejectionKind::NodeConfigUnavailable
                    .because(format!("the features are not on {lacking}")));
            }
        }
        Ok(())
    }

    /// The nodes of its partition, or of the cluster, that have its features.
    fn suitable_nodes(&self, reservation: &Reservation) -> Vec<&Node> {
        let members: Vec<&Node> = match &reservation.partition {
            Some(name) => {
                let names = self.state.partition(name).into_iter().flat_map(|partition| &partition.nodes);
                names.filter_map(|name| self.state.node_named(name)).collect()
            }
            None => self.state.nodes.iter().map(|node| &**node).collect(),
        };
        members.into_iter().filter(|node| has_features(reservation, node)).collect()
    }

    fn all_nodes_for(&self, reservation: &Reservation) -> Vec<String> {
        self.suitable_nodes(reservation).into_iter().map(|node| node.spec.name.clone()).collect()
    }

    /// The nodes in service that it may draw, idle ones first. Without a partition it takes the default one.
    pub(super) fn candidates(&self, reservation: &mut Reservation) -> Result<Vec<&Node>, Rejection> {
        if reservation.partition.is_none() {
            let default = self.state.partitions.iter().find(|partition| partition.is_default);
            reservation.partition = Some(default.ok_or(RejectionKind::NoDefaultPartition)?.name.clone());
        }
        let mut nodes = self.suitable_nodes(reservation);
        if nodes.is_empty() {
            return Err(
                RejectionKind::NodeConfigUnavailable.because("no node of the partition has the features")
            );
        }
        nodes.retain(|node| node.availability() != Availability::Closed);
        nodes.sort_by_key(|node| !node.jobs.is_empty());
        Ok(nodes)
    }

    fn free_candidates(&self, reservation: &mut Reservation) -> Result<Vec<&Node>, Rejection> {
        let (mut nodes, rivals) = (self.candidates(reservation)?, self.rivals(reservation, false));
        let own: HashSet<_> = reservation.nodes.iter().collect();
        nodes.retain(|node| {
            !own.contains(&node.spec.name)
                && !rivals.contains_key(node.spec.name.as_str())
                && self.intruders(reservation, node).next().is_none()
        });
        Ok(nodes)
    }

    /// Gives it this many nodes, keeping those that it has if it can, and busy ones before idle ones.
    fn count_nodes(&self, new: &mut Reservation, count: u32) -> Result<(), Rejection> {
        let mut own: Vec<_> = new.nodes.iter().filter_map(|name| self.state.node_named(name)).collect();
        let suitable: HashSet<_> = self.all_nodes_for(new).into_iter().collect();
        own.retain(|node| new.has(NamedNodes) || suitable.contains(&node.spec.name));
        own.reverse();
        own.sort_by_key(|node| (node.availability() == Availability::Closed, node.jobs.is_empty()));
        if own.len() < count as usize || new.features.is_some() {
            own.extend(self.free_candidates(new)?);
        }
        let chosen = pick(&own, count as usize, new.features.as_ref()).ok_or_else(|| {
            let (found, partition) = (own.len(), new.partition.as_deref().unwrap_or_default());
            let why = format!("it needs {count} in partition {partition}, where {found} will be free");
            RejectionKind::NodesBusy.because(why)
        })?;
        [AllNodes, PartitionNodes].into_iter().for_each(|flag| set_flag(new, flag, false));
        (new.nodes, new.node_count) = (self.in_order(chosen), count);
        Ok(())
    }

    pub(super) fn in_order(&self, nodes: Vec<&Node>) -> Vec<String> {
        let mut names: Vec<_> = nodes.into_iter().map(|node| node.spec.name.clone()).collect();
        names.sort_by_cached_key(|name| self.state.node_indexes.get(name));
        names
    }

    /// Follows the configuration, and replaces the nodes that it should. False if it lacks a replacement.
    pub(super) fn renew_nodes(&self, reservation: &mut Reservation) -> bool {
        let is_whole = reservation.parts.is_empty();
        if is_whole && reservation.has(AllNodes) {
            reservation.nodes = self.state.nodes.iter().map(|node| node.spec.name.clone()).collect();
        } else if is_whole && reservation.has(PartitionNodes) {
            reservation.nodes = self.all_nodes_for(reservation);
        }
        reservation.nodes.retain(|name| self.state.node_indexes.contains_key(name));
        reservation.parts.retain(|part| self.state.node_indexes.contains_key(&part.node));
        if !is_whole || !replaces_nodes(reservation) {
            reservation.node_count = reservation.nodes.len() as u32;
            return true;
        }
        let replaces_busy = reservation.has(Replace) && reservation.has_begun;
        let own = reservation.nodes.iter().filter_map(|name| self.state.node_named(name));
        let (spent, mut nodes): (Vec<_>, Vec<_>) = own.partition(|node| {
            node.availability() == Availability::Closed || (replaces_busy && !node.jobs.is_empty())
        });
        let count = reservation.node_count as usize;
        if nodes.len() < count {
            let free = self.free_candidates(reservation).unwrap_or_default();
            nodes.extend(free.into_iter().filter(|node| !replaces_busy || node.jobs.is_empty()));
        }
        let has_enough = nodes.len() >= count;
        nodes.extend(spent);
        if let Some(chosen) = pick(&nodes, count.min(nodes.len()), reservation.features.as_ref()) {
            reservation.nodes = self.in_order(chosen);
        }
        has_enough
    }
}

fn has_features(reservation: &Reservation, node: &Node) -> bool {
    reservation.features.as_ref().is_none_or(|wanted| {
        let passes = |test: &Test| test.passes(node.active_features());
        passes(&wanted.each) && (wanted.alternatives.is_empty() || wanted.alternatives.iter().any(passes))
    })
}

/// The first `count` of the nodes that between them have the features.
fn pick<'a>(nodes: &[&'a Node], count: usize, features: Option<&Constraint>) -> Option<Vec<&'a Node>> {
    let among = |alternative: Option<&Test>| {
        let passes = |test: &Test, node: &Node| test.passes(node.active_features());
        let mut left = nodes.to_vec();
        left.retain(|node| alternative.is_none_or(|test| passes(test, node)));
        let mut chosen: Vec<&Node> = Vec::new();
        for (test, least) in features.into_iter().flat_map(|features| &features.counts) {
            for _ in chosen.iter().filter(|node| passes(test, node)).count()..*least as usize {
                chosen.push(left.remove(left.iter().position(|node| passes(test, node))?));
            }
        }
        chosen.extend(left.get(..count.checked_sub(chosen.len())?)?);
        Some(chosen)
    };
    match features.map_or(&[][..], |features| &features.alternatives) {
        [] => among(None),
        alternatives => alternatives.iter().find_map(|test| among(Some(test))),
    }
}
