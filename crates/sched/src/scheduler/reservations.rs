//! Takes in the advance reservations.

use sluice_model::time::{TimeLimit, Timestamp};

use super::Scheduler;
use crate::calendar::{Booking, Calendar};

impl Scheduler {
    /// To be called again whenever one changes, begins or ends. `overrun` is how long jobs outlast theirs.
    pub fn set_reservations(&mut self, bookings: Vec<Booking>, overrun: TimeLimit, now: Timestamp) {
        if bookings.is_empty() && self.cluster.calendar.is_empty() {
            return;
        }
        self.books.set_bookings(&bookings);
        self.cluster.calendar = Calendar::new(bookings, overrun, &self.cluster, now);
        self.demands_are_stale = true;
        self.spoil_pass();
    }
}
