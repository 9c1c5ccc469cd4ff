//! Which nodes are reserved when, and what that leaves for a job.
//!
//! Each of a job's pools has a [`Permit`]: it is inside one reservation, or outside them all. Every offer
//! of a node passes through [`Calendar::offer`], so the same rules hold for starting, planning and preempting.

mod barrier;
mod lending;
mod starts;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use sluice_model::reservation::ReservationFlag::{AnyNodes, Flex, Maintenance, Overlap, TimeFloat};
use sluice_model::reservation::{Reservation, ReservedPart};
use sluice_model::resources::Resources;
use sluice_model::time::{TimeLimit, Timestamp};

pub use self::barrier::Barrier;
pub use self::lending::{Lender, notice_of_recall};
use crate::cluster::{Cluster, NodeSet};
use crate::demand::Pool;
use crate::node::{Node, NodeIndex};
use crate::offer::Offer;

/// A reservation, and its occurrences that have not ended, in order.
#[derive(Debug, Clone)]
pub struct Booking {
    pub reservation: Arc<Reservation>,
    pub windows: Vec<Range<Timestamp>>,
}

impl Booking {
    /// The first occurrence that is not over at `time`. One that floats keeps ahead of any start.
    fn window_from(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        if self.reservation.has(TimeFloat) {
            let Reservation { start, end, lead_seconds, .. } = &*self.reservation;
            let from = time + std::time::Duration::from_secs((*lead_seconds).into());
            return Some(from..from + end.since(*start));
        }
        self.windows.get(self.windows.partition_point(|window| window.end <= time)).cloned()
    }

    pub(crate) fn meets(&self, span: &Range<Timestamp>) -> bool {
        self.window_from(span.start).is_some_and(|window| window.start < span.end)
    }
}

/// How a job stands with the reservations, if it runs in one of its pools.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Permit {
    /// The position of the booking that it would run in.
    inside: Option<usize>,
    /// It did not ask for the reservation, so it must not be cut short by its end.
    is_drawn_in: bool,
    yields_after_seconds: Option<u32>,
}

/// A booking's hold on one node.
#[derive(Debug, Clone, Copy)]
struct Stake {
    booking: usize,
    /// Its position among the reservation's parts; `None` is the whole node.
    part: Option<usize>,
}

#[derive(Debug)]
pub struct Calendar {
    bookings: Vec<Booking>,
    nodes: Vec<NodeSet>,
    /// By node, or empty if there are no bookings.
    stakes: Vec<Vec<Stake>>,
    by_name: HashMap<String, usize>,
    /// `ResvOverRun`
    overrun: TimeLimit,
    as_of: Timestamp,
}

impl Default for Calendar {
    fn default() -> Self {
        let (bookings, nodes, stakes, by_name, as_of) = Default::default();
        Self { bookings, nodes, stakes, by_name, overrun: TimeLimit(0), as_of }
    }
}

impl Calendar {
    pub fn new(bookings: Vec<Booking>, overrun: TimeLimit, cluster: &Cluster, now: Timestamp) -> Self {
        let mut stakes = vec![Vec::new(); if bookings.is_empty() { 0 } else { cluster.nodes.len() }];
        let mut nodes = vec![cluster.no_nodes(); bookings.len()];
        for (booking, Booking { reservation, .. }) in bookings.iter().enumerate() {
            for (position, name) in reservation.nodes.iter().enumerate() {
                let Some(index) = cluster.node_named(name) else { continue };
                stakes[index]
                    .push(Stake { booking, part: reservation.parts.get(position).map(|_| position) });
                nodes[booking].insert(index);
            }
        }
        let by_name = bookings.iter().map(|booking| booking.reservation.name.clone()).zip(0..).collect();
        Self { bookings, nodes, stakes, by_name, overrun, as_of: now }
    }

    pub fn is_empty(&self) -> bool {
        self.bookings.is_empty()
    }

    /// The reservation that a job in this pool runs in.
    pub fn reservation(&self, permit: Permit) -> Option<&Arc<Reservation>> {
        permit.inside.map(|inside| &self.bookings[inside].reservation)
    }

    /// A job's pools within each of its reservations, and then, if it need not use one, outside them.
    pub fn narrow(&self, pools: Vec<Pool>, resources: &Resources) -> Vec<Pool> {
        let outside = Permit { yields_after_seconds: resources.yields_after_seconds, ..Permit::default() };
        let mut narrowed = Vec::new();
        for &inside in resources.reservations.iter().filter_map(|name| self.by_name.get(name)) {
            let permit =
                Permit { inside: Some(inside), is_drawn_in: resources.reservation_is_optional, ..outside };
            let reservation = &self.bookings[inside].reservation;
            narrowed.extend(pools.iter().map(|pool| {
                let mut pool = Pool { permit, ..pool.clone() };
                pool.nodes.intersect_with(&self.nodes[inside]);
                pool
            }));
            if reservation.has(Flex) || reservation.has(AnyNodes) {
                narrowed.extend(pools.iter().map(|pool| Pool { permit, ..pool.clone() }));
            }
        }
        if resources.reservations.is_empty() || resources.reservation_is_optional {
            narrowed.extend(pools.into_iter().map(|pool| Pool { permit: outside, ..pool }));
        }
        narrowed
    }

