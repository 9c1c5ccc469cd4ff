//! Plays the users, the nodes and the clock to a real [`Machine`], jumping from one event to the next.

mod arrivals;
mod history;
mod nodes;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, bail};
use sluice_ctld::machine::{Applicant, Effect, Machine};
use sluice_ctld::record::{Blob, Header, Records};
use sluice_model::access::{Caller, Witness};
use sluice_model::agent::{Order, PrologEnded, Report, Termination, TerminationCause};
use sluice_model::ids::{JobId, RequestId};
use sluice_model::job::JobState;
use sluice_model::reason::Reason;
use sluice_model::signal::ExitStatus;
use sluice_model::time::Timestamp;

use self::arrivals::Arrivals;
pub use self::history::{Fate, History, Outcome, Sample};
use self::nodes::Nodes;
use crate::accounts;
use crate::progress::Progress;
use crate::request::Requests;
use crate::site::Site;
use crate::trace::{Trace, TraceJob};

/// Jobs that still wait after the cluster has been idle this long, with none to come, are taken never to run.
const LONGEST_IDLENESS: Duration = Duration::from_secs(30 * 86_400);
/// The nodes register this long before the first job comes.
const WARM_UP: Duration = Duration::from_secs(60);
/// More batches than this at one moment, with no job submitted or ended, mean that the policy goes in circles.
const MOST_BATCHES_AT_ONCE: u32 = 1_000_000;
const TERMINATED: ExitStatus = ExitStatus { code: 0, signal: 15 };

/// A job that the machine has taken and not finished.
struct Live {
    index: usize,
    /// What its user was told at submission.
    warning: Option<String>,
}

pub struct Replay<'a> {
    jobs: &'a [TraceJob],
    requests: Requests<'a>,
    script: Blob,
    machine: Machine,
    now: Timestamp,
    arrivals: Arrivals<'a>,
    nodes: Nodes,
    live: HashMap<JobId, Live>,
    /// How many jobs have met their fate.
    settled: usize,
    history: History,
}

impl<'a> Replay<'a> {
    pub fn new(site: &'a Site, trace: &'a Trace, backlog: Option<NonZeroU32>) -> Result<Self> {
        let (jobs, mut remarks) = (&trace.jobs[..], trace.remarks.clone());
        let now = jobs.first().map(|job| job.submit).unwrap_or_default();
        let (registry, members) = accounts::enrol(site, jobs, &mut remarks);
        let header = Header { cluster: site.config.cluster_name.clone(), ..Header::default() };
        let mut machine =
            Machine::new(site.config_for(jobs), Records { header, ..Records::default() }, now - WARM_UP);
        machine.set_registry(registry.into());
        let capacity = nodes::register(&mut machine)?;
        machine.begin_rehearsal();
        let outcomes = vec![Outcome::default(); jobs.len()];
        Ok(Self {
            jobs,
            requests: Requests::new(site),
            script: Blob::new(b"#!/bin/sh\n".to_vec()),
            machine,
            now,
            arrivals: Arrivals::new(jobs, &members, backlog),
            nodes: Nodes::default(),
            live: HashMap::new(),
            settled: 0,
            history: History { outcomes, members, samples: Vec::new(), capacity, remarks },
        })
    }

    pub fn play(mut self, progress: &mut Progress) -> Result<History> {
        let (mut last_event, mut idle_batches) = (self.now, 0);
        while self.settled < self.jobs.len() && !self.arrivals.has_run_out() {
            let exit = self.nodes.next_exit().map(|exit| exit.0);
            let event = self.arrivals.next_time(self.now).into_iter().chain(exit).min();
            let horizon = event.unwrap_or(last_event + LONGEST_IDLENESS);
            let wakeup = self.machine.next_wakeup().filter(|wakeup| *wakeup <= horizon);
            let Some(next) = wakeup.or(event) else { break };
            idle_batches = if next > self.now || event == Some(next) { 0 } else { idle_batches + 1 };
            if idle_batches > MOST_BATCHES_AT_ONCE {
                bail!("the scheduler never comes to rest at second {} of the trace", self.now.seconds());
            }
            self.now = self.now.max(next);
            if event.is_some_and(|event| event <= self.now) {
                self.machine.advance_rehearsal(self.now);
                self.take_events();
            } else {
                self.machine.advance(self.now);
            }
            last_event = if event.is_some() { self.now } else { last_event };
            for effect in self.machine.finish_batch().effects {
                self.carry_out(effect);
            }
            self.take_sample();
            progress.show(self.settled, self.waiting());
        }
        Ok(self.close())
    }

    fn waiting(&self) -> usize {
        self.live.len().saturating_sub(self.nodes.process_count())
    }

    fn take_sample(&mut self) {
        let sample = Sample { at: self.now, busy: self.nodes.busy, waiting: self.waiting() };
        match self.history.samples.last_mut() {
            Some(last) if last.at == sample.at => *last = sample,
            Some(last) if (last.busy, last.waiting) == (sample.busy, sample.waiting) => {}
            _ => self.history.samples.push(sample),
        }
    }

