//! The record of a job, or of an array's tasks that have yet to start.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::accounting::{EarlierSize, StepRecord};
use sluice_model::agent::{SignalOrder, TerminationCause};
use sluice_model::allocation::{Allocation, NodeShare};
use sluice_model::dependency::Dependency;
use sluice_model::gpu::GpuWorth;
use sluice_model::ids::{AttemptId, JobId, Uid};
use sluice_model::index_set::IndexSet;
use sluice_model::job::{ArrayPart, HetPart, JobState, Owner};
use sluice_model::preemption::{Earmark, Eviction};
use sluice_model::reason::Reason;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::Memory;
use sluice_model::signal::ExitStatus;
use sluice_model::spec::{JobSpec, MailEvent};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::Tres;

use super::BlobId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    User,
    Administrator,
    Requeued,
    SpecialExit,
    LaunchFailed,
    TooManyFailures,
    ReservationDeleted,
}

impl Hold {
    pub fn reason(self) -> Reason {
        match self {
            Self::User | Self::SpecialExit => Reason::JobHeldUser,
            Self::Administrator => Reason::JobHeldAdmin,
            Self::Requeued => Reason::RequeuedHeld,
            Self::LaunchFailed => Reason::LaunchFailedHeld,
            Self::ReservationDeleted => Reason::ReservationDeleted,
            Self::TooManyFailures => Reason::JobHoldMaxRequeue,
        }
    }
}

/// A signal for nodes that were not connected when it was sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MissedSignal {
    pub order: SignalOrder,
    pub nodes: IndexSet,
}

/// The present attempt, from its start on. Nodes are named by their position in the allocation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    pub partition: String,
    pub start: Timestamp,
    pub limit: TimeLimit,
    pub priority: u32,
    /// The memory request that applied.
    pub memory: Option<Memory>,
    pub exclusive_user: bool,
    pub allocation: Arc<Allocation>,
    /// All of them, unless it has shrunk, or has `--no-kill` and has lost some.
    pub nodes: IndexSet,
    pub allocated: Tres,
    /// `PrologSlurmctld` has yet to succeed, and the nodes have not been told.
    pub in_controller_prolog: bool,
    /// Some of its nodes have yet to be powered up, and none has been told.
    pub awaits_nodes: bool,
    /// Nodes whose prolog has yet to succeed.
    pub in_prolog: IndexSet,
    pub suspended_at: Option<Timestamp>,
    /// The suspensions that are over.
    pub suspended_ms: u64,
    pub was_warned: bool,
    pub time_mails_sent: Vec<MailEvent>,
    pub missed_signals: Vec<MissedSignal>,
    /// Nodes that run their prolog only when a step first needs them.
    pub prolog_due: Option<IndexSet>,
    /// A step alone does not have this record stored again: see [`super::Records::count_steps`].
    pub next_step: u32,
    pub had_interactive_step: bool,
    /// The worst exit of srun's steps, once one has failed.
    pub derived_exit: Option<ExitStatus>,
    /// What it held before each time that it shrank.
    pub earlier_sizes: Vec<EarlierSize>,
    /// When the end of its reservation ends it.
    pub cutoff: Option<Timestamp>,
    pub eviction: Option<Eviction>,
    /// It is suspended while other jobs use its cores, and not by an administrator.
    pub awaits_turn: bool,
    pub gpu_worth: Vec<GpuWorth>,
    /// When it was told that its GPUs are idle, if they have been ever since.
    pub idle_warned_at: Option<Timestamp>,
    pub restart_notice: Option<String>,
}

impl Run {
    /// Its nodes know nothing of it yet.
    pub fn is_held_back(&self) -> bool {
        self.in_controller_prolog || self.awaits_nodes
    }

    /// The allocation as users see it: without the nodes that it has given back.
    pub fn granted(&self) -> Arc<Allocation> {
        if self.earlier_sizes.is_empty() {
            return self.allocation.clone();
        }
        let shares = self.nodes.iter().filter_map(|position| self.allocation.shares.get(position as usize));
        Allocation { shares: shares.cloned().collect() }.into()
    }

    /// When it will have run for `length`, if it is not suspended again.
    pub fn time_after(&self, length: Duration) -> Timestamp {
        self.start + Duration::from_millis(self.suspended_ms) + length
    }

