//! Every change to a job passes through here, which keeps all that is derived from jobs true.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use sluice_model::ids::JobId;
use sluice_model::index_set::IndexSet;
use sluice_model::reason::Reason;
use sluice_model::tres::GPU;
use sluice_sched::Holding;

use super::holders::needs_holder;
use super::listeners::Subject;
use super::timers::Timer;
use super::{Effect, Machine};
use crate::record::{BlobId, JobRecord};
use crate::state::Job;

/// A hash of the owner and name, then the order in which `singleton` lets such jobs run.
pub(super) fn namesake_key(job: &JobRecord) -> (u64, JobId, JobId) {
    let mut hasher = DefaultHasher::new();
    (job.owner.uid, &job.spec.name).hash(&mut hasher);
    (hasher.finish(), job.array.as_ref().map_or(job.id, |part| part.array), job.id)
}

fn is_launching_gpus(job: &Job) -> bool {
    job.running()
        .is_some_and(|run| run.allocated.get(GPU) > 0 && run.in_prolog.contains(0) && !run.awaits_nodes)
}

impl Machine {
    /// Stores a new or changed job, and tells those that wait for it.
    pub(super) fn put_job(&mut self, record: JobRecord) {
        let (old, new) = self.index_job(record);
        if old.as_ref().is_some_and(|old| old.record == new.record) {
            return;
        }
        self.changes.jobs.insert(new.id);
        self.stirred.extend(old.as_ref().filter(|old| old.is_active()).map(|old| old.id));
        self.news_due.extend((!new.is_batch()).then(|| new.leader()));
        if old.is_none() && needs_holder(&new) {
            self.await_listener(Subject::Job(new.id));
        }
        if new.ending.is_none() || old.as_ref().is_none_or(|old| old.attempt_state() != new.attempt_state()) {
            self.changes.accounted_jobs.insert(new.id);
        }
        let progress = |job: &Job| (job.is_pending(), job.finished().is_some());
        if old.as_deref().map_or((true, false), progress) != progress(&new) {
            self.note_array_progress(&new);
            self.wake_dependents(&new);
            if new.finished().is_some() {
                self.effects.push(Effect::Finished(new.id));
                self.learn_from(&new);
            }
        }
        if let Some(old) = old.filter(|old| {
            new.finished().is_some()
                || (old.is_active() && !new.is_active())
                || old.spec.name != new.spec.name
        }) {
            self.wake_namesake(&old);
        }
    }

    /// Makes a record part of the state without noting a change. Returns the job as it was and as it is.
    pub(super) fn index_job(&mut self, record: JobRecord) -> (Option<Arc<Job>>, Arc<Job>) {
        let new = Arc::new(self.derive(record));
        let old = self.state.jobs.insert(new.id, new.clone());
        if let Some(old) = &old {
            self.unindex(old);
        }
        self.index(&new);
        if old.is_none() {
            self.state.jobs_by_owner.insert((new.owner.uid, new.id));
            for blob in [new.script, new.context] {
                *self.blob_users.entry(blob).or_default() += 1;
            }
        }
        self.move_holdings(old.as_deref(), &new);
        self.scheduler.set_running(new.id, self.state.running(&new), self.now);
        self.count_for_limits(&new);
        self.index_in_reservations(old.as_deref(), &new);
        self.count_in_array(new.id, old.as_deref(), Some(&new));
        if new.is_pending() && new.gate.is_none() {
            self.scheduler.enqueue(
                self.state.standing(&new),
                new.het,
                &self.state.queued_resources(&new),
                self.state.open_partitions(&new),
            );
        } else {
            self.scheduler.dequeue(new.id);
        }
        self.scheduler.set_earmark(new.id, new.earmark.as_ref());
        self.note_if_elastic(&new);
        self.note_in_gang(old.as_deref(), &new);
        let limit = self.state.config.scheduling.max_gpu_launches;
        self.scheduler.let_gpu_jobs_start(limit.is_none_or(|limit| self.gpu_launches < limit));
        (old, new)
    }

    /// Drops a job that has finished.
    pub(super) fn purge(&mut self, id: JobId) {
        let Some(job) = self.state.jobs.remove(&id) else { return };
        self.state.jobs_by_owner.remove(&(job.owner.uid, id));
        self.unindex(&job);
        self.count_in_array(id, Some(&job), None);
        self.changes.jobs.insert(id);
        self.changes.latest_steps.insert(id, None);
        for blob in [job.script, job.context] {
            let users = self.blob_users.entry(blob).or_insert(1);
            *users -= 1;
            if *users == 0 {
                self.blob_users.remove(&blob);
                self.changes.blobs.insert(blob, None);
            }
        }
    }

    /// Stores a blob for a job that is about to be put, unless another job uses it already.
    pub(super) fn put_blob(&mut self, id: BlobId, bytes: Bytes) {
        if !self.blob_users.contains_key(&id) {
            self.changes.blobs.insert(id, Some(bytes));
        }
    }

