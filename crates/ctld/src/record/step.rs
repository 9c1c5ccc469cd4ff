//! The record of a step of srun's that has not ended, in one job.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sluice_model::accounting::StepRecord;
use sluice_model::agent::{Order, StepOfAttempt, StepTermination, TerminationCause};
use sluice_model::ids::{AttemptId, RequestId, Uid};
use sluice_model::index_set::IndexSet;
use sluice_model::job::JobState;
use sluice_model::resources::Resources;
use sluice_model::signal::ExitStatus;
use sluice_model::step::StepLayout;
use sluice_model::time::Timestamp;

use super::{MissedSignal, Run};

/// Why the controller is ending a step whose job goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StepStop {
    pub cause: TerminationCause,
    pub by: Option<Uid>,
    pub at: Timestamp,
    /// Without `KillWait`.
    pub at_once: bool,
}

impl StepStop {
    pub fn order(self, StepOfAttempt { attempt, step }: StepOfAttempt) -> Order {
        Order::TerminateStep(StepTermination { attempt, step, cause: self.cause, at_once: self.at_once })
    }
}

/// Nodes are named by their position in the layout.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LiveStep {
    /// With the worst exit, and the usage, of the nodes that have reported. Its state is `Running` unless
    /// a node's outcome was more than an exit status.
    pub record: StepRecord,
    pub layout: Arc<StepLayout>,
    /// What it asked for.
    pub resources: Arc<Resources>,
    pub request: RequestId,
    /// srun's public key.
    pub key: Bytes,
    /// Each job that the step has a part in. The parts end together.
    pub parts: Vec<AttemptId>,
    pub no_kill: bool,
    /// Those that have yet to report its end.
    pub nodes: IndexSet,
    /// Those that failed beneath it.
    pub lost: IndexSet,
    /// The latest end on any node so far.
    pub last_end: Timestamp,
    pub stop: Option<StepStop>,
    pub missed_signals: Vec<MissedSignal>,
}

impl LiveStep {
    pub fn id(&self) -> StepOfAttempt {
        StepOfAttempt { attempt: self.layout.attempt, step: self.layout.step }
    }

    pub fn part_ids(&self) -> impl Iterator<Item = StepOfAttempt> + '_ {
        self.parts.iter().map(|&attempt| StepOfAttempt { attempt, step: self.layout.step })
    }

    /// The first part, which stands for the whole.
    pub fn lead(&self) -> StepOfAttempt {
        self.part_ids().next().unwrap_or(self.id())
    }

    /// Those of `positions` that the layout has, with their names.
    pub fn named<'a>(&'a self, positions: &'a IndexSet) -> impl Iterator<Item = (u32, &'a str)> {
        positions.iter().filter_map(|at| Some((at, self.layout.shares.get(at as usize)?.share.node.as_str())))
    }

    /// The position of a node that has yet to report.
    pub fn position_on(&self, node: &str) -> Option<u32> {
        self.named(&self.nodes).find(|(_, name)| *name == node).map(|(position, _)| position)
    }

    /// Its record as one that runs, whatever some of its nodes have reported.
    pub fn opening_record(&self) -> StepRecord {
        StepRecord { state: JobState::Running, exit: ExitStatus::SUCCESS, usage: None, ..self.record.clone() }
    }

    /// Its start, put off by the suspensions since that are over.
    fn unsuspended_start(&self, run: &Run) -> Timestamp {
        self.record.start
            + Duration::from_millis(run.suspended_ms.saturating_sub(self.record.suspended_before_ms))
    }

    /// When its own time limit is reached, if it is not suspended again.
    pub fn limit_end(&self, run: &Run) -> Option<Timestamp> {
        Some(self.unsuspended_start(run) + self.record.time_limit?.duration()?)
    }

    /// How long it has run by `time`, without suspensions.
    pub fn seconds_by(&self, run: &Run, time: Timestamp) -> u64 {
        run.suspended_at.unwrap_or(time).whole_seconds_since(self.unsuspended_start(run))
    }
}
