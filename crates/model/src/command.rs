//! What clients ask the controller to change, and what it answers.

use crate::constraint::Constraint;
use crate::dependency::Dependency;
use crate::gres::Gres;
use crate::ids::{JobId, JobRef, RequestId};
use crate::licenses::Licenses;
use crate::rejection::Rejection;
use crate::resources::{Memory, Sharing};
use crate::signal::{ExitStatus, Signal, SignalScope};
use crate::spec::{MailEvent, Submission};
use crate::time::{TimeLimit, Timestamp};
use crate::view::{JobFilter, Setting};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SubmitRequest {
    pub request: RequestId,
    pub submission: Submission,
    /// The further components of a heterogeneous job. Only `submission` has a script and a context.
    pub components: Vec<Submission>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Submitted {
    pub job: JobId,
    /// Things the user should know, such as a limit that keeps the job waiting.
    pub warnings: Vec<String>,
}

/// The answer to `--test-only`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Forecast {
    pub job: JobId,
    pub start: Timestamp,
    pub cpus: u32,
    pub node_list: String,
    pub partition: String,
    /// The jobs that it would preempt.
    pub victims: Vec<JobId>,
}

/// How a job ended; for an array, how its worst task did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JobEnding {
    pub succeeded: bool,
    pub exit: ExitStatus,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobCommand {
    pub request: RequestId,
    /// Jobs named in `filter.jobs` are each answered for. Without any, the command applies to the
    /// matching jobs that have not ended.
    pub filter: JobFilter,
    pub action: JobAction,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum JobAction {
    Cancel,
    Signal(SignalRequest),
    /// As the caller: only an administrator releases an administrator's hold.
    Hold,
    /// A hold that the owner may release.
    UserHold,
    Release,
    Requeue(RequeueRequest),
    Suspend,
    Resume,
    /// Put it ahead of its owner's other jobs in the partition.
    Top,
    /// Write a message to its output.
    Notify(String),
    Update(Box<JobChanges>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SignalRequest {
    pub signal: Signal,
    pub scope: SignalScope,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RequeueRequest {
    pub hold: bool,
    /// Hold it in the state `SPECIAL_EXIT`.
    pub special_exit: bool,
    /// Leave it be if it completed.
    pub only_incomplete: bool,
}

/// A list that replaces another, and may be empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Replacement<T> {
    pub items: Vec<T>,
}

/// `scontrol update job`. `None` leaves a value as it is; an empty text or list clears it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobChanges {
    pub name: Option<String>,
    pub comment: Option<String>,
    pub admin_comment: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub wckey: Option<String>,
    pub partitions: Option<Replacement<String>>,
    pub time_limit: Option<TimeLimit>,
    /// `TimeLimit+=` and `TimeLimit-=`
    pub add_minutes: Option<i32>,
    /// Sets the limit of a running job.
    pub end: Option<Timestamp>,
    pub time_min: Option<TimeLimit>,
    pub begin: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
    pub dependency: Option<Dependency>,
    pub nice: Option<i32>,
    /// Zero holds the job.
    pub priority: Option<u32>,
    pub requeue: Option<bool>,
    /// Zero lifts it.
    pub array_throttle: Option<u32>,
    pub mail_events: Option<Replacement<MailEvent>>,
    pub mail_user: Option<String>,
    pub work_dir: Option<String>,
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub min_nodes: Option<u32>,
    /// Read only with `min_nodes`; `None` then means no maximum.
    pub max_nodes: Option<u32>,
    pub tasks: Option<u32>,
    /// `NumCPUs`: sets as many tasks as give this many CPUs.
    pub cpus: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub min_cpus_per_node: Option<u32>,
    pub memory: Option<Memory>,
    pub tmp_disk_mb: Option<u64>,
    pub gres_per_node: Option<Replacement<Gres>>,
    pub gres_per_job: Option<Replacement<Gres>>,
    pub gres_per_task: Option<Replacement<Gres>>,
    pub sharing: Option<Sharing>,
    pub contiguous: Option<bool>,
    /// These two hold one constraint, or none.
    pub constraint: Option<Replacement<Constraint>>,
    pub prefer: Option<Replacement<Constraint>>,
    pub required_nodes: Option<Replacement<String>>,
    pub excluded_nodes: Option<Replacement<String>>,
    pub switches: Option<u32>,
    pub switch_wait_seconds: Option<u32>,
    pub reservations: Option<Replacement<String>>,
    pub site_factor: Option<i32>,
    /// One list, or none.
    pub licenses: Option<Replacement<Licenses>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobFailure {
    pub job: JobRef,
    pub rejection: Rejection,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobOutcomes {
    /// How many job records it acted on.
    pub succeeded: u32,
    pub failures: Vec<JobFailure>,
}

word_enum!(NodeTransition, "node state" {
    Down = "DOWN",
    Drain = "DRAIN",
    Fail = "FAIL" | "FAILING",
    Resume = "RESUME",
    Undrain = "UNDRAIN",
    Idle = "IDLE",
    PowerUp = "POWER_UP",
    PowerDown = "POWER_DOWN",
    PowerDownAsap = "POWER_DOWN_ASAP",
    PowerDownForce = "POWER_DOWN_FORCE",
});

impl NodeTransition {
    pub fn is_of_power(self) -> bool {
        matches!(self, Self::PowerUp | Self::PowerDown | Self::PowerDownAsap | Self::PowerDownForce)
    }
}

/// `scontrol update node`
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeChanges {
    /// Node names, node sets, or `ALL`.
    pub nodes: Vec<String>,
    pub state: Option<NodeTransition>,
    pub reason: Option<String>,
    /// With `DOWN` or `DRAIN`: resume by itself after this long.
    pub resume_after_seconds: Option<u32>,
    pub available_features: Option<Replacement<String>>,
    pub active_features: Option<Replacement<String>>,
    pub weight: Option<u32>,
    pub comment: Option<String>,
    pub extra: Option<String>,
    /// These two hold until the node is powered down.
    pub address: Option<String>,
    pub hostname: Option<String>,
}

word_enum!(EditKind, "partition edit" {
    Create = "create",
    Update = "update",
    Delete = "delete",
});

/// `scontrol create`, `update` or `delete` of a partition. It lasts until the next reconfigure.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionEdit {
    pub kind: EditKind,
    pub name: String,
    /// Keys and values as in slurm.conf; `Nodes+` and `Nodes-` add and remove nodes.
    pub settings: Vec<Setting>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reconfigured {
    pub warnings: Vec<String>,
}
