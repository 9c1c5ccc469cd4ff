//! A job as it is submitted.

use std::sync::Arc;

use bytes::Bytes;
use nix::sys::resource::Resource;

use crate::container::Container;
use crate::dependency::Dependency;
use crate::ids::{Gid, Uid};
use crate::index_set::IndexSet;
use crate::reservation::ReservationRef;
use crate::resources::Resources;
use crate::signal::Signal;
use crate::time::{TimeLimit, Timestamp};

/// The most that `SchedulerParameters=max_script_size` may allow; its default is 4 MiB.
pub const MAX_SCRIPT_BYTES: usize = 32 << 20;
/// The most that a job's environment and arguments may hold together.
pub const MAX_ENVIRONMENT_BYTES: usize = 4 << 20;
/// The longest name, comment, path or other single text of a job.
pub const MAX_TEXT_BYTES: usize = 4096;

/// The size of a pointer, even when optional, and shared by its copies: a queue holds a million of each.
pub type Text = arcstr::ArcStr;

word_enum!(MailEvent, "mail type" {
    Begin = "BEGIN",
    End = "END",
    Fail = "FAIL",
    Requeue = "REQUEUE",
    InvalidDependency = "INVALID_DEPEND",
    StageOut = "STAGE_OUT",
    TimeLimit = "TIME_LIMIT",
    TimeLimit90 = "TIME_LIMIT_90",
    TimeLimit80 = "TIME_LIMIT_80",
    TimeLimit50 = "TIME_LIMIT_50",
    /// Mail for each task of an array, instead of once for the array.
    ArrayTasks = "ARRAY_TASKS",
});

word_enum!(OpenMode, "open mode" {
    Append = "append",
    Truncate = "truncate",
});

/// `--signal=[B:]SIGNAL[@SECONDS]`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WarningSignal {
    pub signal: Signal,
    pub seconds_before_end: u32,
    pub batch_shell: bool,
}

/// The command that holds an allocation without a script. The allocation ends when that command does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Srun,
    Salloc,
    /// `salloc --no-shell`: it lasts until it is cancelled or out of time.
    Nobody,
}

/// What a job's owner chose. The controller fills in the default partition.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobSpec {
    pub name: String,
    pub partitions: Vec<String>,
    pub account: Option<Text>,
    pub qos: Option<Text>,
    pub wckey: Option<Text>,
    pub comment: Option<Text>,
    pub admin_comment: Option<Text>,
    pub resources: Arc<Resources>,
    pub time_limit: Option<TimeLimit>,
    pub time_min: Option<TimeLimit>,
    pub deadline: Option<Timestamp>,
    pub nice: i32,
    /// A priority set by an administrator, in place of the computed one.
    pub priority: Option<u32>,
    /// The controller fills in `JobRequeue`.
    pub requeue: Option<bool>,
    /// Carry on when a node other than the script's fails.
    pub no_kill: bool,
    pub kill_on_invalid_dependency: Option<bool>,
    pub warning: Option<WarningSignal>,
    pub mail_events: Vec<MailEvent>,
    pub mail_user: Option<Text>,
    /// Absolute.
    pub work_dir: Text,
    /// These three are patterns, absolute or relative to `work_dir`.
    pub stdin: Option<Text>,
    pub stdout: Option<Text>,
    pub stderr: Option<Text>,
    pub open_mode: Option<OpenMode>,
    /// The script's path as scontrol shows it; none for `--wrap` and standard input.
    pub command: Option<Text>,
    /// Cut to [`MAX_TEXT_BYTES`] by sbatch.
    pub submit_line: Text,
    pub submit_host: Text,
    pub submit_session: u32,
    /// `None` for a batch job.
    pub holder: Option<Holder>,
    /// The one it runs in, or until then the first that it names. The controller fills it in.
    pub reservation: Option<ReservationRef>,
    /// What an administrator adds to its priority.
    pub site_factor: i32,
    /// `--container-image`, to be shown. What runs is in the [`ProcessContext`].
    pub image: Option<Text>,
}

word_enum!(LimitKind, "resource limit" {
    AddressSpace = "AS",
    Core = "CORE",
    Cpu = "CPU",
    Data = "DATA",
    FileSize = "FSIZE",
    LockedMemory = "MEMLOCK",
    OpenFiles = "NOFILE",
    Processes = "NPROC",
    ResidentSet = "RSS",
    Stack = "STACK",
});

impl LimitKind {
    pub fn resource(self) -> Resource {
        match self {
            Self::AddressSpace => Resource::RLIMIT_AS,
            Self::Core => Resource::RLIMIT_CORE,
            Self::Cpu => Resource::RLIMIT_CPU,
            Self::Data => Resource::RLIMIT_DATA,
            Self::FileSize => Resource::RLIMIT_FSIZE,
            Self::LockedMemory => Resource::RLIMIT_MEMLOCK,
            Self::OpenFiles => Resource::RLIMIT_NOFILE,
            Self::Processes => Resource::RLIMIT_NPROC,
            Self::ResidentSet => Resource::RLIMIT_RSS,
            Self::Stack => Resource::RLIMIT_STACK,
        }
    }
}

/// A soft resource limit of the submitting process; `u64::MAX` is unlimited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SoftLimit {
    pub kind: LimitKind,
    pub value: u64,
}

/// What a script inherits from the process that submitted it. Private to its owner, and stored
/// apart from the job.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProcessContext {
    /// `NAME=value` entries.
    pub environment: Vec<Bytes>,
    pub arguments: Vec<Bytes>,
    pub umask: u32,
    /// All of them; the node applies those that `propagate` or else its configuration names.
    pub limits: Vec<SoftLimit>,
    /// `--propagate`
    pub propagate: Option<LimitChoice>,
    /// Start from the user's login environment on the node (`--get-user-env`, `--export=NONE`).
    pub login_environment: bool,
    pub container: Option<Box<Container>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LimitChoice {
    pub kinds: Vec<LimitKind>,
}

/// `--array=INDEXES[%THROTTLE]`
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ArraySpec {
    pub indexes: IndexSet,
    pub throttle: Option<u32>,
}

/// Everything sbatch sends.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Submission {
    pub spec: JobSpec,
    pub array: Option<ArraySpec>,
    pub dependency: Dependency,
    pub begin: Option<Timestamp>,
    pub hold: bool,
    /// `--uid` and `--gid`, which only root may use.
    pub as_user: Option<Uid>,
    pub as_group: Option<Gid>,
    pub script: Bytes,
    pub context: ProcessContext,
}
