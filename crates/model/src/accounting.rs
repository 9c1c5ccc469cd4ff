//! The history that the controller sends to dbd, and that sacct reads.

use std::sync::Arc;

use crate::agent::Usage;
use crate::distribution::Distribution;
use crate::ids::{AttemptId, Gid, StepId, StoreId, Uid};
use crate::job::HetPart;
use crate::job::{ArrayPart, JobState, Owner};
use crate::reason::Reason;
use crate::signal::ExitStatus;
use crate::spec::JobSpec;
use crate::step::StepOrigin;
use crate::time::{TimeLimit, Timestamp};
use crate::tres::Tres;
use crate::view::JobFilter;

/// One attempt of a job, whole. It replaces the earlier record of the same attempt.
///
/// An array's waiting tasks share the record that has the array's id. It shrinks as they get their
/// own, and becomes the record of the last.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AttemptRecord {
    pub attempt: AttemptId,
    /// When the job was first submitted. It tells apart jobs whose ids are equal, once ids wrap.
    pub created: Timestamp,
    pub array: Option<ArrayPart>,
    pub owner: Owner,
    pub spec: Arc<JobSpec>,
    pub partition: String,
    /// Never `Completing` or `SpecialExit`.
    pub state: JobState,
    /// What it last waited for.
    pub reason: Reason,
    pub priority: u32,
    pub exit: ExitStatus,
    pub cancelled_by: Option<Uid>,
    pub failed_node: Option<String>,
    pub system_comment: Option<String>,
    pub time_limit: TimeLimit,
    /// When this attempt entered the queue.
    pub submitted: Timestamp,
    /// `None` while it is held or depends on others; its begin time if that is still to come.
    pub eligible: Option<Timestamp>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    /// The suspensions that are over.
    pub suspended_ms: u64,
    pub suspended_at: Option<Timestamp>,
    /// Folded; empty if it never started.
    pub node_list: String,
    pub requested: Tres,
    pub allocated: Tres,
    pub het: Option<HetPart>,
    /// The worst of its steps' but the batch step's.
    pub derived_exit: ExitStatus,
}

/// One step, whole. It comes after its attempt's first record, and replaces its own earlier one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepRecord {
    pub attempt: AttemptId,
    /// As in its attempt's record.
    pub created: Timestamp,
    pub step: StepId,
    pub name: String,
    pub state: JobState,
    pub exit: ExitStatus,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub node_list: String,
    pub tasks: u32,
    pub allocated: Tres,
    pub usage: Option<Usage>,
    pub cancelled_by: Option<Uid>,
    /// Its own, if it has one.
    pub time_limit: Option<TimeLimit>,
    /// These two for a step that srun started.
    pub distribution: Option<Distribution>,
    pub origin: Option<StepOrigin>,
}

/// The records of one of the controller's commits.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LedgerEntry {
    /// From 1, without gaps, within a store.
    pub sequence: u64,
    pub attempts: Vec<AttemptRecord>,
    pub steps: Vec<StepRecord>,
}

/// Entries in sequence order. dbd skips those it has, and answers with the highest it has stored.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Delivery {
    pub cluster: String,
    pub store: StoreId,
    pub entries: Vec<LedgerEntry>,
}

/// An inclusive range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub min: u64,
    pub max: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HistoryQuery {
    /// With states, an attempt must have been in one of them within the window.
    pub filter: JobFilter,
    /// Empty is every cluster.
    pub clusters: Vec<String>,
    pub groups: Vec<Gid>,
    pub reasons: Vec<Reason>,
    pub constraints: Vec<String>,
    pub cpus: Option<Bounds>,
    pub nodes: Option<Bounds>,
    pub time_limit_minutes: Option<Bounds>,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Every attempt of a job, and not only the last that matches.
    pub duplicates: bool,
    pub steps: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HistoryEntry {
    pub cluster: String,
    pub attempt: AttemptRecord,
    pub steps: Vec<StepRecord>,
}

/// Part of the answer to a [`HistoryQuery`], in the order that sacct prints.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HistoryPage {
    pub entries: Vec<HistoryEntry>,
}