    /// The booking whose occurrences a job must start in.
    fn host(&self, permit: Permit) -> Option<&Booking> {
        let booking = &self.bookings[permit.inside?];
        (permit.is_drawn_in || !booking.reservation.has(Flex)).then_some(booking)
    }

    /// How long a job would really run, since the end of its reservation ends it. `None` if it may not start then.
    fn stay(&self, permit: Permit, span: &Range<Timestamp>) -> Option<Range<Timestamp>> {
        let Some(host) = self.host(permit) else { return Some(span.clone()) };
        let window = host.window_from(span.start).filter(|window| window.start <= span.start)?;
        (!permit.is_drawn_in || span.end <= window.end)
            .then(|| span.start..span.end.min(self.overrun.end(window.end)))
    }

    /// The holds on a node that a job with this permit must keep clear of, whenever they apply.
    fn rivals(&self, permit: Permit, index: NodeIndex) -> impl Iterator<Item = Stake> + Clone {
        let keeps_out = move |stake: &Stake| {
            let other = &self.bookings[stake.booking].reservation;
            let delay = other.max_start_delay.and_then(TimeLimit::seconds);
            let yields =
                permit.yields_after_seconds.zip(delay).is_some_and(|(own, most)| u64::from(own) <= most);
            let outranks = permit.inside.is_some_and(|inside| {
                let own = &self.bookings[inside].reservation;
                let shares_it = own.nodes.is_empty() || self.nodes[inside].contains(index);
                inside == stake.booking
                    || own.has(Maintenance)
                    || (own.has(Overlap) && shares_it && !other.has(Maintenance))
            });
            !yields && !outranks
        };
        self.stakes.get(index).into_iter().flatten().copied().filter(keeps_out)
    }

    fn part(&self, stake: Stake) -> Option<&ReservedPart> {
        stake.part.map(|position| &self.bookings[stake.booking].reservation.parts[position])
    }

    /// The part of a node that a job is confined to.
    fn own_part(&self, permit: Permit, index: NodeIndex) -> Option<&ReservedPart> {
        let own = self.reservation(permit).filter(|own| !own.has(Flex) && !own.has(AnyNodes));
        let mut stakes = self.stakes.get(index).filter(|_| own.is_some())?.iter();
        self.part(*stakes.find(|stake| Some(stake.booking) == permit.inside)?)
    }

    /// What reservations leave of a node for a job that would run during `span`. `free` says what jobs
    /// leave of it, exactly if its argument is true.
    pub fn offer(
        &self,
        permit: Permit,
        (index, node): (NodeIndex, &Node),
        span: &Range<Timestamp>,
        exact: bool,
        free: impl FnOnce(bool) -> Option<Offer>,
    ) -> Option<Offer> {
        if self.is_empty() {
            return free(exact);
        }
        let stay = self.stay(permit, span)?;
        let met = self.rivals(permit, index).filter(|stake| self.bookings[stake.booking].meets(&stay));
        let withheld: Vec<_> = met.map(|stake| self.part(stake)).collect::<Option<_>>()?;
        let own = self.own_part(permit, index);
        let offer = free(exact || own.is_some() || !withheld.is_empty())?;
        Some(confined(offer, node, own, &withheld))
    }

    /// What a job could have of a node if there were no other job and no other reservation.
    pub fn most_of(
        &self,
        permit: Permit,
        (index, node): (NodeIndex, &Node),
        exact: bool,
        empty: fn(&Node, bool) -> Offer,
    ) -> Offer {
        let own = self.own_part(permit, index);
        confined(empty(node, exact || own.is_some()), node, own, &[])
    }
}

/// A reservation of cores alone leaves its jobs the GPUs that no other has.
fn confined(mut offer: Offer, node: &Node, own: Option<&ReservedPart>, withheld: &[&ReservedPart]) -> Offer {
    let Some(mut vacancy) = offer.vacancy.take_if(|_| own.is_some() || !withheld.is_empty()) else {
        return offer;
    };
    let own_gpus = own.map(|own| &own.gpus).filter(|gpus| !gpus.is_empty());
    let may_use = |gpu: u32| {
        own_gpus.is_none_or(|own| own.contains(gpu)) && !withheld.iter().any(|part| part.gpus.contains(gpu))
    };
    if let Some(own) = own {
        vacancy.cores = vacancy.cores.intersection(&own.cores);
    }
    withheld.iter().for_each(|part| vacancy.cores = vacancy.cores.difference(&part.cores));
    vacancy.gpus = vacancy.gpus.iter().filter(|gpu| may_use(*gpu)).collect();
    vacancy.divisible.iter_mut().filter(|shared| !may_use(shared.gpu)).for_each(|shared| shared.left = 0);
    Offer::exact(node, offer.amount, *vacancy)
}
