//! How a job gives way to another, or shares its cores with one.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::allocation::Allocation;
use crate::ids::{AttemptId, JobId};
use crate::resources::Sharing;
use crate::signal::Signal;
use crate::time::Timestamp;

word_enum!(
    /// One word of a `PreemptMode`.
    PreemptMode, "preempt mode" {
    Off = "OFF",
    Cancel = "CANCEL",
    Requeue = "REQUEUE",
    Suspend = "SUSPEND",
    Gang = "GANG",
    Within = "WITHIN",
    Priority = "PRIORITY",
});

impl PreemptMode {
    /// Whether it says what becomes of a victim. The other words only qualify such a one.
    pub fn is_mechanism(self) -> bool {
        matches!(self, Self::Cancel | Self::Requeue | Self::Suspend)
    }

    /// As scontrol and sinfo show a mode: `GANG,SUSPEND`.
    pub fn list(words: &[Self]) -> String {
        let order = [Self::Gang, Self::Within, Self::Priority, Self::Cancel, Self::Requeue, Self::Suspend];
        let names: Vec<_> = order.into_iter().filter(|word| words.contains(word)).map(Self::name).collect();
        if names.is_empty() { Self::Off.to_string() } else { names.join(",") }
    }
}

/// `PreemptType`: what gives one job the right to preempt another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PreemptBy {
    Partition,
    Qos,
}

/// The cluster's settings. The default preempts and time-slices nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PreemptionPolicy {
    pub by: Option<PreemptBy>,
    pub mode: Vec<PreemptMode>,
    pub exempt_time: Duration,
    /// A job of this priority or more is no victim.
    pub min_exempt_priority: Option<u32>,
    pub youngest_first: bool,
    pub reclaim_licenses: bool,
    /// A victim gets its `--signal` when it is chosen.
    pub send_user_signal: bool,
    /// What one without `--signal` then gets.
    pub default_signal: Option<Signal>,
    /// `SchedulerTimeSlice`, if the mode has `GANG`.
    pub time_slice: Option<Duration>,
    /// The partitions whose suspended jobs lend out their GPUs as well as their cores.
    pub gpu_slicing: Vec<String>,
}

impl PreemptionPolicy {
    pub fn slices_gpus(&self, partition: &str) -> bool {
        self.gpu_slicing.iter().any(|name| name == partition)
    }
}

/// A partition's `OverSubscribe=YES:n` or `FORCE:n`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Oversubscription {
    /// Otherwise only jobs with `--oversubscribe` share.
    pub forced: bool,
    /// The most jobs on one core.
    pub jobs: u32,
}

impl Oversubscription {
    /// Whether a job that asks for this shares cores with others of the partition.
    pub fn admits(self, sharing: Sharing) -> bool {
        self.jobs > 1 && (self.forced || sharing == Sharing::Oversubscribe)
    }
}

impl fmt::Display for Oversubscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", if self.forced { "FORCE" } else { "YES" }, self.jobs)
    }
}

word_enum!(
    /// A job's `OverSubscribe`.
    #[derive(Default)]
    CoreSharing, "sharing" {
    #[default]
    No = "NO",
    /// Its partition oversubscribes, but so far it does not.
    Possible = "OK",
    Yes = "YES",
});

/// The notice that a running job has been given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Eviction {
    pub by: JobId,
    pub at: Timestamp,
    /// The end of its grace time.
    pub until: Timestamp,
    /// Whether it is then requeued, if it may be.
    pub requeue: bool,
}

/// What is kept for a preemptor while its victims leave.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Earmark {
    pub partition: String,
    pub allocation: Arc<Allocation>,
    /// The attempts that must first be gone from those nodes.
    pub awaited: Vec<AttemptId>,
    /// Those that stay, and are suspended when it starts.
    pub suspended: Vec<AttemptId>,
    /// When the last grace time ends.
    pub until: Timestamp,
}
