//! A copy of the machine to try things on. Nothing that happens in it is stored or sent.

use std::collections::BTreeSet;

use sluice_model::agent::TerminationCause;
use sluice_model::ids::JobId;
use sluice_model::index_set::IndexSet;
use sluice_model::job::{ArrayTasks, JobState};
use sluice_model::reason::Reason;
use sluice_model::time::Timestamp;

use super::super::Machine;
use super::super::ending::Sequel;
use super::super::inheritance::Inheritance;
use super::super::timers::Timer;
use super::Question;
use super::alterations::Alteration;
use crate::record::{Ending, JobRecord};
use crate::state::{Job, Selected, Snapshot};

/// How many waiting jobs are copied besides those with a planned start. The rest keep nothing from anyone.
const MAX_WAITING: usize = 2_000;
/// How often time is moved on while nothing runs. A repeating reservation would go on for ever.
const MAX_IDLE_LEAPS: u32 = 100;

/// What a twin is made from.
pub struct Seed {
    inheritance: Inheritance,
    jobs: Vec<JobRecord>,
    /// Whether some waiting jobs were left out.
    pub is_partial: bool,
}

impl Seed {
    pub fn new(inheritance: Inheritance, snapshot: &Snapshot, subject: &Job) -> Self {
        let state = &snapshot.state;
        let waiting = state.jobs.values().filter(|job| job.is_pending());
        let best_rank =
            |job: &Job| job.partitions().iter().filter_map(|name| snapshot.rank_in(job, name)).min();
        let mut ranked: Vec<_> =
            waiting.map(|job| (job.gate.is_some(), best_rank(job), job.leader())).collect();
        let is_partial = ranked.len() > MAX_WAITING;
        if is_partial {
            ranked.select_nth_unstable(MAX_WAITING);
            ranked.truncate(MAX_WAITING);
            // One whose dependency was left out would seem free to start.
            ranked.retain(|(is_gated, ..)| !is_gated);
        }
        let chosen: BTreeSet<_> =
            ranked.into_iter().map(|(.., leader)| leader).chain([subject.leader()]).collect();
        let is_copied = |job: &Job| match job.is_pending() {
            true => chosen.contains(&job.leader()) || snapshot.outlook.planned(job.id).is_some(),
            false => job.is_active() || job.het.is_some(),
        };
        let jobs = state.jobs.values().filter(|job| is_copied(job)).map(|job| job.record.clone()).collect();
        Self { inheritance, jobs, is_partial }
    }
}

pub struct Twin<'a> {
    seed: &'a Seed,
    question: &'a Question,
    pub machine: Machine,
    /// The record of the job, or of its one task, that is asked about.
    subject: JobId,
}

/// What came of a change with which the job would start.
pub struct Success {
    pub preempts: u32,
}

#[derive(Clone, Copy)]
pub struct Foreseen {
    pub start: Timestamp,
    /// When it takes victims, if that is because their exempt time has ended.
    pub preempts_at: Option<Timestamp>,
}

impl<'a> Twin<'a> {
    pub fn new(seed: &'a Seed, question: &'a Question) -> Self {
        let mut machine = seed.inheritance.copy_with(seed.jobs.iter().cloned());
        // No node speaks to a twin, and none must be given up for it.
        machine.timers.retain(|(_, timer)| !matches!(timer, Timer::Node(_)));
        // Whether a dependency is met was settled on the whole queue.
        machine.unsettled.clear();
        let Selected { id, tasks } = &question.subject;
        let part = machine.job(*id).and_then(|job| job.array.clone());
        let task = part.map(|part| tasks.as_ref().and_then(IndexSet::first).unwrap_or(part.first_index()));
        let subject = task.map_or(*id, |index| machine.split(*id, ArrayTasks::One(index)));
        let mut twin = Self { seed, question, machine, subject };
        twin.run();
        twin
    }

    pub fn has_started(&self) -> bool {
        self.machine.job(self.subject).is_some_and(|job| job.run.is_some())
    }

