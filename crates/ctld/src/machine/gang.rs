//! Which of the jobs that have the same cores runs: that of the higher tier, and within a partition each in turn.
//!
//! Nothing but the jobs' records is needed to take up a slice after a restart.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use sluice_model::agent::Order;
use sluice_model::ids::JobId;
use sluice_model::time::Timestamp;

use super::Machine;
use crate::record::{JobRecord, Run};
use crate::state::Job;

#[derive(Default)]
pub(super) struct Gang {
    /// The jobs that await their turn, by since when.
    waiting: BTreeSet<(Timestamp, JobId)>,
    /// Jobs whose rivals may have changed.
    stirred: BTreeSet<JobId>,
    last_slice: Option<Timestamp>,
}

fn waiting_since(job: &JobRecord) -> Option<Timestamp> {
    job.running().filter(|run| run.awaits_turn)?.suspended_at
}

/// An administrator's suspension takes a job out of the gang. A heterogeneous job is never in it.
fn member(job: &JobRecord) -> Option<&Run> {
    job.running().filter(|run| job.het.is_none() && (run.awaits_turn || run.suspended_at.is_none()))
}

type Rivals = HashMap<JobId, Vec<Arc<Job>>>;

impl Machine {
    pub(super) fn note_in_gang(&mut self, old: Option<&Job>, new: &Job) {
        old.and_then(|old| waiting_since(old))
            .inspect(|since| _ = self.gang.waiting.remove(&(*since, new.id)));
        self.gang.waiting.extend(waiting_since(new).map(|since| (since, new.id)));
        if self.state.config.preemption.time_slice.is_none() && self.gang.waiting.is_empty() {
            return;
        }
        let part = |job: &Job| {
            let run = member(job).map(|run| (run.awaits_turn, run.eviction.is_some()));
            (run, job.occupation().map(|(_, _, nodes)| nodes.len()))
        };
        if old.map_or((None, None), part) != part(new) {
            let nodes = old.into_iter().flat_map(|old| old.shares());
            let nodes = nodes.filter_map(|(_, share)| self.state.node_named(&share.node));
            let neighbours: Vec<_> = nodes.flat_map(|node| node.jobs.iter().copied()).collect();
            self.gang.stirred.extend(neighbours.into_iter().chain([new.id]));
        }
    }

    pub(super) fn next_slice(&self) -> Option<Timestamp> {
        let (first, _) = self.gang.waiting.first()?;
        let began = self.gang.last_slice.map_or(*first, |last| last.max(*first));
        Some(began + self.state.config.preemption.time_slice?)
    }

