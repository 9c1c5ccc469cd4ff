//! What the controller stores. Everything else it knows is derived from these records, the
//! configuration, and what the nodes say.

mod job;
mod step;
mod wire;

use std::sync::Arc;

use sluice_model::accounts::Registry;
use sluice_model::agent::StepOfAttempt;
use sluice_model::command::{JobOutcomes, PartitionEdit, Replacement, Submitted};
use sluice_model::gpu::GpuOutage;
use sluice_model::ids::{JobId, RequestId, StepId, StoreId, Uid};
use sluice_model::index_set::IndexSet;
use sluice_model::job::{ArrayShape, JobState};
use sluice_model::node::{Gpu, InitialState, NodeReason};
use sluice_model::reservation::Reservation;
use sluice_model::signal::ExitStatus;
use sluice_model::time::Timestamp;
use sluice_model::usage::UsageRecord;

pub use self::job::{Cleanup, Ending, Hold, JobRecord, MissedSignal, Run};
pub use self::step::{LiveStep, StepStop};

/// The SHA-256 of a script or a process context, under which it is stored once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlobId(pub [u8; 32]);

/// A script or process context, as it is stored.
#[derive(Debug, Clone)]
pub struct Blob {
    pub id: BlobId,
    pub bytes: bytes::Bytes,
}

impl Blob {
    pub fn new(bytes: Vec<u8>) -> Self {
        let mut id = BlobId::default();
        id.0.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, &bytes).as_ref());
        Self { id, bytes: bytes.into() }
    }
}

/// How far an array has come. It outlives the records of its first tasks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ArrayRecord {
    pub id: JobId,
    pub shape: ArrayShape,
    pub indexes: IndexSet,
    /// Started, or ended without starting, and when the last of them did.
    pub left_queue: IndexSet,
    pub last_left_queue: Timestamp,
    pub finished: IndexSet,
    /// Finished in any state but `COMPLETED`.
    pub failed: IndexSet,
    /// The distinct states that tasks finished in.
    pub states: Vec<JobState>,
    pub least_exit_code: Option<u32>,
    pub worst_exit: ExitStatus,
    pub has_begun: bool,
}

impl ArrayRecord {
    pub fn is_finished(&self) -> bool {
        self.finished == self.indexes
    }
}

/// What took a node down, which decides whether it comes back by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outage {
    Ordered,
    Unresponsive,
    Rebooted,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Power {
    #[default]
    Up,
    Down,
    /// It waits for its turn under `ResumeRate`.
    Wanted,
    Resuming,
    Suspending,
}

impl Power {
    /// Its machine has been told to run.
    pub fn is_on(self) -> bool {
        matches!(self, Self::Resuming | Self::Up)
    }
}

/// An order to power a node down once it has no job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PowerRequest {
    WhenIdle,
    /// It takes no new job meanwhile.
    Asap,
}

/// What an administrator or the node itself has said of a node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeRecord {
    pub name: String,
    pub down: Option<Outage>,
    pub drain: bool,
    pub fail: bool,
    /// It registered with less than is configured.
    pub invalid: bool,
    pub reason: Option<NodeReason>,
    pub resume_at: Option<Timestamp>,
    pub available_features: Option<Replacement<String>>,
    pub active_features: Option<Replacement<String>>,
    pub weight: Option<u32>,
    pub comment: Option<String>,
    pub extra: Option<String>,
    /// These five are from its last registration.
    pub gpus: Vec<Gpu>,
    pub incarnation: Option<u64>,
    pub booted: Timestamp,
    pub address: String,
    pub port: u32,
    /// The `State=` of its line in slurm.conf, when that was last applied.
    pub configured_state: InitialState,
    pub gpu_outages: Vec<GpuOutage>,
    pub power: Power,
    pub power_since: Timestamp,
    pub power_request: Option<PowerRequest>,
    /// From scontrol, until it is powered down.
    pub given_address: Option<String>,
    pub given_hostname: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Submitted(Submitted),
    Commanded(JobOutcomes),
}

/// The answer to a request, kept for a while in case the client missed it and asks again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    pub number: u64,
    pub user: Uid,
    pub request: RequestId,
    pub at: Timestamp,
    pub answer: Answer,
}

/// The one record of the store as a whole.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Header {
    pub cluster: String,
    pub store: StoreId,
    /// Counts the controller's starts.
    pub epoch: u64,
    pub next_job: JobId,
    /// The number of the last entry put in the accounting outbox.
    pub ledger_sequence: u64,
    pub partition_edits: Vec<PartitionEdit>,
    /// The id of the last reservation that was made.
    pub last_reservation: u32,
    /// Under a `PriorityUsageResetPeriod`, a time since which usage has not been due a reset.
    pub usage_since: Option<Timestamp>,
}

/// A store's contents, less its blobs and outbox.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Records {
    pub header: Header,
    /// In order of id.
    pub jobs: Vec<JobRecord>,
    pub steps: Vec<LiveStep>,
    pub arrays: Vec<ArrayRecord>,
    pub nodes: Vec<NodeRecord>,
    pub reservations: Vec<Reservation>,
    pub usage: Vec<UsageRecord>,
    pub registry: Option<Arc<Registry>>,
    /// In number order.
    pub receipts: Vec<Receipt>,
}

impl Records {
    /// Takes in each job's latest step, which is stored apart since the record of a wide job is large.
    pub fn count_steps(mut self, latest: impl IntoIterator<Item = StepOfAttempt>) -> Self {
        for StepOfAttempt { attempt, step } in latest {
            let found = self.jobs.binary_search_by_key(&attempt.job, |job| job.id).ok();
            let job = found.map(|at| &mut self.jobs[at]).filter(|job| job.attempt() == attempt);
            if let (Some(run), StepId::Numbered(number)) = (job.and_then(|job| job.run.as_deref_mut()), step)
            {
                run.next_step = number.saturating_add(1);
            }
        }
        self
    }
}
