//! The steps that wait in each job, and which of them to try next.
//!
//! One refusal answers for the like requests behind it, so only the first of each kind is ever tried.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use bytes::Bytes;
use sluice_model::ids::{AttemptId, JobId, RequestId};
use sluice_model::step::StepRequest;

use crate::machine::listeners::ListenerId;

pub(super) struct Waiter {
    pub request: StepRequest,
    /// One for each part.
    pub attempts: Vec<AttemptId>,
}

impl Waiter {
    /// The same in each call of one srun.
    fn sender(&self) -> (RequestId, Bytes) {
        (self.request.request, self.request.key.clone())
    }
}

/// A hash of all that decides whether a step fits.
type KindId = u64;

/// Those that ask for the same.
#[derive(Default)]
struct Kind {
    members: BTreeSet<ListenerId>,
    /// Those that have yet to hear that they wait.
    untold: BTreeSet<ListenerId>,
}

#[derive(Default)]
struct Queue {
    waiters: HashMap<ListenerId, (Arc<Waiter>, KindId)>,
    senders: HashMap<(RequestId, Bytes), ListenerId>,
    kinds: HashMap<KindId, Kind>,
    /// The first of each kind is in one of these two.
    untried: BTreeSet<ListenerId>,
    refused: BTreeSet<ListenerId>,
}

/// Jobs are named by their first component.
#[derive(Default)]
pub(in crate::machine) struct WaitingSteps {
    queues: BTreeMap<JobId, Queue>,
    jobs: HashMap<ListenerId, JobId>,
    hasher: RandomState,
    /// The jobs that may have untried steps. They take turns, of which `last_tried` had the last.
    due: BTreeSet<JobId>,
    last_tried: JobId,
    /// The jobs in which a step that asks for ports has been refused.
    short_of_ports: BTreeSet<JobId>,
}

impl WaitingSteps {
    /// Something has changed in the job, so every kind is tried again.
    pub fn wake(&mut self, job: JobId) {
        let Some(queue) = self.queues.get_mut(&job) else { return };
        queue.untried.extend(std::mem::take(&mut queue.refused));
        self.due.insert(job);
    }

    pub fn wake_all(&mut self) {
        self.queues.keys().copied().collect::<Vec<_>>().into_iter().for_each(|job| self.wake(job));
    }

    pub(super) fn wake_for_ports(&mut self) {
        std::mem::take(&mut self.short_of_ports).into_iter().for_each(|job| self.wake(job));
    }

    pub fn has_untried(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn count(&self, job: JobId) -> usize {
        self.queues.get(&job).map_or(0, |queue| queue.waiters.len())
    }

    pub(super) fn earlier_call(&self, job: JobId, waiter: &Waiter) -> Option<ListenerId> {
        self.queues.get(&job)?.senders.get(&waiter.sender()).copied()
    }

    pub(super) fn push(&mut self, job: JobId, listener: ListenerId, waiter: Waiter) {
        let asks: Vec<_> = waiter.request.parts.iter().map(|part| (&part.shape, part.ports)).collect();
        let id = self.hasher.hash_one((&waiter.attempts, asks));
        let queue = self.queues.entry(job).or_default();
        queue.senders.insert(waiter.sender(), listener);
        queue.waiters.insert(listener, (waiter.into(), id));
        let kind = queue.kinds.entry(id).or_default();
        if let Some(first) = kind.members.first() {
            queue.untried.remove(first);
            queue.refused.remove(first);
        }
        kind.members.insert(listener);
        kind.untold.insert(listener);
        queue.untried.extend(kind.members.first());
        self.jobs.insert(listener, job);
        self.due.insert(job);
    }

    pub fn withdraw(&mut self, listener: ListenerId) {
        let Some(job) = self.jobs.remove(&listener) else { return };
        let Some(queue) = self.queues.get_mut(&job) else { return };
        let Some((waiter, id)) = queue.waiters.remove(&listener) else { return };
        queue.senders.remove(&waiter.sender());
        let kind = queue.kinds.entry(id).or_default();
        kind.members.remove(&listener);
        kind.untold.remove(&listener);
        for firsts in [&mut queue.untried, &mut queue.refused] {
            if firsts.remove(&listener) {
                firsts.extend(kind.members.first());
            }
        }
        if kind.members.is_empty() {
            queue.kinds.remove(&id);
        }
        if queue.waiters.is_empty() {
            self.queues.remove(&job);
            self.short_of_ports.remove(&job);
        }
    }

    /// The earliest untried step of the next job in turn. It is then to be withdrawn or deferred.
    pub(super) fn next_untried(&mut self) -> Option<(ListenerId, Arc<Waiter>)> {
        loop {
            let job = *self.due.range((Excluded(self.last_tried), Unbounded)).next().or(self.due.first())?;
            self.last_tried = job;
            let first = |queue: &Queue| queue.untried.first().map(|id| (*id, queue.waiters[id].0.clone()));
            match self.queues.get(&job).and_then(first) {
                None => self.due.remove(&job),
                found => return found,
            };
        }
    }

    /// Sets a step and its like aside until their job is woken. Returns those that have yet to hear of it.
    pub(super) fn defer(&mut self, listener: ListenerId) -> BTreeSet<ListenerId> {
        let job = self.jobs[&listener];
        let queue = self.queues.entry(job).or_default();
        queue.untried.remove(&listener);
        queue.refused.insert(listener);
        let (waiter, id) = &queue.waiters[&listener];
        if waiter.request.parts.iter().any(|part| part.ports.is_some()) {
            self.short_of_ports.insert(job);
        }
        std::mem::take(&mut queue.kinds.entry(*id).or_default().untold)
    }
}
