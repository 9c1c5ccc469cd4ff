//! What a replay leaves behind.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::job::JobState;
use sluice_model::time::Timestamp;

use crate::accounts::Member;
use crate::tally::Tally;

/// Runs shorter than this count as this long in a slowdown.
const SLOWDOWN_BOUND: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub nodes: u64,
    pub cpus: u64,
    pub gpus: u64,
}

#[derive(Debug, Clone, Default)]
pub enum Fate {
    /// The replay stopped first.
    #[default]
    Unfinished,
    Ended(JobState, Timestamp),
    Refused(String),
    NeverRan(String),
}

#[derive(Debug, Clone, Default)]
pub struct Outcome {
    pub fate: Fate,
    pub submit: Option<Timestamp>,
    pub first_start: Option<Timestamp>,
    /// These three are of its last attempt.
    pub size: Size,
    pub node_list: String,
    pub last_run: Duration,
    /// These three are of all attempts, without suspensions.
    pub total_run: Duration,
    pub cpu_seconds: f64,
    pub gpu_seconds: f64,
    /// How often it was requeued, cancelled or suspended for another job.
    pub interruptions: u32,
}

impl Outcome {
    fn turnaround(&self) -> Option<Duration> {
        match self.fate {
            Fate::Ended(_, end) => Some(end.since(self.submit?)),
            _ => None,
        }
    }

    /// All the time that it spent queued or suspended, if it has ended.
    pub fn wait(&self) -> Option<Duration> {
        Some(self.turnaround()?.saturating_sub(self.total_run))
    }

    pub fn bounded_slowdown(&self) -> Option<f64> {
        Some(self.turnaround()?.div_duration_f64(self.last_run.max(SLOWDOWN_BOUND)).max(1.0))
    }
}

/// The cluster from one moment until the next sample.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub at: Timestamp,
    pub busy: Size,
    pub waiting: usize,
}

pub struct History {
    /// These two have an entry for each job of the trace.
    pub outcomes: Vec<Outcome>,
    pub members: Vec<Arc<Member>>,
    /// From the first submission to the last end.
    pub samples: Vec<Sample>,
    /// Of the nodes in service that are in any partition.
    pub capacity: Size,
    pub remarks: Tally,
}

impl History {
    pub fn span(&self) -> Duration {
        self.samples
            .first()
            .zip(self.samples.last())
            .map_or(Duration::ZERO, |(first, last)| last.at.since(first.at))
    }
}
