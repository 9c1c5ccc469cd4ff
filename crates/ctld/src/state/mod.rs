//! The cluster as the controller knows it, and the views that readers take of it.
//!
//! [`State`] is made of persistent collections, so a copy costs nothing and shares all that does not change.

mod affected;
mod allocations;
mod bars;
mod census;
mod charge;
mod gpus;
mod job_view;
mod ledger;
mod limits;
mod listing;
mod node;
mod node_view;
mod preemption;
mod reservations;
mod search;
mod select;
mod shares;
mod sight;
mod standing;
mod step_view;

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use sluice_config::Config;
use sluice_model::accounts::{Accounts, Charge, QosFlag};
use sluice_model::agent::StepOfAttempt;
use sluice_model::command::JobEnding;
use sluice_model::ids::{JobId, Uid};
use sluice_model::job::JobState;
use sluice_model::partition::Partition;
use sluice_model::reason::Reason;
use sluice_model::reservation::Reservation;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_sched::{Expectation, NodeIndex, Outlook, Size, Standing};

pub use self::allocations::{Voucher, check_key};
pub use self::bars::Bar;
pub use self::census::{Census, Tally};
pub use self::gpus::period_text;
pub use self::listing::Listing;
pub use self::node::Node;
pub use self::select::{Selected, distinct, matcher};
pub use self::sight::Sight;
pub use self::standing::reason_for;
use crate::record::{ArrayRecord, Header, JobRecord, LiveStep};

/// A job's record, with what is derived from it.
#[derive(Debug, Clone)]
pub struct Job {
    pub record: JobRecord,
    /// In the first of its partitions.
    pub size: Arc<Size>,
    /// As [`State::charge`] gives it, which is too dear to ask for each line of a listing.
    pub charge: Charge,
    /// What keeps a pending job out of the scheduler's queue.
    pub gate: Option<Reason>,
    /// When something about it next falls due.
    pub due: Option<Timestamp>,
}

impl Deref for Job {
    type Target = JobRecord;

    fn deref(&self) -> &JobRecord {
        &self.record
    }
}

#[derive(Debug, Clone)]
pub struct Step {
    pub live: LiveStep,
    /// When its time limit is reached.
    pub due: Option<Timestamp>,
}

impl Deref for Step {
    type Target = LiveStep;

    fn deref(&self) -> &LiveStep {
        &self.live
    }
}

#[derive(Debug, Clone, Default)]
pub struct Array {
    pub record: Arc<ArrayRecord>,
    /// Its job records, and those of them that are pending.
    pub jobs: imbl::OrdSet<JobId>,
    pub pending: imbl::OrdSet<JobId>,
    /// How many of its tasks hold resources.
    pub active: u32,
}

#[derive(Debug, Clone)]
pub struct State {
    pub config: Arc<Config>,
    pub configured_at: Timestamp,
    pub header: Header,
    /// As configured, with the edits in the header applied.
    pub partitions: Arc<[Partition]>,
    /// The last that dbd sent.
    pub accounts: Arc<Accounts>,
    /// The limits among them that are enforced.
    pub rules: Arc<sluice_sched::limits::Rules>,
    /// The last that dbd sent, since this controller started.
    pub waste: Arc<sluice_model::waste::WasteReview>,
    pub reservations: imbl::OrdMap<String, Arc<Reservation>>,
    pub jobs: imbl::OrdMap<JobId, Arc<Job>>,
    pub jobs_by_owner: imbl::OrdSet<(Uid, JobId)>,
    pub steps: imbl::OrdMap<StepOfAttempt, Arc<Step>>,
    pub arrays: imbl::OrdMap<JobId, Arc<Array>>,
    /// In the configuration's order, without the FUTURE ones.
    pub nodes: imbl::Vector<Arc<Node>>,
    pub node_indexes: Arc<HashMap<String, NodeIndex>>,
}

/// The state as of one commit.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub state: State,
    pub outlook: Outlook,
}

