//! The history that the controller sends to dbd, and that sacct reads.

use std::sync::Arc;

use crate::agent::Usage;
use crate::distribution::Distribution;
use crate::gpu::GpuWorth;
use crate::ids::{AssociationId, AttemptId, Gid, QosId, StepId, StoreId, Uid};
use crate::job::HetPart;
use crate::job::{ArrayPart, JobState, Owner};
use crate::profile::NodeProfile;
use crate::reason::Reason;
use crate::report::CapacityRecord;
use crate::signal::ExitStatus;
use crate::spec::JobSpec;
use crate::statistics::{Extreme, Spread, TaskStatistics};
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
    /// Never `Completing`, `Configuring` or `SpecialExit`.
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
    /// Oldest first. `node_list` and `allocated` are what it has had since the last.
    pub earlier_sizes: Vec<EarlierSize>,
    pub association: Option<AssociationId>,
    pub qos: Option<QosId>,
    /// For those of its resources that are parts of GPUs.
    pub gpu_worth: Vec<GpuWorth>,
    /// Its QOS's `UsageFactor` when the record was made, so that a later change alters no bill.
    pub usage_factor_millionths: Option<u64>,
}

/// When a job or step ran, and for how many seconds it ran and was suspended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RunTime {
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub elapsed: u64,
    pub suspended: u64,
}

impl AttemptRecord {
    /// Its own or that of one of its steps, as of `now`, and cut to `window` if there is one.
    pub fn run_time(
        &self,
        step: Option<&StepRecord>,
        now: Timestamp,
        window: Option<(Timestamp, Timestamp)>,
    ) -> RunTime {
        let measure = |start, end: Option<Timestamp>, resumed: u64| {
            let since = |time: Option<_>| time.map_or(0, |time| end.unwrap_or(now).whole_seconds_since(time));
            let suspended = since(start).min(resumed + since(self.suspended_at));
            RunTime { start, end, elapsed: since(start) - suspended, suspended }
        };
        let (start, end) = step.map_or((self.start, self.end), |step| (Some(step.start), step.end));
        let by_end = step.and_then(|step| step.suspended_by_end_ms).unwrap_or(self.suspended_ms);
        let resumed = by_end.saturating_sub(step.map_or(0, |step| step.suspended_before_ms)) / 1000;
        let whole = measure(start, end, resumed);
        let Some((from, until)) = window else { return whole };

        let start = start.map(|start| start.max(from)).or_else(|| end.is_none().then_some(until));
        let end = Some(end.map_or(until, |end| end.min(until)));
        // When those suspensions were is not recorded, so each window bears its share of them.
        let within = measure(start, end, 0).elapsed;
        let share = u128::from(resumed) * u128::from(within) / u128::from(whole.elapsed + resumed).max(1);
        measure(start, end, resumed.min(share as u64))
    }

    /// How long it waited once it was free to start.
    pub fn planned_seconds(&self, now: Timestamp) -> u64 {
        let waited_until = self.start.or(self.end).unwrap_or(now);
        self.eligible.map_or(0, |eligible| waited_until.whole_seconds_since(eligible))
    }

    /// What held it back before it started. Waiting one's turn is no reason worth keeping.
    pub fn recorded_reason(&self) -> Reason {
        let is_kept = self.start.is_some() && !matches!(self.reason, Reason::Priority | Reason::Resources);
        if is_kept { self.reason } else { Reason::None }
    }

    /// A step is suspended with its job.
    pub fn state_of(&self, step: &StepRecord) -> JobState {
        if self.state == JobState::Suspended && step.end.is_none() { self.state } else { step.state }
    }
}

/// What an attempt held until it was resized.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EarlierSize {
    pub until: Timestamp,
    /// The attempt's by then.
    pub suspended_ms: u64,
    pub node_list: String,
    pub allocated: Tres,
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
    /// How long its job had been suspended by its start and, if it did not last as long as the job, by its end.
    pub suspended_before_ms: u64,
    pub suspended_by_end_ms: Option<u64>,
}

impl StepRecord {
    /// What each task used. A step of one task may have been measured only as a whole.
    pub fn statistics(&self) -> Option<TaskStatistics> {
        let usage = self.usage?;
        let only = |value| Spread::of(Extreme { value, rank: 0, node: 0 });
        usage.per_task.or((self.tasks == 1).then(|| TaskStatistics {
            tasks: 1,
            cpu_us: only(usage.user_cpu_us.saturating_add(usage.system_cpu_us)),
            resident_bytes: only(usage.max_rss_bytes),
            virtual_bytes: Spread::default(),
            major_faults: only(usage.major_faults),
            read_bytes: only(usage.read_bytes),
            written_bytes: only(usage.written_bytes),
        }))
    }
}

/// The records of one of the controller's commits.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LedgerEntry {
    pub audit: Vec<crate::identity::AuditEntry>,
    /// From 1, without gaps, within a store.
    pub sequence: u64,
    pub attempts: Vec<AttemptRecord>,
    pub steps: Vec<StepRecord>,
    pub capacities: Vec<CapacityRecord>,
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
    /// Whether naming a component of a heterogeneous job names them all. `None`: only the leader's bare id does.
    pub whole_het: Option<bool>,
    pub associations: Vec<AssociationId>,
    pub profiles: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct HistoryEntry {
    pub cluster: String,
    pub attempt: AttemptRecord,
    pub steps: Vec<StepRecord>,
    /// Without their points, and for the whole attempt, whatever its sizes.
    pub profiles: Vec<NodeProfile>,
}

impl HistoryEntry {
    /// One entry for each size that the attempt had, so that time multiplied by size is what it held.
    /// A step goes with the size at which it started.
    pub fn by_size(mut self) -> Vec<Self> {
        let (mut entries, mut suspended_ms) = (Vec::new(), 0);
        for size in std::mem::take(&mut self.attempt.earlier_sizes) {
            let attempt = AttemptRecord {
                state: JobState::Resizing,
                exit: ExitStatus::SUCCESS,
                end: Some(size.until),
                suspended_ms: size.suspended_ms.saturating_sub(suspended_ms),
                suspended_at: None,
                node_list: size.node_list,
                allocated: size.allocated,
                ..self.attempt.clone()
            };
            let steps = self.steps.extract_if(.., |step| step.start <= size.until).collect();
            entries.push(Self {
                cluster: self.cluster.clone(),
                attempt,
                steps,
                profiles: self.profiles.clone(),
            });
            let rest = &mut self.attempt;
            (rest.submitted, rest.eligible, rest.start) = (size.until, Some(size.until), Some(size.until));
            suspended_ms = size.suspended_ms;
        }
        self.attempt.suspended_ms = self.attempt.suspended_ms.saturating_sub(suspended_ms);
        entries.push(self);
        entries
    }
}

/// Part of the answer to a [`HistoryQuery`], in the order that sacct prints.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct HistoryPage {
    pub entries: Vec<HistoryEntry>,
}