    fn derive(&mut self, mut record: JobRecord) -> Job {
        if record.is_pending() {
            self.apply_terms(&mut record);
        }
        self.follow_reservations(&mut record);
        self.settle_switches(&mut record);
        let known =
            self.state.jobs.get(&record.id).filter(|_| !record.is_pending()).map(|job| job.size.clone());
        let size = known.unwrap_or_else(|| {
            let resources = &record.spec.resources;
            let assessed = record.partitions().iter().find_map(|name| self.scheduler.assess(resources, name));
            let Some(assessed) = assessed else { return Arc::default() };
            if !Arc::ptr_eq(resources, &assessed.resources) {
                Arc::make_mut(&mut record.spec).resources = assessed.resources;
            }
            assessed.size
        });
        Arc::get_mut(&mut record.spec).into_iter().for_each(|spec| self.texts.share(spec));
        self.note_expectation(&mut record, &size);
        let gate = record.is_pending().then(|| self.gate(&record)).flatten();
        if record.is_pending() {
            let is_free = record.hold.is_none() && record.dependency.is_empty();
            let since = record.eligible.unwrap_or(self.now);
            record.eligible = is_free.then(|| record.begin.map_or(since, |begin| begin.max(since)));
            self.settle_accrual(&mut record);
            record.waited_for = gate.filter(|gate| *gate != Reason::None).unwrap_or(record.waited_for);
        }
        self.check_earmark(&mut record, gate.is_some());
        Job { due: self.next_due(&record), charge: self.state.charge(&record), record, size, gate }
    }

    /// What keeps a pending job out of the queue.
    fn gate(&self, job: &JobRecord) -> Option<Reason> {
        if let Some(hold) = job.hold {
            Some(hold.reason())
        } else if job.dependency.can_never_be_met() {
            Some(Reason::DependencyNeverSatisfied)
        } else if !job.dependency.is_empty() {
            Some(Reason::Dependency)
        } else if job.begin.is_some_and(|begin| begin > self.now) {
            Some(Reason::BeginTime)
        } else if self.state.awaits_reservation(job) {
            Some(Reason::Reservation)
        } else if job.cleanup.is_some() {
            Some(Reason::None)
        } else if self.is_throttled(job) {
            Some(Reason::JobArrayTaskLimit)
        } else if self.state.open_partitions(job).next().is_none() {
            job.spec.partitions.first().and_then(|name| self.state.partition_gate(job, name))
        } else {
            None
        }
    }

    fn index(&mut self, job: &Job) {
        self.timers.extend(job.due.map(|due| (due, Timer::Job(job.id))));
        self.dependents.extend(awaited(job).map(|awaited| (awaited, job.id)));
        if job.finished().is_none() {
            self.namesakes.insert(namesake_key(job));
            self.unfinished += u64::from(job.task_count());
        }
        self.gpu_launches += u32::from(is_launching_gpus(job));
    }

    fn unindex(&mut self, job: &Job) {
        job.due.inspect(|due| _ = self.timers.remove(&(*due, Timer::Job(job.id))));
        awaited(job).for_each(|awaited| _ = self.dependents.remove(&(awaited, job.id)));
        if job.finished().is_none() {
            self.namesakes.remove(&namesake_key(job));
            self.unfinished -= u64::from(job.task_count());
        }
        self.gpu_launches -= u32::from(is_launching_gpus(job));
    }

    /// Brings the scheduler and the nodes into line with what the job holds.
    fn move_holdings(&mut self, old: Option<&Job>, new: &Job) {
        let terms = |job: &Job| {
            job.running().map(|run| (run.expected_end(), run.suspended_at.is_some() && !run.awaits_turn))
        };
        let mut unchanged = IndexSet::default();
        if let Some((old, (attempt, allocation, nodes))) = old.and_then(|old| Some((old, old.occupation()?)))
        {
            let kept =
                new.occupation().filter(|now| now.0 == attempt).map(|now| now.2.clone()).unwrap_or_default();
            for share in
                nodes.difference(&kept).iter().filter_map(|position| allocation.shares.get(position as usize))
            {
                let Some(&index) = self.state.node_indexes.get(&share.node) else { continue };
                self.scheduler.release(index, attempt);
                let node = Arc::make_mut(&mut self.state.nodes[index]);
                node.jobs.remove(&new.id);
                node.last_busy = self.now;
            }
            if terms(old) == terms(new) && !new.spec.resources.is_elastic {
                unchanged = kept;
            }
        }
        let Some((attempt, allocation, nodes)) = new.occupation() else { return };
        let (until, suspended) = terms(new).unwrap_or((self.now, false));
        // Plans count on a loan as if it were about to end, so that a wide job can gather its other nodes.
        let (lent, lent_until) =
            (super::elastic::lent(new), new.run.as_ref().map_or(self.now, |run| run.start));
        for position in nodes.difference(&unchanged).iter() {
            let Some(share) = allocation.shares.get(position as usize) else { continue };
            let until = if lent.contains(position) { lent_until } else { until };
            let Some(&index) = self.state.node_indexes.get(&share.node) else { continue };
            let holding = Holding {
                attempt,
                user: new.owner.uid,
                exclusive_user: new.run.as_ref().is_some_and(|run| run.exclusive_user),
                // An administrator's suspension frees the cores, but memory and GPUs stay full of its data.
                cores: if suspended { IndexSet::default() } else { share.cores.clone() },
                gpus: share.gpus.clone(),
                counted: share.counted().cloned().collect(),
                portions: share.portions.clone(),
                memory_mb: share.memory_mb,
                until: if suspended { sluice_model::time::Timestamp::NEVER } else { until },
            };
            self.scheduler.hold(index, holding);
            Arc::make_mut(&mut self.state.nodes[index]).jobs.insert(new.id);
        }
    }
}

/// The jobs and arrays that a job still waits for.
fn awaited(job: &JobRecord) -> impl Iterator<Item = JobId> {
    let conditions =
        job.dependency.conditions.iter().filter(|condition| job.is_pending() && !condition.failed);
    conditions.map(|condition| condition.job).filter(|id| *id != JobId::default())
}
