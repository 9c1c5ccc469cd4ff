//! What the controller counts of its own work, for sdiag and Prometheus. None of it is stored.

mod calls;
mod meters;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sluice_model::diagnostics::{Cycles, Diagnostics, JobCounts};
use sluice_model::job::JobState;
use sluice_model::time::Timestamp;
use sluice_sched::Wait;

use self::calls::Calls;
pub use self::calls::Counted;
use self::meters::Meters;
use crate::engine::now;
use crate::handle::Handle;
use crate::machine::{Batch, STARTS_PER_BATCH};
use crate::state::{Job, Snapshot, State};

const DAY_SECONDS: i64 = 24 * 60 * 60;

/// The engine and the services each have a lock of their own, so neither waits for the other.
pub struct Counters {
    work: Mutex<Work>,
    calls: Mutex<Calls>,
    pub meters: Meters,
}

#[derive(Clone, Copy, Default)]
struct Work {
    since: Timestamp,
    jobs: JobCounts,
    scheduling: Cycles,
    planning: Cycles,
    /// These two outlast a reset.
    backfilled_since_boot: u64,
    waiting_records: u64,
}

/// Counts stay usable whatever happened to a thread that held them.
fn lock<T>(counts: &Mutex<T>) -> MutexGuard<'_, T> {
    counts.lock().unwrap_or_else(PoisonError::into_inner)
}

fn microseconds(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

impl Counters {
    pub fn new(state: &State) -> Self {
        let waiting_records = state.jobs.values().filter(|job| job.is_pending()).count() as u64;
        Self {
            work: Work { since: now(), waiting_records, ..Work::default() }.into(),
            calls: Mutex::default(),
            meters: Meters::default(),
        }
    }

    /// A batch that has been stored, whose scheduling `took` this long.
    pub fn batch(&self, batch: &Batch, before: &State, took: Duration) {
        if batch.changes.is_empty() {
            return;
        }
        let (after, now) = (&batch.snapshot, now());
        self.meters.scheduling.observe(took.as_secs_f64());
        let mut work = self.work(now);
        let started_before = work.jobs.started;
        for id in &batch.changes.jobs {
            let (old, new) = (before.jobs.get(id), after.state.jobs.get(id));
            work.job(old.map(|job| &**job), new.map(|job| &**job), after, &self.meters);
        }
        let new_arrays = batch.changes.arrays.iter().filter(|id| !before.arrays.contains_key(*id));
        for array in new_arrays.filter_map(|id| after.state.arrays.get(id)) {
            work.jobs.submitted += u64::from(array.record.shape.count);
        }
        let (started, waiting) = (work.jobs.started - started_before, work.waiting_records);
        add_cycle(&mut work.scheduling, now, took, [started, waiting], STARTS_PER_BATCH);
    }

    /// A plan with new expected starts, whose last slice `took` this long.
    pub fn plan(&self, snapshot: &Snapshot, took: Duration) {
        let now = now();
        let mut work = self.work(now);
        let sizes = [snapshot.outlook.planned_jobs() as u64, work.waiting_records];
        add_cycle(
            &mut work.planning,
            now,
            took,
            sizes,
            snapshot.state.config.scheduling.backfill_depth as usize,
        );
    }

    pub fn reset(&self) {
        lock(&self.work).restart(now());
        lock(&self.calls).clear();
    }

    /// As in Slurm, the counts of work begin again at midnight UTC.
    fn work(&self, now: Timestamp) -> MutexGuard<'_, Work> {
        let mut work = lock(&self.work);
        let midnight = Timestamp::from_seconds(now.seconds() - now.seconds().rem_euclid(DAY_SECONDS));
        if work.since < midnight {
            work.restart(midnight);
        }
        work
    }
}

fn add_cycle(cycles: &mut Cycles, now: Timestamp, took: Duration, [depth, waiting]: [u64; 2], limit: usize) {
    cycles.count += 1;
    cycles.last_at = Some(now);
    cycles.microseconds.add(microseconds(took));
    cycles.depth.add(depth);
    cycles.queue_length.add(waiting);
    cycles.cut_short += u64::from(depth >= limit as u64);
}

impl Work {
    fn restart(&mut self, since: Timestamp) {
        let Self { backfilled_since_boot, waiting_records, .. } = *self;
        *self = Self { since, backfilled_since_boot, waiting_records, ..Self::default() };
    }

    fn job(&mut self, old: Option<&Job>, new: Option<&Job>, after: &Snapshot, meters: &Meters) {
        let waits = |job: Option<&Job>| u64::from(job.is_some_and(|job| job.is_pending()));
        self.waiting_records = (self.waiting_records + waits(new)).saturating_sub(waits(old));
        let Some(job) = new else { return };
        self.jobs.submitted += u64::from(old.is_none() && job.array.is_none());
        let old = old.filter(|old| old.restarts == job.restarts);
        if let Some(run) = job.run.as_ref().filter(|_| old.is_none_or(|old| old.run.is_none())) {
            self.jobs.started += 1;
            meters.waits.observe(run.start.since(job.eligible.unwrap_or(run.start)).as_secs_f64());
            let standing = after.state.standing(job);
            let wait = after.outlook.wait(&standing, &job.spec.resources, &job.size, &run.partition);
            if matches!(wait, Some(Wait::Priority { .. })) {
                self.jobs.backfilled += 1;
                self.jobs.backfilled_components += u64::from(job.het.is_some());
                self.backfilled_since_boot += 1;
            }
        }
        if let Some(ending) = job.ending.as_ref().filter(|_| old.is_none_or(|old| old.ending.is_none())) {
            meters.endings.with_label_values(&[ending.state.name()]).inc_by(job.task_count().into());
            let count = match ending.state {
                JobState::Cancelled | JobState::Deadline => &mut self.jobs.cancelled,
                JobState::NodeFail | JobState::BootFail => &mut self.jobs.failed,
                JobState::Requeued | JobState::Preempted => return,
                _ => &mut self.jobs.completed,
            };
            *count += u64::from(job.task_count());
        }
    }
}

impl Handle {
    pub fn diagnostics(&self) -> Diagnostics {
        let (snapshot, now) = (self.snapshot(), now());
        let tasks_in = |state| -> u64 {
            let jobs = snapshot.state.jobs.values().filter(|job| job.attempt_state() == state);
            jobs.map(|job| u64::from(job.task_count())).sum()
        };
        let (pending_jobs, running_jobs) = (tasks_in(JobState::Pending), tasks_in(JobState::Running));
        let (written, delivered) = (*self.ledger_written.borrow(), *self.ledger_delivered.borrow());
        let clock_microseconds = time_the_clock();
        let work = *self.counters.work(now);
        let calls = lock(&self.counters.calls);
        Diagnostics {
            now,
            since: work.since,
            calls_in_progress: calls.in_progress,
            queued_messages: (self.messages.max_capacity() - self.messages.capacity()) as u64,
            undelivered_commits: written.saturating_sub(delivered),
            pending_jobs,
            running_jobs,
            jobs: work.jobs,
            backfilled_since_boot: work.backfilled_since_boot,
            scheduling: work.scheduling,
            planning: work.planning,
            clock_microseconds,
            by_kind: calls.by_kind(),
            by_user: calls.by_user(),
        }
    }
}

fn time_the_clock() -> u64 {
    let began = Instant::now();
    for _ in 0..1000 {
        std::hint::black_box(now());
    }
    microseconds(began.elapsed())
}
