//! What the controller tells srun and salloc about the allocation that they hold or work in.

use std::sync::Arc;

use crate::allocation::Allocation;
use crate::ids::{AttemptId, JobId, Uid};
use crate::job::{ArrayPart, ArrayShape, HetPart, JobState, Owner};
use crate::reason::Reason;
use crate::resources::Memory;
use crate::signal::ExitStatus;
use crate::spec::JobSpec;
use crate::time::Timestamp;

/// A running job, or one component of a heterogeneous job, with all that its environment tells of it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RunningJob {
    pub cluster: String,
    pub attempt: AttemptId,
    pub owner: Owner,
    pub spec: Arc<JobSpec>,
    pub array: Option<ArrayPart>,
    pub array_shape: Option<ArrayShape>,
    pub het: Option<HetPart>,
    pub partition: String,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    /// The memory it asked for, or the default that applied. `None` is all of each node's.
    pub memory: Option<Memory>,
    /// The nodes that it still has.
    pub allocation: Allocation,
}

/// A job, or every component of a heterogeneous job in order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RunningJobs {
    pub components: Vec<RunningJob>,
}

/// What the holder of an allocation hears. Each call begins with how the job stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum JobNews {
    Waiting(Reason),
    /// Its nodes are ready for steps. Sent again when it shrinks or its time limit changes.
    Started(RunningJobs),
    /// From `scontrol notify`.
    Message(String),
    /// The last.
    Ended(JobOver),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobOver {
    pub state: JobState,
    pub cancelled_by: Option<Uid>,
    pub failed_node: Option<String>,
}

/// The holder gives an allocation up. One that has not started is cancelled; one that has ended is left be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Release {
    pub job: JobId,
    pub exit: ExitStatus,
    /// The user broke it off, so it ends as cancelled whatever `exit` is.
    pub interrupted: bool,
}
