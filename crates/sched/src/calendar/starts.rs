//! When reservations let a job start, and for how long they let it stay.

use std::iter::successors;
use std::ops::Range;
use std::time::Duration;

use sluice_model::reservation::ReservationFlag::TimeFloat;
use sluice_model::time::Timestamp;

use super::{Booking, Calendar, Permit};
use crate::demand::{Demand, Pool};
use crate::node::NodeIndex;
use crate::placement::Part;

const INSTANT: Duration = Duration::from_millis(1);

impl Calendar {
    /// The stretches of `first..=last` in which a job of this length might start on a node. It leaves out
    /// most of the times at which [`Self::offer`] has nothing, so that planning need not try each.
    pub fn starts_within(
        &self,
        permit: Permit,
        index: NodeIndex,
        (first, last): (Timestamp, Timestamp),
        length: Duration,
    ) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let from = move |time: Timestamp| {
            let (start, until) = self.next_starts(permit, index, time, length)?;
            (start <= last).then(|| (start, until.min(last)))
        };
        successors(from(first), move |(_, until)| (*until < last).then(|| from(*until + INSTANT))?)
    }

    fn next_starts(
        &self,
        permit: Permit,
        index: NodeIndex,
        mut time: Timestamp,
        length: Duration,
    ) -> Option<(Timestamp, Timestamp)> {
        if let Some(host) = self.host(permit) {
            let window = host.window_from(time).filter(|window| !floats(host) || window.start <= time)?;
            let last = if floats(host) { Timestamp::NEVER } else { window.end - INSTANT };
            return Some((window.start.max(time), last));
        }
        let whole = self.rivals(permit, index).filter(|stake| stake.part.is_none());
        let whole = whole.map(|stake| &self.bookings[stake.booking]);
        while let Some(met) = whole.clone().find(|booking| booking.meets(&(time..time + length))) {
            time = met.window_from(time).filter(|window| !floats(met) && window.end < Timestamp::NEVER)?.end;
        }
        let coming = whole.filter(|booking| !floats(booking)).filter_map(|booking| booking.window_from(time));
        Some((time, coming.map(|window| (window.start - length).max(time)).min().unwrap_or(Timestamp::NEVER)))
    }

    /// The times after `from` at which a reservation may leave a job more than it did.
    pub fn changes_after(&self, from: Timestamp) -> impl Iterator<Item = Timestamp> {
        let windows = self.bookings.iter().flat_map(|booking| &booking.windows);
        windows.map(|window| window.end).filter(move |end| from < *end && *end < Timestamp::NEVER)
    }

    /// The first of a job's pools in which these parts can be had during `span`.
    pub fn pool_of<'a>(
        &self,
        demand: &'a Demand,
        parts: &[Part],
        span: &Range<Timestamp>,
    ) -> Option<&'a Pool> {
        demand.pools.iter().find(|pool| {
            let Some(stay) = self.stay(pool.permit, span) else { return false };
            parts.iter().all(|part| pool.nodes.contains(part.node) && self.allows(pool.permit, part, &stay))
        })
    }

    fn allows(&self, permit: Permit, part: &Part, stay: &Range<Timestamp>) -> bool {
        let share = part.share.as_deref();
        let is_within = self
            .own_part(permit, part.node)
            .is_none_or(|own| share.is_some_and(|share| share.cores.difference(&own.cores).is_empty()));
        let mut met = self.rivals(permit, part.node).filter(|stake| self.bookings[stake.booking].meets(stay));
        is_within
            && met.all(|stake| {
                self.part(stake).zip(share).is_some_and(|(withheld, share)| {
                    withheld.cores.intersection(&share.cores).is_empty()
                        && withheld.gpus.intersection(&share.visible_gpus()).is_empty()
                })
            })
    }

    /// Whether the parts of an earlier plan can still be had.
    pub fn admits(&self, demand: &Demand, parts: &[Part], span: &Range<Timestamp>) -> bool {
        self.is_empty() || self.pool_of(demand, parts, span).is_some()
    }

    /// When a job that has these parts during `span` would have to end, if it went on.
    pub fn clear_until(&self, demand: &Demand, parts: &[Part], span: &Range<Timestamp>) -> Timestamp {
        let Some(Pool { permit, .. }) = self.pool_of(demand, parts, span).filter(|_| !self.is_empty()) else {
            return Timestamp::NEVER;
        };
        let longest = self.stay(Permit { is_drawn_in: false, ..*permit }, &(span.start..Timestamp::NEVER));
        let cut = longest.map_or(Timestamp::NEVER, |stay| stay.end);
        let in_the_way = |part: &Part| {
            let windows = self.rivals(*permit, part.node).filter_map(|stake| {
                self.bookings[stake.booking].window_from(span.start).filter(|window| window.start < cut)
            });
            windows
                .map(|window| window.start)
                .filter(|start| !self.allows(*permit, part, &(span.start..*start + INSTANT)))
                .min()
        };
        let host = self.host(*permit).filter(|_| permit.is_drawn_in);
        let own_end = host.and_then(|host| host.window_from(span.start)).map(|window| window.end);
        parts.iter().filter_map(in_the_way).chain(own_end).min().unwrap_or(Timestamp::NEVER)
    }
}

pub(super) fn floats(booking: &Booking) -> bool {
    booking.reservation.has(TimeFloat)
}