    pub fn limit_end(&self) -> Timestamp {
        let end = self.limit.duration().map_or(Timestamp::NEVER, |length| self.time_after(length));
        self.cutoff.map_or(end, |cutoff| cutoff.min(end))
    }

    /// Its limit, or the end of its grace time.
    pub fn expected_end(&self) -> Timestamp {
        self.eviction.map_or(self.limit_end(), |eviction| eviction.until.min(self.limit_end()))
    }

    /// How long it has run by `time`, without suspensions.
    pub fn seconds_by(&self, time: Timestamp) -> u64 {
        self.suspended_at
            .unwrap_or(time)
            .whole_seconds_since(self.start)
            .saturating_sub(self.suspended_ms / 1000)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ending {
    pub state: JobState,
    pub reason: Reason,
    pub exit: ExitStatus,
    pub at: Timestamp,
    pub cancelled_by: Option<Uid>,
    pub failed_node: Option<String>,
}

impl Ending {
    pub fn new(state: JobState, reason: Reason, at: Timestamp) -> Self {
        Self { state, reason, exit: ExitStatus::SUCCESS, at, cancelled_by: None, failed_node: None }
    }
}

/// An attempt that is over, but still holds resources. The job may already be queued again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cleanup {
    pub attempt: AttemptId,
    pub cause: TerminationCause,
    pub allocation: Arc<Allocation>,
    /// Positions in the allocation of the nodes that have yet to release it.
    pub nodes: IndexSet,
    pub in_controller_epilog: bool,
    /// When to stop waiting for those of the nodes that are down.
    pub give_up_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobRecord {
    pub id: JobId,
    pub created: Timestamp,
    pub owner: Arc<Owner>,
    pub spec: Arc<JobSpec>,
    pub script: BlobId,
    pub context: BlobId,
    pub array: Option<Box<ArrayPart>>,
    pub het: Option<HetPart>,
    /// How many times it has been requeued.
    pub restarts: u32,
    pub launch_failures: u32,
    /// When the present attempt entered the queue.
    pub submitted: Timestamp,
    pub begin: Option<Timestamp>,
    pub eligible: Option<Timestamp>,
    pub hold: Option<Hold>,
    pub dependency: Dependency,
    /// The last thing it waited for, other than its turn.
    pub waited_for: Reason,
    /// Why it could not be launched, or which node failed.
    pub note: Option<String>,
    /// How the attempt before this one ended.
    pub last_exit: ExitStatus,
    pub run: Option<Box<Run>>,
    pub ending: Option<Box<Ending>>,
    pub cleanup: Option<Box<Cleanup>>,
    /// Its batch and extern steps, until they end.
    pub steps: Vec<StepRecord>,
    /// These two are its [`sluice_sched::Expectation`], with learned run times.
    pub expected_run: Option<TimeLimit>,
    pub deferral_seconds: u32,
    pub earmark: Option<Arc<Earmark>>,
    /// The state that the attempt before this one ended in.
    pub last_state: Option<JobState>,
    /// Those of its partitions that its owner's groups may not use.
    pub closed_partitions: Vec<String>,
    /// Where a limit kept it from gaining age: until when, or `NEVER` while it still does.
    pub accrues_from: Option<Timestamp>,
    /// `note` tells of a GPU's fault, which the next attempt is told of.
    pub lost_a_gpu: bool,
    /// How many attempts in a row lost one soon after their start.
    pub early_gpu_losses: u32,
}

impl JobRecord {
    pub fn attempt(&self) -> AttemptId {
        AttemptId { job: self.id, number: self.restarts }
    }

    pub fn is_pending(&self) -> bool {
        self.run.is_none() && self.ending.is_none()
    }

    /// The attempt that is running or suspended.
    pub fn running(&self) -> Option<&Run> {
        self.run.as_deref().filter(|_| self.ending.is_none())
    }

    /// [`Self::running`], with the refusal to send.
    pub fn require_running(&self) -> Result<&Run, Rejection> {
        let refusal = if self.is_pending() { RejectionKind::JobPending } else { RejectionKind::AlreadyDone };
        self.running().ok_or_else(|| refusal.into())
    }

    /// The first component of its heterogeneous job, or else itself.
    pub fn leader(&self) -> JobId {
        self.het.map_or(self.id, |het| het.leader)
    }

    /// Whether it is a batch job, and not an allocation of srun's or salloc's.
    pub fn is_batch(&self) -> bool {
        self.spec.holder.is_none()
    }

    pub fn leads(&self) -> bool {
        self.id == self.leader()
    }

    /// Of a heterogeneous batch job, only the leader does.
    pub fn has_script(&self) -> bool {
        self.is_batch() && self.leads()
    }

    /// With `--no-kill`, or as an elastic job, it runs on without the node at this position.
    pub fn outlives_its_node(&self, position: u32) -> bool {
        let has_others = self.running().is_some_and(|run| run.nodes.len() > 1 && !run.awaits_nodes);
        (self.spec.no_kill || self.nodes_above_minimum() > 0)
            && has_others
            && (position > 0 || !self.has_script())
    }

    /// Zero unless it is elastic.
    pub fn nodes_above_minimum(&self) -> u32 {
        let (asked, held) = (&self.spec.resources, self.running().map_or(0, |run| run.nodes.len()));
        if asked.is_elastic { held.saturating_sub(asked.min_nodes.unwrap_or(1)) } else { 0 }
    }

    pub fn may_be_requeued(&self) -> bool {
        self.is_batch() && self.spec.requeue != Some(false)
    }

    pub fn derived_exit(&self) -> ExitStatus {
        self.run.as_ref().and_then(|run| run.derived_exit).unwrap_or_default()
    }

    /// Whether it holds resources.
    pub fn is_active(&self) -> bool {
        self.running().is_some() || self.cleanup.is_some()
    }

    /// How it ended, once nothing of it is left on any node.
    pub fn finished(&self) -> Option<&Ending> {
        self.ending.as_deref().filter(|_| self.cleanup.is_none())
    }

    /// The state of the present attempt, whatever is being cleaned up.
    pub fn attempt_state(&self) -> JobState {
        match (&self.ending, &self.run) {
            (Some(ending), _) => ending.state,
            (None, Some(run)) if run.suspended_at.is_some() => JobState::Suspended,
            (None, Some(_)) => JobState::Running,
            (None, None) => JobState::Pending,
        }
    }

    pub fn state(&self) -> JobState {
        match self.attempt_state() {
            _ if self.cleanup.is_some() => JobState::Completing,
            JobState::Running if self.run.as_ref().is_some_and(|run| run.awaits_nodes) => {
                JobState::Configuring
            }
            JobState::Pending if self.hold == Some(Hold::SpecialExit) => JobState::SpecialExit,
            JobState::Pending if self.hold == Some(Hold::ReservationDeleted) => JobState::ReservationDeleted,
            state => state,
        }
    }

    /// The one that it ran in, or else all that it may run in.
    pub fn partitions(&self) -> &[String] {
        self.run.as_ref().map_or(&self.spec.partitions, |run| std::slice::from_ref(&run.partition))
    }

    /// How many jobs the record stands for.
    pub fn task_count(&self) -> u32 {
        self.array.as_ref().map_or(1, |part| part.indexes().len())
    }

    /// The attempt that holds resources, its allocation, and the positions of the nodes that it is on.
    pub fn occupation(&self) -> Option<(AttemptId, &Arc<Allocation>, &IndexSet)> {
        let cleaning =
            self.cleanup.as_ref().map(|cleanup| (cleanup.attempt, &cleanup.allocation, &cleanup.nodes));
        self.running().map(|run| (self.attempt(), &run.allocation, &run.nodes)).or(cleaning)
    }

    /// What it holds now, with each share's position.
    pub fn shares(&self) -> impl Iterator<Item = (u32, &NodeShare)> {
        self.occupation().into_iter().flat_map(|(_, allocation, nodes)| {
            nodes.iter().filter_map(|position| Some((position, allocation.shares.get(position as usize)?)))
        })
    }

    /// The position of a node that this attempt holds.
    pub fn position_on(&self, attempt: AttemptId, node: &str) -> Option<u32> {
        self.occupation().filter(|occupation| occupation.0 == attempt)?;
        self.shares().find(|(_, share)| share.node == node).map(|(position, _)| position)
    }
}