    /// What ends at a moment is free for what comes at that moment.
    fn take_events(&mut self) {
        while let Some((_, attempt)) = self.nodes.next_exit().filter(|exit| exit.0 <= self.now) {
            self.nodes.end(
                attempt,
                ExitStatus::SUCCESS,
                self.now,
                &mut self.machine,
                &mut self.history.outcomes,
            );
        }
        while let Some(index) = self.arrivals.pop_due(self.now) {
            self.submit(index);
        }
    }

    fn submit(&mut self, index: usize) {
        let member = self.history.members[index].clone();
        let submission =
            self.requests.submission(&self.jobs[index], &member.account, &mut self.history.remarks);
        let caller = Caller::new(member.owner.uid, member.owner.gid, Witness::Trusted);
        let applicant = Applicant::new(caller, member.owner.clone());
        let (script, context) = (self.script.clone(), self.script.clone());
        self.history.outcomes[index].submit = Some(self.now);
        match self.machine.submit(&applicant, RequestId::default(), submission, script, context) {
            Ok(taken) => {
                _ = self.live.insert(taken.job, Live { index, warning: taken.warnings.into_iter().next() })
            }
            Err(rejection) => self.settle(index, Fate::Refused(rejection.to_string())),
        }
    }

    fn settle(&mut self, index: usize, fate: Fate) {
        let outcome = &mut self.history.outcomes[index];
        if outcome.first_start.is_none() {
            self.arrivals.replace_one_of(&self.history.members[index].account);
        }
        outcome.fate = fate;
        self.settled += 1;
    }

    fn carry_out(&mut self, effect: Effect) {
        let outcomes = &mut self.history.outcomes;
        match effect {
            Effect::Launch { attempt, allocation, .. } if let Some(live) = self.live.get(&attempt.job) => {
                let job = &self.jobs[live.index];
                if outcomes[live.index].first_start.is_none() {
                    self.arrivals.replace_one_of(&self.history.members[live.index].account);
                }
                let run = job.limit.map_or(job.run, |limit| limit.min(job.run));
                self.nodes.launch(attempt, allocation, (live.index, run), self.now, outcomes);
            }
            Effect::Order { node, order } => self.obey(&node, order),
            Effect::Hook(hook) => self.machine.hook_ended(hook.kind, hook.attempt, true),
            Effect::Finished(id) => self.finish(id),
            _ => {}
        }
    }

    /// Signals have no effect: a job that is warned runs on until it is terminated.
    fn obey(&mut self, node: &str, order: Order) {
        let outcomes = &mut self.history.outcomes;
        match order {
            Order::Allocate(grant) if grant.run_prolog => {
                let report = PrologEnded { attempt: grant.attempt, succeeded: true };
                self.machine.report(node, Report::PrologEnded(report));
            }
            Order::Suspend(attempt) => {
                self.nodes
                    .pause(attempt, self.now, outcomes)
                    .into_iter()
                    .for_each(|own| own.interruptions += 1);
            }
            Order::Resume(attempt) => self.nodes.resume(attempt, self.now, outcomes),
            Order::Terminate(Termination { attempt, cause }) if self.nodes.holds(attempt) => {
                let paused = self.nodes.pause(attempt, self.now, outcomes);
                let interrupted = paused.filter(|_| cause != TerminationCause::TimeLimit);
                interrupted.into_iter().for_each(|own| own.interruptions += 1);
                self.nodes.end(attempt, TERMINATED, self.now, &mut self.machine, outcomes);
            }
            Order::Terminate(Termination { attempt, cause }) if cause != TerminationCause::Finished => {
                nodes::release(node, attempt, &mut self.machine);
            }
            _ => {}
        }
    }

    fn finish(&mut self, id: JobId) {
        let job = self.machine.state().jobs.get(&id);
        let Some(ending) = job.and_then(|job| job.finished()) else { return };
        let Some(Live { index, warning }) = self.live.remove(&id) else { return };
        warning.inspect(|warning| self.history.remarks.add(warning, &self.jobs[index].id));
        let outcome = &self.history.outcomes[index];
        let fate = match ending.state {
            _ if outcome.first_start.is_none() => {
                Fate::NeverRan(format!("it ended as {} ({})", ending.state, ending.reason.name()))
            }
            JobState::Completed | JobState::Timeout if outcome.last_run < self.jobs[index].run => {
                Fate::Ended(JobState::Timeout, self.now)
            }
            JobState::Timeout => Fate::Ended(JobState::Completed, self.now),
            state => Fate::Ended(state, self.now),
        };
        self.settle(index, fate);
    }

    /// Counts what running jobs have used so far, or else finds why those that are left cannot run.
    fn close(mut self) -> History {
        if self.arrivals.has_run_out() {
            while let Some((_, attempt)) = self.nodes.next_exit() {
                self.nodes.pause(attempt, self.now, &mut self.history.outcomes);
            }
            self.take_sample();
            return self.history;
        }
        let snapshot = self.machine.snapshot();
        for (id, Live { index, warning }) in self.live {
            let waits = || {
                let (reason, words) =
                    snapshot.state.jobs.get(&id).map(|job| snapshot.reason(job)).unwrap_or_default();
                let name = if reason == Reason::Limit { &words } else { reason.name() };
                format!("it still waits on an idle cluster, with Reason={name}")
            };
            self.history.outcomes[index].fate = Fate::NeverRan(warning.unwrap_or_else(waits));
        }
        self.history
    }
}
