//! `MaxStartDelay`: a reservation lends its nodes to jobs that give them back on short notice.

use std::time::Duration;

use sluice_model::reservation::Reservation;
use sluice_model::resources::Resources;
use sluice_model::time::Timestamp;

use super::{Calendar, Permit};
use crate::cluster::NodeSet;

/// A reservation whose jobs may preempt those that have borrowed its nodes.
#[derive(Clone, Copy)]
pub struct Lender<'a> {
    pub reservation: &'a Reservation,
    pub nodes: &'a NodeSet,
}

impl Calendar {
    /// The job's reservation, if the job named it, and it lends and has begun.
    pub fn lender(&self, permit: Permit, now: Timestamp) -> Option<Lender<'_>> {
        let inside = permit.inside.filter(|_| !permit.is_drawn_in)?;
        let booking = &self.bookings[inside];
        let lends = booking.reservation.max_start_delay.is_some()
            && booking.meets(&(now..now + Duration::from_millis(1)));
        lends.then(|| Lender { reservation: &booking.reservation, nodes: &self.nodes[inside] })
    }
}

/// The notice that a job with these resources is owed, if the reservation may take its nodes back from it.
pub fn notice_of_recall(reservation: &Reservation, borrower: &Resources) -> Option<Duration> {
    let notice = Duration::from_secs(borrower.yields_after_seconds?.into());
    let is_outsider = !borrower.reservations.contains(&reservation.name);
    (is_outsider && notice <= reservation.max_start_delay?.duration()?).then_some(notice)
}
