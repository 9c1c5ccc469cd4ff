//! Advance reservations: they begin, come round again and end, and the scheduler is kept told.

mod choosing;
mod conflicts;
mod editing;
mod guests;
mod jobs;
mod licenses;
mod parts;
mod recurrence;
mod terms;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::tz::TimeZone;
use sluice_model::ids::JobId;
use sluice_model::reservation::ReservationFlag::{Magnetic, PurgeWhenIdle, TimeFloat};
use sluice_model::reservation::{GroupMembers, Reservation};
use sluice_model::time::Timestamp;
use sluice_sched::Booking;

pub use self::guests::KnownNames;
use super::timers::Timer;
use super::{Effect, HookKind, Machine};

/// What the machine derives from reservations.
pub(super) struct ReservationIndexes {
    pub zone: TimeZone,
    /// By name: the waiting jobs that ask for it, and the jobs that run in it.
    jobs: HashMap<String, BTreeSet<JobId>>,
    due: HashMap<u32, Timestamp>,
    /// Those to look at again, and those that would replace a node if one were free.
    unsettled: BTreeSet<String>,
    wanting: BTreeSet<String>,
}

impl Default for ReservationIndexes {
    fn default() -> Self {
        let (jobs, due, unsettled, wanting) = Default::default();
        Self { zone: TimeZone::UTC, jobs, due, unsettled, wanting }
    }
}

impl Machine {
    /// The zone whose clock recurring reservations keep to. It is UTC until this is called.
    pub fn in_zone(mut self, zone: TimeZone) -> Self {
        self.reserved.zone = zone;
        self.book_reservations();
        self
    }

    /// Takes in what the directory now says of these groups.
    pub fn set_group_members(&mut self, groups: &[GroupMembers]) {
        for old in self.state.reservations.clone().values() {
            let fresh = |known: &GroupMembers| {
                groups.iter().find(|group| group.name == known.name).unwrap_or(known).clone()
            };
            let groups = old.groups.iter().map(fresh).collect();
            self.put_reservation(Reservation { groups, ..Reservation::clone(old) });
        }
    }

    pub(super) fn book_reservations(&mut self) {
        let booking = |reservation: &Arc<Reservation>| Booking {
            reservation: reservation.clone(),
            windows: recurrence::windows(reservation, self.now, &self.reserved.zone),
        };
        let bookings = self.state.reservations.values().map(booking).collect();
        self.scheduler.set_reservations(bookings, self.state.config.reservations.overrun, self.now);
    }

    /// After a node has gone out of service, or come back.
    pub(super) fn unsettle_counted_reservations(&mut self) {
        let counted = self.state.reservations.values().filter(|known| choosing::replaces_nodes(known));
        self.reserved.unsettled.extend(counted.map(|known| known.name.clone()));
    }

    /// After the configuration may have changed.
    pub(super) fn unsettle_reservations(&mut self) {
        self.reserved.unsettled.extend(self.state.reservations.keys().cloned());
    }

    pub(super) fn reservation_due(&mut self, id: u32) {
        let due = self.state.reservations.values().find(|reservation| reservation.id == id);
        due.cloned().inspect(|reservation| self.review_reservation(&reservation.name));
    }

    /// Looks at one reservation that is to be looked at again. False if there was none.
    pub(super) fn settle_a_reservation(&mut self) -> bool {
        self.reserved.unsettled.pop_first().inspect(|name| self.review_reservation(name)).is_some()
    }

    /// Every change to a reservation passes through here, or through [`Self::drop_reservation`].
    fn put_reservation(&mut self, reservation: Reservation) {
        let (new, name) = (Arc::new(reservation.clone()), reservation.name.clone());
        let old = self.state.reservations.insert(name.clone(), new.clone());
        if old.as_ref() == Some(&new) {
            return;
        }
        self.changes.reservations.insert(name.clone());
        self.reserved.unsettled.insert(name.clone());
        if old.as_ref().is_some_and(|old| **old == Reservation { last_used: old.last_used, ..reservation }) {
            return;
        }
        self.book_reservations();
        self.review_jobs_of(&name, old.as_deref());
        let guests = |reservation: &Reservation| reservation.has(Magnetic).then(|| guests::of(reservation));
        if old.as_deref().and_then(guests) != guests(&new) {
            self.queue_waiting_jobs_again();
        }
    }