    /// Suspends and resumes jobs until no two that run have the same cores.
    pub(super) fn take_turns(&mut self) {
        // After a restart: the slice began when a job was last suspended.
        self.gang.last_slice = self.gang.last_slice.or(self.gang.waiting.last().map(|(since, _)| *since));
        let rotates = self.next_slice().is_some_and(|due| due <= self.now);
        if rotates {
            self.gang.last_slice = Some(self.now);
            self.gang.stirred.extend(self.gang.waiting.iter().map(|(_, id)| *id));
        }
        if self.gang.stirred.is_empty() {
            return;
        }
        let (mut jobs, rivals) = self.contest();
        jobs.sort_by_cached_key(|job| self.precedence(job, rotates));
        let mut chosen = HashSet::new();
        for job in &jobs {
            // Partitions of one tier take no turns: a job suspended for another's waits for its end.
            let is_outside = |rival: &Arc<Job>| {
                waiting_since(job).is_some()
                    && waiting_since(rival).is_none()
                    && rival.partitions() != job.partitions()
                    && self.tier(rival) == self.tier(job)
            };
            // What is left of a job that has ended may still be using the cores.
            let blocks = |rival: &Arc<Job>| match member(rival) {
                Some(_) => chosen.contains(&rival.id) || is_outside(rival),
                None => waiting_since(job).is_some(),
            };
            if !rivals[&job.id].iter().any(blocks) {
                chosen.insert(job.id);
            }
        }
        let takes_turns = self.state.config.preemption.time_slice.is_some();
        let (runners, others): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| chosen.contains(&job.id));
        others.iter().filter(|_| takes_turns).for_each(|job| self.stop_processes(job.id, true));
        runners.iter().for_each(|job| self.continue_processes(job.id));
        self.gang.stirred.clear();
    }

    /// The stirred members, with all that they contend with however indirectly, and the rivals of each.
    fn contest(&mut self) -> (Vec<Arc<Job>>, Rivals) {
        let mut open: Vec<_> = self.gang.stirred.iter().filter_map(|id| self.job(*id)).collect();
        let (mut jobs, mut rivals) = (Vec::new(), HashMap::new());
        while let Some(job) = open.pop() {
            if member(&job).is_some() && !rivals.contains_key(&job.id) {
                let own = self.rivals_of(&job);
                open.extend(own.iter().cloned());
                rivals.insert(job.id, own);
                jobs.push(job);
            }
        }
        (jobs, rivals)
    }

    fn rivals_of(&self, job: &Job) -> Vec<Arc<Job>> {
        // Once time slices are switched off, cores are shared at will. GPUs never are.
        let slices_cores = self.state.config.preemption.time_slice.is_some();
        let mut rivals = Vec::new();
        for (_, share) in job.shares() {
            let neighbours = self.state.node_named(&share.node).into_iter().flat_map(|node| &node.jobs);
            let contends = |other: &&Arc<Job>| {
                let mut theirs = other.shares().filter(|(_, theirs)| theirs.node == share.node);
                other.id != job.id
                    && other.running().is_none_or(|run| run.awaits_turn || run.suspended_at.is_none())
                    && theirs.any(|(_, theirs)| {
                        (slices_cores && !theirs.cores.intersection(&share.cores).is_empty())
                            || !theirs.gpus.intersection(&share.visible_gpus()).is_empty()
                            || !share.gpus.intersection(&theirs.visible_gpus()).is_empty()
                    })
            };
            rivals.extend(neighbours.filter_map(|id| self.state.jobs.get(id)).filter(contends).cloned());
        }
        rivals
    }

    fn tier(&self, job: &JobRecord) -> u32 {
        job.running().and_then(|run| self.state.partition(&run.partition)).map_or(0, |own| own.priority_tier)
    }

    /// The least goes first. A job in its grace time runs, so that it can save its work.
    fn precedence(&self, job: &JobRecord, rotates: bool) -> impl Ord + use<> {
        let (run, since) = (job.running(), waiting_since(job));
        let stays = run.is_some_and(|run| run.eviction.is_none());
        (
            stays,
            Reverse(self.tier(job)),
            since.is_some() != rotates,
            since.or(run.map(|run| run.start)),
            job.id,
        )
    }

    /// Suspends a job that runs, and notes whether the gang is to resume it.
    pub(super) fn stop_processes(&mut self, id: JobId, awaits_turn: bool) {
        let Some(job) = self.job(id) else { return };
        let (Some(run), now) = (job.running(), self.now) else { return };
        if run.suspended_at.is_none() {
            self.order_all(&job, &Order::Suspend(job.attempt()));
        } else if awaits_turn || !run.awaits_turn {
            return;
        }
        self.edit_run(id, |run| {
            (run.suspended_at, run.awaits_turn) = (run.suspended_at.or(Some(now)), awaits_turn)
        });
    }

    pub(super) fn continue_processes(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let Some(since) = job.running().and_then(|run| run.suspended_at) else { return };
        // Never zero, which is how a node that was away is known to need telling.
        let length = (self.now.since(since).as_millis() as u64).max(1);
        self.edit_run(id, |run| {
            (run.suspended_at, run.awaits_turn, run.suspended_ms) = (None, false, run.suspended_ms + length)
        });
        self.order_all(&job, &Order::Resume(job.attempt()));
    }
}
