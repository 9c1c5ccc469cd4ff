//! Usage that grows at a steady rate while it decays. That has a closed form, so a meter is touched only
//! when its rate changes, and is exact whenever it is read.

use std::f64::consts::LN_2;
use std::ops::Range;
use std::time::Duration;

use sluice_model::time::Timestamp;
use sluice_model::usage::Amounts;

#[derive(Debug, Clone, Default)]
pub struct Meter {
    pub half_life: Option<Duration>,
    pub as_of: Timestamp,
    pub used: Amounts,
    pub rate: Amounts,
    /// How many jobs make up the rate.
    pub jobs: u32,
}

impl Meter {
    /// Over a stretch of time: the part of earlier usage that is left, and what a rate of one adds.
    fn over(&self, stretch: Duration) -> (f64, f64) {
        let seconds = stretch.as_secs_f64();
        let Some(half_life) = self.half_life else { return (1.0, seconds) };
        let decay = LN_2 / half_life.as_secs_f64();
        ((-decay * seconds).exp(), -(-decay * seconds).exp_m1() / decay)
    }

    pub fn read(&self, now: Timestamp, amount: impl Fn(&Amounts) -> f64) -> f64 {
        let (left, added) = self.over(now.since(self.as_of));
        amount(&self.used) * left + amount(&self.rate) * added
    }

    pub fn settle(&mut self, now: Timestamp) {
        let (left, added) = self.over(now.since(self.as_of));
        self.used.scale(left);
        self.used.add(&self.rate, added);
        self.as_of = self.as_of.max(now);
    }

    pub fn start(&mut self, rate: &Amounts, now: Timestamp) {
        self.settle(now);
        self.rate.add(rate, 1.0);
        self.jobs += 1;
    }

    /// `at` may be past: a node can report an ending late.
    pub fn stop(&mut self, rate: &Amounts, at: Timestamp) {
        self.refund(rate, &(at..self.as_of.max(at)));
        self.rate.add(rate, -1.0);
        self.jobs = self.jobs.saturating_sub(1);
        if self.jobs == 0 {
            // Rounding must not leave a trickle.
            self.rate = Amounts::default();
        }
    }

    /// Takes back what a rate added over a stretch of the past.
    pub fn refund(&mut self, rate: &Amounts, stretch: &Range<Timestamp>) {
        self.settle(stretch.end);
        let [since_start, since_end] =
            [stretch.start, stretch.end].map(|at| self.over(self.as_of.since(at)).1);
        self.used.add(rate, since_end - since_start);
    }

    pub fn clear(&mut self, at: Timestamp) {
        (self.used, self.as_of) = (Amounts::default(), at);
    }
}
