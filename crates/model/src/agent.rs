//! What the controller and a node's agent say to each other, over the one stream that the agent opens.
//!
//! The agent sends [`Report::Register`], waits for [`Order::Welcome`], and then repeats every report
//! about an attempt that it has not been told to forget. The controller repeats the orders that bring
//! the node up to date. So either side must take any message twice, and neither keeps a backlog.
//!
//! An attempt's life on a node: `Allocate`, `LaunchBatch` on the first node only, `Terminate`,
//! `Released`, `Forget`. When the batch step ends, its node terminates the attempt without being told.
//!
//! The steps of srun are not ordered: srun brings a permit to each node, which reports `StepEnded`.

use std::sync::Arc;

use bytes::Bytes;

use crate::allocation::{Allocation, NodeShare};
use crate::dataset::CachedVersions;
use crate::gpu::{GpuFault, Readings, Repartition};
use crate::ids::{AttemptId, StepId, StoreId};
use crate::interactive::RunningJob;
use crate::job::HetPart;
use crate::job::{ArrayPart, ArrayShape, JobState, Owner};
use crate::node::{Gpu, Hardware};
use crate::preemption::CoreSharing;
use crate::resources::Memory;
use crate::signal::{ExitStatus, Signal, SignalScope};
use crate::spec::{JobSpec, ProcessContext};
use crate::statistics::TaskStatistics;
use crate::time::Timestamp;
use crate::view::{AgentView, Load};

