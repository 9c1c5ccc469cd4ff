//! The other reservations, and the running jobs, that have what a reservation wants.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use sluice_model::allocation::NodeShare;
use sluice_model::index_set::IndexSet;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::ReservationFlag::{IgnoreJobs, Maintenance, Overlap, TimeFloat};
use sluice_model::reservation::{Reservation, ReservedPart};
use sluice_model::time::Timestamp;

use super::recurrence::occurrences;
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

/// `None` is the whole node.
fn is_in_the_way(part: Option<&ReservedPart>, share: &NodeShare) -> bool {
    part.is_none_or(|part| clashes(part, &share.cores, &share.visible_gpus()))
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
            .filter(|other| !(may_overlap(reservation) || are_named && may_overlap(other)));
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
        let ignores = reservation.has(IgnoreJobs) || reservation.has(TimeFloat);
        let stays = move |job: &&Job| {
            !ignores
                && job
                    .running()
                    .is_some_and(|run| run.suspended_at.is_some() || run.limit_end() > reservation.start)
                && job.spec.reservation.as_ref().is_none_or(|own| own.id != reservation.id)
        };
        self.state.shares_on(node).filter(move |(job, _)| stays(job))
    }

    /// Refuses what another reservation or a job has. What it already had at those times is not looked at again.
    pub(super) fn check_free(&self, old: Option<&Reservation>, new: &Reservation) -> Result<(), Rejection> {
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
            if let Some((job, _)) = jobs.find(|(_, share)| is_in_the_way(own, share)) {
                let why = format!(
                    "job {} may still be running on {name}; Flags=IGNORE_JOBS overrides that",
                    job.id
                );
                return Err(RejectionKind::NodesBusy.because(why));
            }
        }
        Ok(())
    }
}