    fn drop_reservation(&mut self, name: &str) {
        let Some(old) = self.state.reservations.get(name).cloned() else { return };
        self.free_jobs_of(&old);
        self.state.reservations.remove(name);
        self.changes.reservations.insert(name.into());
        self.reserved.wanting.remove(name);
        self.set_reservation_timer(old.id, None);
        self.book_reservations();
        self.review_jobs_of(name, Some(&old));
        if old.has(Magnetic) {
            self.queue_waiting_jobs_again();
        }
    }

    fn set_reservation_timer(&mut self, id: u32, due: Option<Timestamp>) {
        if let Some(old) = self.reserved.due.remove(&id) {
            self.timers.remove(&(old, Timer::Reservation(id)));
        }
        self.reserved.due.extend(due.map(|due| (id, due)));
        self.timers.extend(due.map(|due| (due, Timer::Reservation(id))));
    }

    /// When it is dropped for want of jobs, if none comes.
    fn purge_time(&self, reservation: &Reservation) -> Option<Timestamp> {
        let is_idle = reservation.has_begun && !self.reserved.jobs.contains_key(&reservation.name);
        let after = reservation.purge_after.filter(|_| is_idle && reservation.has(PurgeWhenIdle))?;
        Some(after.end(reservation.last_used))
    }

    /// Does whatever the time, its nodes or its jobs call for.
    fn review_reservation(&mut self, name: &str) {
        let Some(known) = self.state.reservations.get(name) else { return };
        let mut reservation = Reservation::clone(known);
        let is_in_use = self.reserved.jobs.contains_key(name);
        // While it has jobs, the time at which the last ended is not known.
        if reservation.has(PurgeWhenIdle) && is_in_use != (reservation.last_used == Timestamp::NEVER) {
            reservation.last_used = if is_in_use { Timestamp::NEVER } else { self.now };
        }
        let last = |reservation: &Reservation| {
            let end = (!reservation.has(TimeFloat)).then_some(reservation.end);
            end.into_iter().chain(self.purge_time(reservation)).min()
        };
        if last(&reservation).is_some_and(|last| last <= self.now) {
            return self.end_occurrence(reservation);
        }
        let begins = !reservation.has_begun && reservation.is_active(self.now);
        if begins {
            (reservation.has_begun, reservation.last_used) = (true, reservation.last_used.max(self.now));
        }
        let start = (!reservation.has_begun && !reservation.has(TimeFloat)).then_some(reservation.start);
        self.set_reservation_timer(reservation.id, start.or(last(&reservation)));
        if begins {
            self.effects.push(Effect::ReservationHook(HookKind::Prolog, name.into()));
        }
        match self.renew_nodes(&mut reservation) {
            true => self.reserved.wanting.remove(name),
            false => self.reserved.wanting.insert(name.into()),
        };
        self.put_reservation(reservation);
    }

    /// Goes on to its next occurrence that is not over, if it has one.
    fn end_occurrence(&mut self, reservation: Reservation) {
        if reservation.has_begun {
            self.effects.push(Effect::ReservationHook(HookKind::Epilog, reservation.name.clone()));
        }
        let passed = reservation.start.max(self.now - reservation.end.since(reservation.start));
        match recurrence::first_after(&reservation, passed, &self.reserved.zone) {
            Some(next) => self.put_reservation(Reservation {
                start: next.start,
                end: next.end,
                has_begun: false,
                ..reservation
            }),
            None => self.drop_reservation(&reservation.name),
        }
    }
}
