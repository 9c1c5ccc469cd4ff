//! What the controller counts of its own work, for sdiag.

use crate::ids::Uid;
use crate::time::Timestamp;

/// A quantity that is measured once in each cycle.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Series {
    pub last: u64,
    pub most: u64,
    pub total: u64,
}

impl Series {
    pub fn add(&mut self, value: u64) {
        *self = Self { last: value, most: self.most.max(value), total: self.total.saturating_add(value) };
    }
}

/// The rounds of starting jobs, or of planning ahead.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cycles {
    pub count: u64,
    pub last_at: Option<Timestamp>,
    pub microseconds: Series,
    /// The jobs that a round started, or planned.
    pub depth: Series,
    /// The job records that were waiting.
    pub queue_length: Series,
    /// The rounds that stopped at their limit of jobs.
    pub cut_short: u64,
}

impl Cycles {
    pub fn mean(&self, series: Series) -> u64 {
        series.total / self.count.max(1)
    }
}

/// An array counts once for each task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct JobCounts {
    pub submitted: u64,
    pub started: u64,
    /// Ended by itself, whatever its exit code.
    pub completed: u64,
    pub cancelled: u64,
    /// Ended by a fault of a node's.
    pub failed: u64,
    /// Started while a job ahead of it in its partition still waited.
    pub backfilled: u64,
    pub backfilled_components: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CallCount {
    pub count: u64,
    /// Until each answer began.
    pub microseconds: u64,
}

impl CallCount {
    pub fn mean(&self) -> u64 {
        self.microseconds / self.count.max(1)
    }
}

/// Calls of one kind, under the name and number of the nearest of Slurm's messages.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallsOfKind {
    pub name: String,
    pub id: u32,
    pub calls: CallCount,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallsOfUser {
    pub uid: Uid,
    pub calls: CallCount,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Diagnostics {
    pub now: Timestamp,
    /// When `jobs` and the cycles were last zero: at start-up, a reset or midnight UTC.
    pub since: Timestamp,
    pub calls_in_progress: u64,
    /// Requests and reports that wait for the state machine.
    pub queued_messages: u64,
    /// Commits whose records dbd has yet to take.
    pub undelivered_commits: u64,
    pub pending_jobs: u64,
    pub running_jobs: u64,
    pub jobs: JobCounts,
    pub backfilled_since_boot: u64,
    pub scheduling: Cycles,
    pub planning: Cycles,
    /// What reading the clock 1,000 times takes.
    pub clock_microseconds: u64,
    pub by_kind: Vec<CallsOfKind>,
    pub by_user: Vec<CallsOfUser>,
}

impl Diagnostics {
    /// `None` within the first minute.
    pub fn cycles_per_minute(&self) -> Option<u64> {
        self.scheduling.count.checked_div(self.now.whole_seconds_since(self.since) / 60)
    }
}