impl State {
    pub fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.name == name)
    }

    pub fn node_named(&self, name: &str) -> Option<&Node> {
        self.node_indexes.get(name).map(|index| &*self.nodes[*index])
    }

    /// The limit that a job has, or would get in its first partition.
    pub fn time_limit(&self, job: &JobRecord) -> TimeLimit {
        let default =
            || job.partitions().first().and_then(|name| self.partition(name)).map(Partition::default_limit);
        job.run
            .as_ref()
            .map(|run| run.limit)
            .or_else(|| self.own_time_limit(job))
            .or_else(default)
            .unwrap_or(TimeLimit::UNLIMITED)
    }

    /// What keeps a job out of one of its partitions, whatever its size.
    pub fn partition_gate(&self, job: &JobRecord, name: &str) -> Option<Reason> {
        use sluice_model::partition::PartitionState::{Down, Drain, Inactive, Up};
        let Some(partition) = self.partition(name) else { return Some(Reason::PartitionConfig) };
        match partition.state {
            Down => Some(Reason::PartitionDown),
            Inactive => Some(Reason::PartitionInactive),
            Up | Drain if let Some(bar) = self.bar(job, partition) => Some(bar.reason()),
            Up | Drain if self.qos_has(&job.spec, QosFlag::PartitionTimeLimit) => None,
            Up | Drain => {
                let least = job.spec.time_min.or(job.spec.time_limit);
                least.is_some_and(|least| least > partition.max_time).then_some(Reason::PartitionTimeLimit)
            }
        }
    }

    /// The partitions whose queue a job that is free to start stands in.
    pub fn open_partitions<'a>(&'a self, job: &'a JobRecord) -> impl Iterator<Item = &'a str> {
        job.spec.partitions.iter().map(String::as_str).filter(|name| self.partition_gate(job, name).is_none())
    }

    pub fn standing(&self, job: &Job) -> Standing {
        self.standing_under(job, job.charge)
    }

    /// For a job that is being submitted.
    pub fn standing_of_new(&self, job: &JobRecord) -> Standing {
        self.standing_under(job, self.charge(job))
    }

    fn standing_under(&self, job: &JobRecord, charge: Charge) -> Standing {
        let position = job.array.as_ref().map_or((job.id, 0), |part| (part.array, part.first_index()));
        let deferral = Duration::from_secs(job.deferral_seconds.into());
        let expectation = job.expected_run.map(|run| Expectation { run, deferral });
        let deferred = |time: Timestamp| time + deferral;
        Standing {
            job: job.id,
            user: job.owner.uid,
            charge,
            submitted: deferred(job.submitted),
            position,
            accruing_since: if self.config.priority.accrue_always {
                Some(deferred(job.submitted))
            } else {
                job.eligible.max(job.accrues_from).filter(|since| *since != Timestamp::NEVER).map(deferred)
            },
            tasks: job
                .task_count()
                .min(job.array.as_ref().and_then(|part| part.throttle).unwrap_or(u32::MAX)),
            nice: job.spec.nice.saturating_sub(job.spec.site_factor),
            fixed_priority: job.spec.priority,
            limit: self.own_time_limit(job),
            least_limit: job.spec.time_min,
            expectation,
        }
    }

    /// How a job or whole array ended: `None` if it is unknown, `Some(None)` if it has not.
    pub fn ending_of(&self, id: JobId) -> Option<Option<JobEnding>> {
        if let Some(Array { record, .. }) = self.arrays.get(&id).map(Deref::deref) {
            let ending = JobEnding { succeeded: record.failed.is_empty(), exit: record.worst_exit };
            return Some(record.is_finished().then_some(ending));
        }
        let ending = self.jobs.get(&id)?.finished();
        Some(
            ending.map(|ending| JobEnding {
                succeeded: ending.state == JobState::Completed,
                exit: ending.exit,
            }),
        )
    }
}
