//! The controller's state machine. It has one owner, does no I/O and reads no clock.
//!
//! The owner calls [`Machine::advance`] with the time, then a method for each request or report, then
//! [`Machine::finish_batch`]. The batch's changes must be durable before its effects are carried out,
//! its snapshot is shown, or any of its requests is answered.

mod admission;
mod agents;
mod arrays;
mod audit;
mod capacity;
mod commands;
mod components;
mod dependencies;
mod elastic;
mod ending;
mod entitlement;
mod gang;
mod gpus;
mod health_checks;
mod holders;
mod indexes;
mod inheritance;
mod launch;
mod limits;
mod listeners;
mod mail;
mod nodes;
mod output;
mod partitions;
mod power;
mod preemption;
mod receipts;
mod rehearsal;
mod repartition;
mod reservations;
mod restore;
mod run_times;
mod script_environment;
mod setup;
mod shrink;
mod signals;
mod steps;
mod submit;
mod switches;
mod texts;
mod timers;
mod update;
mod usage;
mod waste;
mod why;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use sluice_model::access::{Action, Caller};
use sluice_model::agent::Order;
use sluice_model::ids::JobId;
use sluice_model::rejection::Rejection;
use sluice_model::time::Timestamp;
use sluice_sched::{RunTimes, Scheduler};

use self::capacity::Capacity;
pub use self::entitlement::ClosedPartitions;
use self::listeners::Listeners;
pub use self::listeners::{ListenerId, News, Parting};
pub use self::output::{Batch, Changes, Effect, Hook, HookKind, Mail, PowerOrder, PowerProgram, ResumedJob};
use self::receipts::Receipts;
pub use self::reservations::KnownNames;
use self::reservations::ReservationIndexes;
use self::steps::{StepIndexes, WaitingSteps};
pub use self::submit::Applicant;
use self::timers::Timer;
pub use self::why::{Inquiry, Question};
use crate::record::{BlobId, JobRecord};
use crate::state::{Job, Snapshot, State};

/// The most jobs started in one batch, so that the first need not wait for thousands more.
pub const STARTS_PER_BATCH: usize = 256;

pub struct Machine {
    now: Timestamp,
    state: State,
    scheduler: Scheduler,
    run_times: RunTimes,
    receipts: Receipts,
    texts: texts::Texts,
    capacity: Capacity,
    reserved: ReservationIndexes,
    timers: BTreeSet<(Timestamp, Timer)>,
    /// Pairs of a job or array, and a pending job that depends on it.
    dependents: BTreeSet<(JobId, JobId)>,
    /// Unfinished jobs by owner and name, for `singleton`.
    namesakes: BTreeSet<(u64, JobId, JobId)>,
    /// How many job records use each script and process context.
    blob_users: HashMap<BlobId, u32>,
    /// Jobs and array tasks that have not finished, which `MaxJobCount` limits.
    unfinished: u64,
    /// Jobs with GPUs that have started but whose script has not.
    gpu_launches: u32,
    /// Jobs to look at again, because something that they wait for has happened.
    unsettled: VecDeque<JobId>,
    /// Jobs that have changed beneath their steps.
    stirred: BTreeSet<JobId>,
    /// Allocations that have changed, or whose holder has just called.
    news_due: BTreeSet<JobId>,
    /// For the audit log.
    overridden: Vec<(JobId, Arc<sluice_model::job::Owner>)>,
    listeners: Listeners,
    gang: gang::Gang,
    elastic: elastic::Elastic,
    switchboard: power::Switchboard,
    layout_grounds: repartition::Grounds,
    waiting_steps: WaitingSteps,
    step_indexes: StepIndexes,
    /// The last batch stopped starting jobs before it had to.
    has_more_to_start: bool,
    changes: Changes,
    effects: Vec<Effect>,
}

impl Machine {
    /// Moves the clock, and does what has fallen due.
    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
        self.reset_usage_if_due();
        self.fire_timers();
        self.enforce_limits();
        self.give_up_absent_listeners();
    }

    /// Starts what can start, and hands over all that has happened since the last batch.
    pub fn finish_batch(&mut self) -> Batch {
        self.claim_freed_gpus();
        self.has_more_to_start = (0..STARTS_PER_BATCH).all(|_| {
            self.settle();
            self.scheduler.next_start(self.now).map(|start| self.start(start)).is_some() || self.make_room()
        });
        self.has_more_to_start |= self.resize_elastic_jobs();
        self.has_more_to_start |= self.repartition();
        self.has_more_to_start |= self.switch_power();
        self.take_turns();
        self.settle();
        self.start_waiting_steps();
        let snapshot = self.snapshot();
        self.tell_holders(&snapshot);
        self.note_usage_changes();
        let mut changes = std::mem::take(&mut self.changes);
        changes.close_ledger(&snapshot);
        self.capacity.note(&self.state, &mut changes, self.now);
        Batch { snapshot, changes, effects: std::mem::take(&mut self.effects) }
    }

    /// Spends idle time on expected starts. Returns a new snapshot if they changed; nothing needs storing.
    pub fn plan_ahead(&mut self) -> Option<Snapshot> {
        self.scheduler.plan_ahead(self.now).then(|| self.snapshot())
    }

    /// When the machine next has work without any input.
    pub fn next_wakeup(&self) -> Option<Timestamp> {
        let timer = self.timers.first().map(|timer| timer.0);
        let has_work = self.has_more_to_start || self.waiting_steps.has_untried() || self.has_output();
        [
            timer,
            self.next_usage_reset(),
            self.listeners.next_deadline(),
            self.next_slice(),
            self.next_elastic_review(),
            self.scheduler.next_wakeup(self.now),
            has_work.then_some(self.now),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Whether something has happened that the next batch will hand over.
    pub fn has_output(&self) -> bool {
        !self.changes.is_empty() || !self.effects.is_empty()
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot { state: self.state.clone(), outlook: self.scheduler.outlook() }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    fn may(&self, caller: &Caller, action: Action<'_>) -> bool {
        caller.may(action, self.state.config.slurm_user)
    }

    fn check(&self, caller: &Caller, action: Action<'_>) -> Result<(), Rejection> {
        caller.check(action, self.state.config.slurm_user)
    }

    fn job(&self, id: JobId) -> Option<Arc<Job>> {
        self.state.jobs.get(&id).cloned()
    }

    fn edit_job(&mut self, id: JobId, edit: impl FnOnce(&mut JobRecord)) {
        if let Some(mut record) = self.state.jobs.get(&id).map(|job| job.record.clone()) {
            edit(&mut record);
            self.put_job(record);
        }
    }

    fn is_connected(&self, node: &str) -> bool {
        self.state.node_named(node).is_some_and(|node| node.is_connected)
    }

    /// A node that is not connected misses the order, and is brought up to date when it registers.
    fn order(&mut self, node: &str, order: Order) {
        if self.is_connected(node) {
            self.effects.push(Effect::Order { node: node.into(), order });
        }
    }

    fn order_all(&mut self, job: &JobRecord, order: &Order) {
        job.shares().for_each(|(_, share)| self.order(&share.node, order.clone()));
    }

    fn settle(&mut self) {
        self.forget_lapsed_earmarks();
        loop {
            if let Some(id) = self.unsettled.pop_front() {
                self.review(id);
            } else if let Some(id) = self.scheduler.next_to_accrue() {
                self.edit_job(id, |_| {});
            } else if let Some(id) = self.stirred.pop_first() {
                self.review_steps(id);
            } else if !self.settle_a_reservation() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests;
