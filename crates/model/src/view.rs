//! What the controller shows its clients.

use std::sync::Arc;

use crate::access::Private;
use crate::allocation::Allocation;
use crate::dependency::Dependency;
use crate::gres::{Gres, Portion};
use crate::ids::{AssociationId, JobId, JobRef, Uid};
use crate::index_set::IndexSet;
use crate::job::HetPart;
use crate::job::{ArrayPart, JobState, Owner};
use crate::licenses::License;
use crate::node::{Gpu, NodeBaseState, NodeFlag, NodeReason, NodeSpec};
use crate::partition::Partition;
use crate::preemption::CoreSharing;
use crate::reason::Reason;
use crate::resources::Memory;
use crate::signal::ExitStatus;
use crate::spec::JobSpec;
use crate::time::{TimeLimit, Timestamp};
use crate::tres::{NamedCount, Tres};

/// Selects jobs. A job must match one entry of every list that is not empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobFilter {
    pub jobs: Vec<JobRef>,
    pub users: Vec<Uid>,
    pub except_users: Vec<Uid>,
    pub states: Vec<JobState>,
    pub partitions: Vec<String>,
    pub names: Vec<String>,
    pub accounts: Vec<String>,
    pub qos: Vec<String>,
    pub wckeys: Vec<String>,
    pub nodes: Vec<String>,
    pub reservations: Vec<String>,
    pub licenses: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobQuery {
    /// If it names exactly one job and that is unknown, the query is rejected with `InvalidJobId`.
    /// Folded array tasks are narrowed to those it names.
    pub filter: JobFilter,
    /// Include partitions that are hidden or closed to the caller's groups.
    pub all_partitions: bool,
    /// Fill in [`JobView::detail`].
    pub detail: bool,
}

/// A job, with the fields that most listings need.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobView {
    pub id: JobId,
    pub array: Option<ArrayPart>,
    pub name: String,
    pub uid: Uid,
    pub user: String,
    /// While it waits, all that it may run in: `first,second`.
    pub partition: String,
    pub state: JobState,
    pub reason: Reason,
    /// What follows the reason's name, such as `, UnavailableNodes:dgx03`.
    pub reason_suffix: String,
    pub priority: u32,
    pub time_limit: TimeLimit,
    /// Without time spent suspended.
    pub run_seconds: u64,
    pub submitted: Timestamp,
    /// For a pending job: when it is expected to start, or its begin time.
    pub start: Option<Timestamp>,
    /// For a job that has not ended: when it would reach its limit.
    pub end: Option<Timestamp>,
    /// Folded; empty while it waits, and the nodes still busy with it while it completes.
    pub node_list: String,
    /// These two are the least it needs while it waits, and then what it was given.
    pub node_count: u32,
    pub cpu_count: u32,
    pub detail: Option<Box<JobDetail>>,
    pub het: Option<HetPart>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobDetail {
    pub owner: Owner,
    pub spec: Arc<JobSpec>,
    pub dependency: Dependency,
    /// When it became free to start, or will.
    pub eligible: Option<Timestamp>,
    pub suspended_at: Option<Timestamp>,
    /// Its run time when it was last suspended.
    pub seconds_before_suspend: u64,
    pub restarts: u32,
    pub exit: ExitStatus,
    /// `--ntasks`, or the count that the other options imply.
    pub tasks: u32,
    /// The memory it asked for, or the default that applies. `None` is all of each node's.
    pub memory: Option<Memory>,
    /// Whether its nodes are its alone, by its own choice or its partition's.
    pub whole_nodes: bool,
    pub requested: Tres,
    pub allocated: Tres,
    /// Empty while it waits.
    pub allocation: Allocation,
    /// Folded: where backfill expects it to run.
    pub planned_nodes: String,
    /// Why it could not be launched, or which node failed.
    pub system_comment: Option<String>,
    /// The worst of its steps' but the batch step's.
    pub derived_exit: ExitStatus,
    /// When it last shrank.
    pub resized: Option<Timestamp>,
    /// As [`JobView::state`], but how it ended for a job that is completing.
    pub attempt_state: JobState,
    pub failed_node: Option<String>,
    /// When its exempt time ends, on a cluster that preempts.
    pub preemptible_from: Option<Timestamp>,
    pub preempted_at: Option<Timestamp>,
    pub core_sharing: CoreSharing,
    /// Those that it was given.
    pub licenses: Vec<License>,
    /// When it began to gain priority with age.
    pub accruing_since: Option<Timestamp>,
    pub association: Option<AssociationId>,
    /// Its priority in each partition, if it names several and is not held.
    pub priorities: Vec<NamedCount>,
    /// The billing of what it was given, which `allocated` rounds down.
    pub billing_millionths: u64,
}

