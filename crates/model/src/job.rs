//! A job's identity and state.

use std::fmt;

use crate::ids::{Gid, JobId, Uid};
use crate::index_set::IndexSet;

word_enum!(
    /// The state that users see. Parsing takes the long name or the code.
    JobState, "job state" {
    Pending = "PENDING" | "PD",
    Running = "RUNNING" | "R",
    Suspended = "SUSPENDED" | "S",
    Completed = "COMPLETED" | "CD",
    Cancelled = "CANCELLED" | "CA",
    Failed = "FAILED" | "F",
    Timeout = "TIMEOUT" | "TO",
    NodeFail = "NODE_FAIL" | "NF",
    Preempted = "PREEMPTED" | "PR",
    BootFail = "BOOT_FAIL" | "BF",
    Deadline = "DEADLINE" | "DL",
    OutOfMemory = "OUT_OF_MEMORY" | "OOM",
    /// Ended, with processes or an epilog still running on some node.
    Completing = "COMPLETING" | "CG",
    /// In accounting: an attempt that was ended so that the job would run again.
    Requeued = "REQUEUED" | "RQ",
    /// Requeued and held for its exit code.
    SpecialExit = "SPECIAL_EXIT" | "SE",
    /// In accounting: the part of an attempt before it was resized.
    Resizing = "RESIZING" | "RS",
    /// Held, because its reservation has ended.
    ReservationDeleted = "RESV_DEL_HOLD" | "RD",
    /// It has its nodes, and some have yet to start.
    Configuring = "CONFIGURING" | "CF",
});

impl JobState {
    pub fn code(self) -> &'static str {
        match self {
            Self::Pending => "PD",
            Self::Running => "R",
            Self::Suspended => "S",
            Self::Completed => "CD",
            Self::Cancelled => "CA",
            Self::Failed => "F",
            Self::Timeout => "TO",
            Self::NodeFail => "NF",
            Self::Preempted => "PR",
            Self::BootFail => "BF",
            Self::Deadline => "DL",
            Self::OutOfMemory => "OOM",
            Self::Completing => "CG",
            Self::Configuring => "CF",
            Self::Requeued => "RQ",
            Self::SpecialExit => "SE",
            Self::Resizing => "RS",
            Self::ReservationDeleted => "RD",
        }
    }

    /// Whether plain squeue lists a job in this state.
    pub fn is_active(self) -> bool {
        self.is_waiting()
            || matches!(self, Self::Running | Self::Suspended | Self::Completing | Self::Configuring)
    }

    /// Pending, or held in a state that says why.
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Pending | Self::SpecialExit | Self::ReservationDeleted)
    }
}

/// Whose job it is. The names are looked up once, at submission.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub uid: Uid,
    pub gid: Gid,
    pub user: String,
    pub group: String,
}

/// The tasks of an array that one record stands for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ArrayTasks {
    One(u32),
    /// Those that have not yet been given a record of their own.
    Folded(IndexSet),
}

/// A record's place in an array.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ArrayPart {
    pub array: JobId,
    pub tasks: ArrayTasks,
    /// The most tasks that may run at once.
    pub throttle: Option<u32>,
}

impl ArrayPart {
    pub fn index(&self) -> Option<u32> {
        match self.tasks {
            ArrayTasks::One(index) => Some(index),
            ArrayTasks::Folded(_) => None,
        }
    }

    pub fn first_index(&self) -> u32 {
        match &self.tasks {
            ArrayTasks::One(index) => *index,
            ArrayTasks::Folded(indexes) => indexes.first().unwrap_or(0),
        }
    }

    pub fn indexes(&self) -> IndexSet {
        match &self.tasks {
            ArrayTasks::One(index) => (*index).into(),
            ArrayTasks::Folded(indexes) => indexes.clone(),
        }
    }

    /// `3`, or `1,3,5-7%2`.
    pub fn task_text(&self) -> String {
        match (&self.tasks, self.throttle) {
            (ArrayTasks::One(index), _) => index.to_string(),
            (ArrayTasks::Folded(indexes), None) => indexes.to_string(),
            (ArrayTasks::Folded(indexes), Some(throttle)) => format!("{indexes}%{throttle}"),
        }
    }
}

/// `7_3`, or `7_[1,3,5-7%2]`.
impl fmt::Display for ArrayPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tasks {
            ArrayTasks::One(index) => write!(f, "{}_{index}", self.array),
            ArrayTasks::Folded(_) => write!(f, "{}_[{}]", self.array, self.task_text()),
        }
    }
}

/// The indexes that an array was submitted with, as its tasks are told.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ArrayShape {
    pub count: u32,
    pub min: u32,
    pub max: u32,
    pub step: u32,
}

impl From<&IndexSet> for ArrayShape {
    fn from(indexes: &IndexSet) -> Self {
        Self {
            count: indexes.len(),
            min: indexes.first().unwrap_or(0),
            max: indexes.last().unwrap_or(0),
            step: indexes.stride().unwrap_or(1),
        }
    }
}

/// A job's place among the components of a heterogeneous job, whose ids follow one another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HetPart {
    /// The first component, which runs the script.
    pub leader: JobId,
    pub offset: u32,
    pub size: u32,
}

impl HetPart {
    pub fn components(self) -> impl Iterator<Item = JobId> + Clone {
        (0..self.size).map(move |offset| JobId(self.leader.0.saturating_add(offset)))
    }
}

/// `7+1`
impl fmt::Display for HetPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{}", self.leader, self.offset)
    }
}
