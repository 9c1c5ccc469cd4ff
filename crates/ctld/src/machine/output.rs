//! What comes out of the machine: changes to store, and effects to carry out once they are stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use sluice_model::accounting::{AttemptRecord, StepRecord};
use sluice_model::agent::{Order, StepOfAttempt};
use sluice_model::allocation::Allocation;
use sluice_model::identity::AuditEntry;
use sluice_model::ids::{AttemptId, JobId};
use sluice_model::report::CapacityRecord;
use sluice_model::usage::{Bearer, UsageRecord};

use super::{ListenerId, News};
use crate::record::{BlobId, Receipt};
use crate::state::Snapshot;

pub struct Batch {
    pub snapshot: Snapshot,
    pub changes: Changes,
    pub effects: Vec<Effect>,
}

/// Names the records that changed. One that the snapshot lacks was deleted.
#[derive(Debug, Default)]
pub struct Changes {
    pub header: bool,
    pub registry: bool,
    pub jobs: BTreeSet<JobId>,
    pub live_steps: BTreeSet<StepOfAttempt>,
    /// The last to be given a number in each job. `None` deletes.
    pub latest_steps: BTreeMap<JobId, Option<StepOfAttempt>>,
    pub arrays: BTreeSet<JobId>,
    pub nodes: BTreeSet<String>,
    pub reservations: BTreeSet<String>,
    /// `None` deletes.
    pub blobs: BTreeMap<BlobId, Option<Bytes>>,
    /// `None` deletes.
    pub usage: BTreeMap<Bearer, Option<UsageRecord>>,
    pub receipts: Vec<Receipt>,
    /// Receipts up to this number have expired.
    pub expired_receipts: Option<u64>,
    /// For accounting.
    pub attempts: Vec<AttemptRecord>,
    pub steps: Vec<StepRecord>,
    pub capacity: Option<CapacityRecord>,
    pub audit: Vec<AuditEntry>,
    /// The attempts that have ended, for `JobCompLoc`.
    pub completions: Vec<AttemptRecord>,
    /// Jobs whose present attempt joins `attempts` when the batch ends, once however often it changed.
    pub(super) accounted_jobs: BTreeSet<JobId>,
}

impl Changes {
    pub(super) fn close_ledger(&mut self, snapshot: &Snapshot) {
        let state = &snapshot.state;
        let enforcement = state.config.limits.enforcement;
        if enforcement.no_steps {
            self.steps.clear();
        }
        let (is_accounted, has_sink) =
            (state.config.accounting.enabled && !enforcement.no_jobs, state.config.completion_sink.is_some());
        let jobs = self
            .accounted_jobs
            .iter()
            .filter(|_| is_accounted || has_sink)
            .filter_map(|id| state.jobs.get(id));
        self.attempts.extend(jobs.map(|job| state.attempt_record(job, snapshot.priority(job))));
        self.completions.extend(self.attempts.iter().filter(|own| has_sink && own.end.is_some()).cloned());
        if !is_accounted {
            (self.attempts, self.steps) = Default::default();
        }
    }

    pub fn is_empty(&self) -> bool {
        // The rest changes only along with jobs and steps, but for old receipts, which can wait for company.
        !self.header
            && !self.registry
            && self.jobs.is_empty()
            && self.live_steps.is_empty()
            && self.arrays.is_empty()
            && self.nodes.is_empty()
            && self.reservations.is_empty()
            && self.usage.is_empty()
            && self.receipts.is_empty()
            && self.audit.is_empty()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Order {
        node: String,
        order: Order,
    },
    /// An [`Order::LaunchBatch`] whose script and context have yet to be fetched.
    Launch {
        node: String,
        attempt: AttemptId,
        allocation: Arc<Allocation>,
        script: BlobId,
        context: BlobId,
    },
    /// Close a node's stream.
    Disconnect(String),
    /// The set of nodes, or of connected ones, changed.
    RosterChanged,
    /// A job, or a whole array, has finished.
    Finished(JobId),
    Tell(ListenerId, News),
    Mail(Mail),
    Hook(Hook),
    /// Run `ResvProlog` or `ResvEpilog` for the reservation of this name.
    ReservationHook(HookKind, String),
    Power(PowerOrder),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PowerProgram {
    Resume,
    ResumeFail,
    Suspend,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PowerOrder {
    pub program: PowerProgram,
    pub nodes: Vec<String>,
    pub timeout: std::time::Duration,
    pub jobs: Vec<ResumedJob>,
}

/// A job that waits for some of the nodes that are started.
#[derive(Debug, Clone, PartialEq)]
pub struct ResumedJob {
    pub id: JobId,
    pub spec: Arc<sluice_model::spec::JobSpec>,
    pub partition: String,
    pub all_nodes: String,
    pub nodes: Vec<String>,
}

pub type Environment = Vec<(&'static str, String)>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mail {
    pub to: String,
    pub subject: String,
    pub environment: Environment,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HookKind {
    Prolog,
    Epilog,
}

/// Run `PrologSlurmctld` or `EpilogSlurmctld`, then call [`super::Machine::hook_ended`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hook {
    pub kind: HookKind,
    pub attempt: AttemptId,
    pub environment: Environment,
}