/// One screenful of the jobs that match, newest first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobSearch {
    pub filter: JobFilter,
    /// Each of its words must be the job's id, or part of its name, user, account or partition.
    pub text: String,
    pub skip: u32,
    pub count: u32,
}

impl JobSearch {
    pub const MAX_COUNT: u32 = 500;
    const MAX_WORDS: usize = 8;

    /// Whether the text fits a job. `ids` are its own and its array's.
    pub fn mentions<'a>(
        &self,
        ids: [JobId; 2],
        spec: &JobSpec,
        user: &str,
        partitions: impl IntoIterator<Item = &'a String> + Copy,
    ) -> bool {
        self.text.split_whitespace().take(Self::MAX_WORDS).all(|word| {
            let has = |text: &str| {
                text.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
            };
            word.parse().is_ok_and(|id| ids.contains(&JobId(id)))
                || has(&spec.name)
                || has(user)
                || spec.account.as_deref().is_some_and(has)
                || partitions.into_iter().any(|name| has(name))
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobMatches {
    /// With their detail.
    pub jobs: Vec<JobView>,
    pub total: u64,
    /// Of those that match but for the filter's states.
    pub by_state: Vec<NamedCount>,
}

/// The cluster at one moment. Each task of an array counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pulse {
    pub at: Timestamp,
    pub running_jobs: u64,
    pub pending_jobs: u64,
    pub gpus: u64,
    pub held_gpus: u64,
    /// The sum of how busy each GPU is.
    pub busy_percent: u64,
}

/// Part of the answer to a [`JobQuery`]. Jobs come in id order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobPage {
    pub jobs: Vec<JobView>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeView {
    /// As configured, but with the GRES types that the node found, and any weight or features set by
    /// scontrol. Its features are the available ones.
    pub spec: NodeSpec,
    pub active_features: Vec<String>,
    pub state: NodeBaseState,
    pub flags: Vec<NodeFlag>,
    pub reason: Option<NodeReason>,
    pub comment: Option<String>,
    pub extra: Option<String>,
    pub gpus: Vec<Gpu>,
    /// Those that jobs have whole.
    pub gpus_in_use: IndexSet,
    /// Those that have failed or were drained singly.
    pub gpus_out: IndexSet,
    /// For how long it may be idle before it is powered down.
    pub suspend_seconds: Option<u64>,
    /// What jobs have of each resource, and of each device that is not a whole GPU.
    pub gres_in_use: Vec<Gres>,
    pub portions_in_use: Vec<Portion>,
    pub configured: Tres,
    pub allocated: Tres,
    /// The rest is unknown until the node has registered.
    pub agent: Option<AgentView>,
    pub last_busy: Option<Timestamp>,
    /// The first that has it now.
    pub reservation: Option<String>,
}

/// What a node's agent says of itself and its host.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AgentView {
    pub version: String,
    pub architecture: String,
    pub operating_system: String,
    pub booted: Timestamp,
    pub started: Timestamp,
    pub load: Load,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Load {
    pub cpu_load: f64,
    pub free_memory_mb: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PartitionView {
    pub partition: Partition,
    pub total: Tres,
    /// Whether it is neither hidden nor closed to the caller's groups.
    pub visible: bool,
    /// Whether `partition.preempt_mode` was filled in with the cluster's.
    pub inherits_preempt_mode: bool,
}

/// Nodes in name order, and partitions in the order they are configured.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClusterView {
    pub name: String,
    pub nodes: Vec<NodeView>,
    pub partitions: Vec<PartitionView>,
    /// `Nodes` and `Partitions`, where that list is empty because `PrivateData` hides it from the caller.
    pub withheld: Vec<Private>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Setting {
    pub key: String,
    pub value: String,
}

/// The configuration that the controller is running with.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ConfigView {
    /// In the order and spelling of `scontrol show config`.
    pub settings: Vec<Setting>,
    pub loaded: Timestamp,
    pub booted: Timestamp,
    pub next_job_id: JobId,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pong {
    pub cluster: String,
    pub host: String,
}
