//! Job steps: what srun asks for, what it is given, and the permit that it shows to the nodes.

use std::sync::Arc;

use bytes::Bytes;

use crate::accounting::StepRecord;
use crate::agent::TerminationCause;
use crate::allocation::NodeShare;
use crate::distribution::Distribution;
use crate::ids::{AttemptId, JobRef, RequestId, StepId, StoreId, Uid};
use crate::index_set::IndexSet;
use crate::interactive::RunningJob;
use crate::job::{ArrayPart, HetPart};
use crate::resources::Resources;
use crate::time::{TimeLimit, Timestamp};

/// The most tasks in one step.
pub const MAX_TASKS: u32 = 1 << 20;

/// How a step shares its job with the job's other steps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum StepKind {
    /// It waits for CPUs, memory and GPUs that no other such step holds.
    #[default]
    Ordinary,
    /// `--overlap`: it holds nothing against the others, and waits for nothing.
    Overlapping,
    /// `--external-launcher`: as overlapping, with all that the job has on each of its nodes.
    ExternalLauncher,
    /// salloc's shell: as an external launcher, with one task, and named `interactive`.
    Interactive,
}

/// What a step asks of one job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct StepShape {
    /// As given: what is left out is taken from the job.
    pub resources: Arc<Resources>,
    /// `--gres=none`
    pub without_gres: bool,
    /// Only the CPUs that it asks for, and not all of the job's on its nodes.
    pub exact: bool,
    pub kind: StepKind,
    /// `--relative`
    pub first_node: Option<u32>,
    pub distribution: Distribution,
    /// For the arbitrary distribution: each rank's node.
    pub task_nodes: Vec<String>,
    pub inherited: InheritedTotals,
}

/// Which of a step's totals were not typed. They come from variables, which describe the job as it started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct InheritedTotals {
    pub nodes: bool,
    pub tasks: bool,
    pub gpus: bool,
}

/// A step's part in one job. Only a step of a heterogeneous job has several.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepAsk {
    pub job: JobRef,
    pub name: String,
    pub shape: StepShape,
    pub time_limit: Option<TimeLimit>,
    /// Carry on when one of its nodes fails.
    pub no_kill: bool,
    /// `--resv-ports`; zero is one more than the most tasks on a node.
    pub ports: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepRequest {
    pub request: RequestId,
    /// They start together or not at all.
    pub parts: Vec<StepAsk>,
    /// The public half of the key that srun made for this step.
    pub key: Bytes,
    pub origin: StepOrigin,
    /// The step that an earlier call was given. It is followed further, and never made again.
    pub resumed: Option<StepId>,
}

/// The srun that a step belongs to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StepOrigin {
    pub host: String,
    pub pid: u32,
    /// Cut to [`crate::spec::MAX_TEXT_BYTES`] by srun.
    pub submit_line: String,
}

/// What srun hears of its step. A call that resumes a step repeats what still holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StepNews {
    /// Other steps hold what it needs, or the job is suspended or in its prolog. The text says which.
    Waiting(String),
    Created(Box<Ticket>),
    /// The controller has told the nodes to end it.
    Terminating(TerminationCause),
    /// The controller has given this node up.
    NodeLost(String),
    /// From `scontrol notify`.
    Message(String),
    /// Its job has been given notice, so a task that ends from now on has not failed.
    Preempted,
    /// The last: its end is stored, and what it held is free for the job's next step.
    Ended,
}

/// A step's part of one node, and where that node listens.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StepShare {
    /// Within the job's share of the node.
    pub share: NodeShare,
    /// Counted through all parts of the step. There are `share.tasks` of them.
    pub ranks: IndexSet,
    pub address: String,
    pub port: u32,
}

/// What a step was given in one job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepLayout {
    pub attempt: AttemptId,
    pub step: StepId,
    pub kind: StepKind,
    pub shares: Vec<StepShare>,
    pub cpus_per_task: u32,
    pub threads_per_core: Option<u32>,
    /// With the order over nodes filled in.
    pub distribution: Distribution,
    pub ports: IndexSet,
}

/// What a permit lets its holder do on the nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Start the step's tasks, once on each node.
    Launch,
    /// Follow a running step, as sattach does.
    Attach,
    /// Read what a running step has used, as sstat does.
    Measure,
    /// Write files as the job's user, as sbcast does. The layout is the whole job, as the extern step.
    Broadcast,
}

/// The controller's word that the holder of a key may do one thing, to one step, on its nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Permit {
    pub store: StoreId,
    pub purpose: Purpose,
    /// The job's owner, as whom the work is done.
    pub user: Uid,
    pub key: Bytes,
    /// The last moment to open a link. One that is open stays so.
    pub expires: Timestamp,
    pub parts: Vec<StepLayout>,
}

impl Permit {
    /// Every node of every part. A position in this list is a *peer*: one supervisor, and one link.
    pub fn peers(&self) -> impl Iterator<Item = (&StepLayout, &StepShare)> {
        self.parts.iter().flat_map(|part| part.shares.iter().map(move |share| (part, share)))
    }

    pub fn task_count(&self) -> u32 {
        self.peers().fold(0, |count, (_, share)| count.saturating_add(share.ranks.len()))
    }
}

/// A permit as it travels.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Credential {
    pub permit: Bytes,
    pub signature: Bytes,
    /// The controller's, in DER.
    pub certificate: Bytes,
}

/// All that a command needs to reach a step's nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ticket {
    pub credential: Credential,
    /// The certificate of the cluster's authority, in DER, by which the command knows the nodes.
    pub authority: Bytes,
    /// One for each part of the permit.
    pub jobs: Vec<RunningJob>,
    pub revoked: Vec<RevokedNode>,
}

/// A node of a step whose certificates are void if it was admitted with them by `until`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RevokedNode {
    pub node: String,
    pub until: Timestamp,
}

/// Asks for a ticket to a step that runs, or for [`Purpose::Broadcast`] to a job or step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AccessRequest {
    pub job: JobRef,
    pub purpose: Purpose,
    pub key: Bytes,
}

/// A step that has not ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepView {
    pub record: StepRecord,
    pub array: Option<ArrayPart>,
    pub het: Option<HetPart>,
    pub uid: Uid,
    pub user: String,
    pub partition: String,
    /// Without time spent suspended.
    pub run_seconds: u64,
    /// What it asked for.
    pub resources: Arc<Resources>,
    pub ports: IndexSet,
}

/// Part of a listing of steps, which come in order of job and then step.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StepPage {
    pub steps: Vec<StepView>,
}
