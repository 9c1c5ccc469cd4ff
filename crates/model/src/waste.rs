//! The GPU time of a job within a period, and what dbd tells the controller of users' and teams' waste.

use std::ops::AddAssign;

use crate::accounting::HistoryEntry;
use crate::ids::Uid;
use crate::job::JobState;
use crate::profile::{GpuProfile, Measured, Metric, Stretch};
use crate::time::Timestamp;
use crate::tres::GPU;

/// Each figure is multiplied by the number of GPUs. A MIG instance counts as one, and a shard as none.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct GpuTime {
    /// As sreport counts them.
    pub held_seconds: u64,
    pub measured_seconds: f64,
    pub busy_seconds: f64,
    pub wasted_seconds: f64,
    pub joules: Option<f64>,
}

impl AddAssign for GpuTime {
    fn add_assign(&mut self, other: Self) {
        self.held_seconds = self.held_seconds.saturating_add(other.held_seconds);
        self.measured_seconds += other.measured_seconds;
        self.busy_seconds += other.busy_seconds;
        self.wasted_seconds += other.wasted_seconds;
        self.joules = self.joules.into_iter().chain(other.joules).reduce(|sum, more| sum + more);
    }
}

impl GpuTime {
    /// Takes an entry of [`HistoryEntry::by_size`], with its profiles.
    pub fn of(entry: &HistoryEntry, period: Stretch, now: Timestamp) -> Self {
        let gpus = entry.attempt.allocated.get(GPU);
        let held_seconds = gpus.saturating_mul(entry.seconds_within(period, now));
        Self { held_seconds, ..Self::measured(entry, period, |_| true) }
    }

    /// All but the time held, for some of the GPUs. A job's mean stands for every part of its run.
    pub fn measured(entry: &HistoryEntry, period: Stretch, is_meant: impl Fn(&GpuProfile) -> bool) -> Self {
        let (mut time, job) = (Self::default(), &entry.attempt);
        let Some(start) = job.start else { return time };
        let period = period.within(Stretch { from: start, until: job.end.unwrap_or(Timestamp::NEVER) });
        for profile in &entry.profiles {
            let end = job.end.filter(|_| job.state != JobState::Resizing).unwrap_or(Timestamp::NEVER);
            let whole = Stretch { from: profile.start, until: profile.until.min(end) };
            let part = whole.within(period).millis() as f64 / whole.millis().max(1) as f64;
            for gpu in profile.gpus.iter().filter(|gpu| !gpu.is_shared && is_meant(gpu)) {
                let busy = gpu.tally(Metric::Busy);
                time += Self {
                    held_seconds: 0,
                    measured_seconds: busy.seconds * part,
                    busy_seconds: busy.sum / 100.0 * part,
                    wasted_seconds: gpu.wasted_ms(period) as f64 / 1000.0,
                    joules: gpu.joules.map(|joules| joules * part),
                };
            }
        }
        time
    }

    pub fn is_measured(&self) -> bool {
        self.measured_seconds > 0.0
    }

    pub fn busy_percent(&self) -> Option<f64> {
        self.is_measured().then(|| 100.0 * self.busy_seconds / self.measured_seconds)
    }

    /// Of the time held, so what was not measured counts in the holder's favour.
    pub fn wasted_percent(&self) -> Option<f64> {
        self.is_measured().then(|| (100.0 * self.wasted_seconds / self.held_seconds.max(1) as f64).min(100.0))
    }
}

impl HistoryEntry {
    /// How long it ran in a period, in whole seconds and without its suspensions.
    pub fn seconds_within(&self, Stretch { from, until }: Stretch, now: Timestamp) -> u64 {
        let run = || self.attempt.run_time(None, now, Some((from, until.min(now)))).elapsed;
        if self.attempt.start.is_some() { run() } else { 0 }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WasteQuery {
    pub cluster: String,
    /// The period over which users are judged; `None` leaves them out.
    pub users: Option<Stretch>,
    /// Those over which teams are, each by itself.
    pub teams: Vec<Stretch>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct UserUse {
    pub uid: Uid,
    pub busy_percent: f64,
    pub measured_hours: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TeamWaste {
    pub account: String,
    /// For each period of the query; 0 where nothing was measured.
    pub percents: Vec<f64>,
}

/// Both lists are in order, of uid and of account.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct WasteReview {
    pub users: Vec<UserUse>,
    pub teams: Vec<TeamWaste>,
}