    /// Starts all that can start now, and gives the jobs that changed.
    fn run(&mut self) -> BTreeSet<JobId> {
        let mut changed = BTreeSet::new();
        loop {
            changed.extend(self.machine.finish_batch().changes.jobs);
            if !self.machine.has_more_to_start && !self.machine.scheduler.may_find_a_start() {
                return changed;
            }
        }
    }

    /// Makes a change as the job's owner would, and then undoes it and all that followed.
    pub fn try_out(&mut self, alteration: &Alteration) -> Option<Success> {
        let before = self.machine.job(self.subject)?;
        let Question { owner, closed, .. } = self.question;
        self.machine.act(owner, closed, self.subject, &alteration.action).ok()?;
        let changed = self.run();
        let after = self.machine.job(self.subject)?;
        let preempts =
            after.earmark.as_ref().map_or(0, |earmark| earmark.awaited.len() + earmark.suspended.len());
        let is_ousted = |id: &&JobId| {
            self.machine.job(**id).is_some_and(|job| job.running().is_some_and(|run| run.awaits_turn))
        };
        let preempts = preempts.max(changed.iter().filter(is_ousted).count()) as u32;
        let success = (self.has_started() || preempts > 0).then_some(Success { preempts });
        if success.is_none() && changed.iter().all(|id| *id == self.subject) {
            self.machine.put_job(before.record.clone());
        } else {
            *self = Self::new(self.seed, self.question);
        }
        success
    }

    /// When the job starts if every job uses all its time and no other is submitted.
    pub fn foresee(mut self, has_time: &impl Fn() -> bool) -> Option<Foreseen> {
        let (mut idle_leaps, mut preempts_at, mut exemption_end) = (0, None, None);
        while has_time() && idle_leaps < MAX_IDLE_LEAPS {
            self.run();
            if self.has_started() {
                return Some(Foreseen { start: self.machine.now, preempts_at });
            }
            let job = self.machine.job(self.subject).filter(|job| job.is_pending())?;
            preempts_at =
                preempts_at.or(exemption_end.filter(|end| job.earmark.is_some() && *end == self.machine.now));
            if !self.play_the_nodes() {
                idle_leaps += u32::from(!self.machine.state.jobs.values().any(|job| job.is_active()));
                exemption_end = self.next_exemption_end();
                self.leap(exemption_end)?;
            }
        }
        None
    }

    pub fn next_exemption_end(&self) -> Option<Timestamp> {
        let state = &self.machine.state;
        let running = state.jobs.values().filter(|job| job.running().is_some());
        running.filter_map(|job| state.preemptible_from(job)).filter(|end| *end > self.machine.now).min()
    }

    /// Ends the prologs and clean-ups that nodes would report on. False if there was none.
    fn play_the_nodes(&mut self) -> bool {
        let mut has_acted = false;
        for job in self.machine.state.jobs.clone().values() {
            if let Some(cleanup) = &job.cleanup {
                self.machine.clean_up(cleanup.attempt, |cleanup| {
                    (cleanup.nodes, cleanup.in_controller_epilog) = (IndexSet::default(), false);
                });
            } else if job.running().is_some_and(|run| !run.in_prolog.is_empty()) {
                self.machine.edit_run(job.id, |run| run.in_prolog = IndexSet::default());
            } else {
                continue;
            }
            has_acted = true;
        }
        has_acted
    }

    /// Goes to the next moment at which anything happens. Jobs complete at their limits, for `afterok`.
    fn leap(&mut self, exemption_end: Option<Timestamp>) -> Option<()> {
        let machine = &mut self.machine;
        let ends =
            |job: &Job| job.running().filter(|run| run.suspended_at.is_none()).map(|run| run.limit_end());
        let jobs = machine.state.jobs.clone();
        let next =
            jobs.values().filter_map(|job| ends(job)).chain(machine.timers.first().map(|timer| timer.0));
        machine.now =
            machine.now.max(next.chain(exemption_end).min().filter(|next| *next != Timestamp::NEVER)?);
        for job in jobs.values() {
            if ends(job).is_some_and(|end| end <= machine.now) {
                let ending = Ending::new(JobState::Completed, Reason::None, machine.now);
                machine.end_attempt(job.id, ending, TerminationCause::Cancelled, Sequel::Ends);
            }
        }
        machine.fire_timers();
        Some(())
    }
}