#[derive(Debug, Clone, PartialEq)]
pub enum Report {
    Register(Box<Registration>),
    Heartbeat(Load),
    /// Sent only if the grant said `run_prolog`.
    PrologEnded(PrologEnded),
    StepEnded(Box<StepEnded>),
    /// No process of the attempt is left, and the epilog has run. Follows every `StepEnded`.
    Released(Released),
    /// The node should take no more work, for this reason, such as a process that will not die.
    Drain(String),
    /// Comes before the end of any step that it may have caused. Answered with `ForgetFault`.
    GpuFault(GpuFault),
    Readings(Readings),
    /// After each welcome, and whenever it changes.
    Cached(CachedVersions),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Registration {
    pub node: String,
    /// Random, and drawn again whenever the agent may have lost track of attempts: after a reboot, or
    /// with a new spool. While it is unchanged, an attempt that the agent does not hold never reached it.
    pub incarnation: u64,
    /// The store whose attempts `held` are; `None` on first contact.
    pub store: Option<StoreId>,
    /// Every attempt not yet forgotten.
    pub held: Vec<AttemptId>,
    /// As found, or as configured under `config_overrides`.
    pub hardware: Hardware,
    /// Those that jobs may use, with the types that jobs ask for, in CUDA's order.
    pub gpus: Vec<Gpu>,
    /// Something else that makes the node unfit for work, such as NVML failing to load.
    pub problem: Option<String>,
    pub agent: AgentView,
    /// The fingerprint of the configuration that the agent runs with.
    pub configuration: u64,
    /// These two are where commands reach the node: `NodeAddr` and `Port`, but under `sluice up` its own choice.
    pub address: String,
    pub port: u32,
    /// Those not yet forgotten, so that no job starts on a GPU that failed while the controller was away.
    pub faults: Vec<GpuFault>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PrologEnded {
    pub attempt: AttemptId,
    /// If it failed, the script is not started, and the controller drains the node and terminates the attempt.
    pub succeeded: bool,
}

/// What a step's processes used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub user_cpu_us: u64,
    pub system_cpu_us: u64,
    pub max_rss_bytes: u64,
    pub major_faults: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub per_task: Option<TaskStatistics>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StepOutcome {
    /// For several tasks, the worst of them.
    Exited(ExitStatus),
    /// The kernel or the supervisor killed one of its processes for exceeding the job's memory.
    OutOfMemory,
    /// It could not start for a cause of the job's own, such as its output file. The job fails.
    JobFault(String),
    /// It could not start for a cause of the node's. The node is drained and the job requeued.
    NodeFault(String),
    /// Its supervisor vanished without a result, as in a reboot. The job is requeued.
    Lost,
    /// srun died, or was cut off, so its supervisor killed it.
    Abandoned,
    /// It was terminated before srun had started it here.
    NeverStarted,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepEnded {
    pub attempt: AttemptId,
    pub step: StepId,
    pub outcome: StepOutcome,
    pub ended: Timestamp,
    pub usage: Option<Usage>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Released {
    pub attempt: AttemptId,
    pub epilog_failed: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    Welcome(Welcome),
    Allocate(Box<Grant>),
    /// Follows `Allocate`. The script starts once the node's prolog has succeeded.
    LaunchBatch(Box<BatchLaunch>),
    Signal(SignalOrder),
    Notify(Notice),
    Suspend(AttemptId),
    Resume(AttemptId),
    /// Answered with `Released`, also for an attempt that the agent does not hold.
    Terminate(Termination),
    /// Answered with `StepEnded`, also for a step that never reached the node, and which now never will.
    TerminateStep(StepTermination),
    /// srun has not been heard of for long. As `TerminateStep` if the step has not started here; else nothing.
    RevokeStep(StepOfAttempt),
    /// The controller has stored this node's `StepEnded`. The step's permit stays spent.
    ForgetStep(StepOfAttempt),
    /// The controller has stored everything reported about the attempt.
    Forget(AttemptId),
    /// The controller has stored what follows from the [`GpuFault`] with this id.
    ForgetFault(u64),
    /// Answered with a new registration, and with a `GpuFault` if it failed.
    Repartition(Repartition),
    /// Run `HealthCheckProgram`, unless it is running.
    CheckHealth,
    /// Read the configuration again, and register again if it is sound.
    Reconfigure,
    /// Exit, leaving jobs running.
    Shutdown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Welcome {
    /// If it is not the registered one, the agent kills and forgets what it holds, and registers again.
    pub store: StoreId,
    /// Grows each time a controller starts. The agent refuses one lower than it has seen for the store.
    pub epoch: u64,
    pub heartbeat_ms: u32,
}

/// A node's part in an attempt, and what its prolog, epilog and steps are told.
#[derive(Debug, Clone, PartialEq)]
pub struct Grant {
    pub attempt: AttemptId,
    pub owner: Owner,
    pub spec: Arc<JobSpec>,
    pub array: Option<ArrayPart>,
    pub array_shape: Option<ArrayShape>,
    pub partition: String,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    /// The memory it asked for, or the default that applied. `None` is all of each node's.
    pub memory: Option<Memory>,
    pub share: NodeShare,
    /// Folded.
    pub node_list: String,
    pub node_count: u32,
    /// Whether to run the prolog now and report its end.
    pub run_prolog: bool,
    pub het: Option<HetPart>,
    /// `None` in a journal that was written without it.
    pub core_sharing: Option<CoreSharing>,
    /// How the attempt before this one ended.
    pub last_state: Option<JobState>,
    /// A line to begin the output with, which may have replaced that of the attempt before.
    pub restart_notice: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct BatchLaunch {
    pub attempt: AttemptId,
    pub allocation: Allocation,
    pub script: Bytes,
    pub context: ProcessContext,
    /// Every component of a heterogeneous job; empty for any other.
    pub components: Vec<RunningJob>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SignalOrder {
    pub attempt: AttemptId,
    pub signal: Signal,
    pub scope: SignalScope,
    /// Only for this step, whatever the scope.
    pub step: Option<StepId>,
}

/// A line for the batch step's error file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub attempt: AttemptId,
    pub text: String,
}

/// What a terminated job is told in its output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TerminationCause {
    /// Its script ended; nothing is written.
    Finished,
    Cancelled,
    TimeLimit,
    NodeFailure,
    Requeued,
    Preempted,
    /// The controller has given the attempt up, and its resources may be another's: SIGKILL at once.
    Superseded,
}

/// SIGCONT and SIGTERM, SIGKILL after `KillWait`, then the epilog.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Termination {
    pub attempt: AttemptId,
    pub cause: TerminationCause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepOfAttempt {
    pub attempt: AttemptId,
    pub step: StepId,
}

/// Ends one step as a [`Termination`] ends them all, and the job goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StepTermination {
    pub attempt: AttemptId,
    pub step: StepId,
    pub cause: TerminationCause,
    /// SIGKILL without `KillWait`, as scancel of a step asks.
    pub at_once: bool,
}
