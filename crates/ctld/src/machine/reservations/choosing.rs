//! Which nodes a reservation gets, and which replace those that it loses.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use sluice_model::allocation::NodeShare;
use sluice_model::constraint::{Constraint, Test};
use sluice_model::hostlist;
use sluice_model::index_set::IndexSet;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::ReservationFlag::{
    AllNodes, AnyNodes, IgnoreJobs, Maintenance, NamedNodes, Overlap, PartitionNodes, Replace, ReplaceDown,
    Static, TimeFloat,
};
use sluice_model::reservation::{NamesChange, Reservation, ReservationChanges, ReservedPart};
use sluice_model::time::Timestamp;
use sluice_sched::Availability;

use super::recurrence::occurrences;
use super::terms::set_flag;
use crate::machine::Machine;
use crate::state::{Job, Node};

/// What other reservations have of each node at the times of this one: a part, or with `None` all of it.
pub type Rivals<'a> = HashMap<&'a str, Vec<(&'a str, Option<&'a ReservedPart>)>>;

fn may_overlap(reservation: &Reservation) -> bool {
    reservation.has(Maintenance) || reservation.has(Overlap)
}

fn clashes(one: &ReservedPart, cores: &IndexSet, gpus: &IndexSet) -> bool {
    !one.cores.intersection(cores).is_empty() || !one.gpus.intersection(gpus).is_empty()
}

fn is_all(change: &NamesChange) -> bool {
    change.replaces && change.added.iter().any(|name| name.eq_ignore_ascii_case("all"))
}

impl Machine {
    /// The other reservations that it shares some moment with.
    pub(super) fn contemporaries<'a>(
        &'a self,
        reservation: &Reservation,
    ) -> impl Iterator<Item = &'a Reservation> + use<'a> {
        let (id, own) = (reservation.id, occurrences(reservation, self.now, &self.reserved.zone));
        let meets = move |other: &Range<Timestamp>| {
            own.iter().any(|own| own.start < other.end && other.start < own.end)
        };
        let others =
            self.state.reservations.values().map(|other| &**other).filter(move |other| other.id != id);
        others.filter(move |other| occurrences(other, self.now, &self.reserved.zone).iter().any(&meets))
    }

    /// As in Slurm, nodes under one that may overlap can be named, but are not drawn by count.
    pub(super) fn rivals(&self, reservation: &Reservation, are_named: bool) -> Rivals<'_> {
        let mut rivals = Rivals::new();
        let others = self
            .contemporaries(reservation)
            .filter(|other| !may_overlap(reservation) && !(are_named && may_overlap(other)));
        for other in others {
            for (position, node) in other.nodes.iter().enumerate() {
                rivals.entry(node).or_default().push((&other.name, other.parts.get(position)));
            }
        }
        rivals
    }

    /// The outside jobs on a node that could still be running when the reservation starts.
    pub(super) fn intruders<'a>(
        &'a self,
        reservation: &'a Reservation,
        node: &'a Node,
    ) -> impl Iterator<Item = (&'a Job, &'a NodeShare)> {
        let jobs = node.jobs.iter().filter(|_| !reservation.has(IgnoreJobs) && !reservation.has(TimeFloat));
        let stays = |job: &&Job| {
            job.running().is_some_and(|run| run.suspended_at.is_some() || run.limit_end() > reservation.start)
                && job.spec.reservation.as_ref().is_none_or(|own| own.id != reservation.id)
        };
        let staying = jobs.filter_map(|id| self.state.jobs.get(id)).map(|job| &**job).filter(stays);
        staying.filter_map(|job| Some((job, job.shares().find(|(_, share)| share.node == node.spec.name)?.1)))
    }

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

    /// Refuses what another reservation or a job has. What it already had at those times is not looked at again.
    fn check_free(&self, old: Option<&Reservation>, new: &Reservation) -> Result<(), Rejection> {
        let had = |is_same: bool| -> HashSet<_> {
            old.filter(|_| is_same).into_iter().flat_map(|old| &old.nodes).collect()
        };
        let is_no_earlier = old.is_some_and(|old| old.start <= new.start);
        let is_within = old.is_some_and(|old| {
            is_no_earlier
                && new.end <= old.end
                && old.recurrence() == new.recurrence()
                && may_overlap(old) <= may_overlap(new)
        });
        let (rivals, beside_rivals, beside_jobs) =
            (self.rivals(new, true), had(is_within), had(is_no_earlier));
        for (position, name) in new.nodes.iter().enumerate() {
            let own = new.parts.get(position);
            let mut others =
                rivals.get(name.as_str()).filter(|_| !beside_rivals.contains(name)).into_iter().flatten();
            let takes = |part: Option<&ReservedPart>| {
                own.zip(part).is_none_or(|(own, part)| clashes(own, &part.cores, &part.gpus))
            };
            if let Some((other, _)) = others.find(|(_, part)| takes(*part)) {
                return Err(RejectionKind::ReservationOverlap.because(format!("{other} has {name} then")));
            }
            let node = self.state.node_named(name).filter(|_| !beside_jobs.contains(name));
            let mut jobs = node.into_iter().flat_map(|node| self.intruders(new, node));
            if let Some((job, _)) = jobs
                .find(|(_, share)| own.is_none_or(|own| clashes(own, &share.cores, &share.visible_gpus())))
            {
                let why = format!(
                    "job {} may still be running on {name}; Flags=IGNORE_JOBS overrides that",
                    job.id
                );
                return Err(RejectionKind::NodesBusy.because(why));
            }
        }
        Ok(())
    }

    /// Follows the configuration, and replaces the nodes that it should. False if it lacks a replacement.
    pub(super) fn renew_nodes(&self, reservation: &mut Reservation) -> bool {
        if reservation.parts.is_empty() && (reservation.has(AllNodes) || reservation.has(PartitionNodes)) {
            reservation.nodes = self.all_nodes_for(reservation);
        }
        reservation.nodes.retain(|name| self.state.node_indexes.contains_key(name));
        reservation.parts.retain(|part| self.state.node_indexes.contains_key(&part.node));
        if [NamedNodes, Static, Maintenance].into_iter().any(|flag| reservation.has(flag))
            || !reservation.parts.is_empty()
        {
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
        let is_whole = nodes.len() >= count;
        nodes.extend(spent);
        if let Some(chosen) = pick(&nodes, count.min(nodes.len()), reservation.features.as_ref()) {
            reservation.nodes = self.in_order(chosen);
        }
        is_whole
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
