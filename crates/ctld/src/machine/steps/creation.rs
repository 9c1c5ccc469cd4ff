//! Gives a step its share of each of its jobs, and srun its ticket once the step's nodes are ready.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use sluice_model::accounting::StepRecord;
use sluice_model::agent::{StepOfAttempt, TerminationCause};
use sluice_model::allocation::Allocation;
use sluice_model::hostlist;
use sluice_model::ids::{AttemptId, StepId};
use sluice_model::index_set::IndexSet;
use sluice_model::job::JobState;
use sluice_model::rejection::RejectionKind;
use sluice_model::signal::ExitStatus;
use sluice_model::step::{
    MAX_TASKS, Purpose, StepAsk, StepKind, StepLayout, StepNews, StepRequest, StepShare,
};
use sluice_model::tres::Tres;
use sluice_sched::step::{self, Held, JobNode, Placed, Refusal};

use super::queue::Waiter;
use crate::machine::Machine;
use crate::machine::listeners::{ListenerId, News, Subject, Told};
use crate::record::{JobRecord, LiveStep, Run};
use crate::state::{Job, Step};

fn node_names(shares: &[StepShare]) -> impl Iterator<Item = &str> {
    shares.iter().map(|share| share.share.node.as_str())
}

/// The positions in a job of those of its nodes that are in `among` and in the step.
fn positions_in(job: &JobRecord, among: &IndexSet, shares: &[StepShare]) -> IndexSet {
    if among.is_empty() {
        return IndexSet::default();
    }
    let names: HashSet<_> = node_names(shares).collect();
    let found = job.shares().filter(|(at, share)| among.contains(*at) && names.contains(share.node.as_str()));
    found.map(|(position, _)| position).collect()
}

impl Machine {
    /// Makes every part of a step, or none.
    pub(super) fn create_step(&mut self, listener: ListenerId, waiter: &Waiter) -> Result<(), Refusal> {
        let jobs = waiter.attempts.iter().map(|attempt| self.open_job(*attempt));
        let jobs: Vec<_> = jobs.collect::<Result<_, _>>()?;
        let id = self.next_step_id(&jobs, &waiter.request)?;
        let (mut layouts, mut ranks) = (Vec::<StepLayout>::new(), 0);
        for (job, ask) in jobs.iter().zip(&waiter.request.parts) {
            let layout = self.lay_out(job, ask, id, ranks, &layouts)?;
            ranks = layout.shares.iter().fold(ranks, |ranks, share| ranks.saturating_add(share.ranks.len()));
            layouts.push(layout);
        }
        if ranks > MAX_TASKS {
            return Err(Refusal::Never(
                RejectionKind::InvalidTaskCount.because(format!("a step may have {MAX_TASKS} tasks")),
            ));
        }
        for ((job, ask), layout) in jobs.iter().zip(&waiter.request.parts).zip(layouts) {
            self.note_step_in_job(job, &layout);
            let live = self.new_step(job, ask, layout, waiter);
            self.changes.steps.push(live.record.clone());
            self.put_step(live);
        }
        let lead = StepOfAttempt { attempt: waiter.attempts[0], step: id };
        self.listen(listener, Subject::Step(lead), Told::Nothing);
        self.tell_srun(lead);
        Ok(())
    }

    /// A job that can be given a step now.
    fn open_job(&self, attempt: AttemptId) -> Result<Arc<Job>, Refusal> {
        let job = self.job(attempt.job).filter(|job| job.attempt() == attempt && job.running().is_some());
        let job = job.ok_or(Refusal::Never(RejectionKind::AlreadyDone.into()))?;
        match job.running() {
            Some(Run { suspended_at: Some(_), .. }) => Err(Refusal::Busy("the job is suspended".into())),
            Some(Run { awaits_nodes: true, .. }) => Err(Refusal::Busy("the job's nodes are starting".into())),
            Some(Run { in_controller_prolog: true, .. }) => {
                Err(Refusal::Busy("the job's prolog is running".into()))
            }
            _ => Ok(job),
        }
    }

    /// One number for all parts, which none of their jobs has used.
    fn next_step_id(&self, jobs: &[Arc<Job>], request: &StepRequest) -> Result<StepId, Refusal> {
        if request.parts.iter().any(|part| part.shape.kind == StepKind::Interactive) {
            return match jobs.iter().filter_map(|job| job.running()).any(|run| run.had_interactive_step) {
                true => Err(Refusal::Never(
                    RejectionKind::Disabled.because("a job may have only one interactive step"),
                )),
                false => Ok(StepId::Interactive),
            };
        }
        let next = jobs.iter().filter_map(|job| Some(job.running()?.next_step)).max().unwrap_or(0);
        match self.state.config.steps.max_count {
            most if next >= most => {
                Err(Refusal::Never(RejectionKind::StepLimit.because(format!("MaxStepCount is {most}"))))
            }
            _ => Ok(StepId::Numbered(next)),
        }
    }

    fn lay_out(
        &self,
        job: &JobRecord,
        ask: &StepAsk,
        step: StepId,
        first_rank: u32,
        earlier_parts: &[StepLayout],
    ) -> Result<StepLayout, Refusal> {
        let Placed { shares, cpus_per_task, threads_per_core, distribution } =
            self.place(job, ask, first_rank)?;
        let most_tasks = shares.iter().map(|share| share.ranks.len()).max().unwrap_or(0);
        let ports = match ask.ports {
            // As in Slurm, a site that has ports gives every step some; but here none waits for them unasked.
            None => self.free_ports(most_tasks + 1, &shares, earlier_parts).unwrap_or_default(),
            Some(0) => self.free_ports(most_tasks + 1, &shares, earlier_parts)?,
            Some(count) => self.free_ports(count, &shares, earlier_parts)?,
        };
        let (attempt, kind) = (job.attempt(), ask.shape.kind);
        Ok(StepLayout { attempt, step, kind, shares, cpus_per_task, threads_per_core, distribution, ports })
    }

    fn place(&self, job: &JobRecord, ask: &StepAsk, first_rank: u32) -> Result<Placed, Refusal> {
        let run = job.require_running().map_err(Refusal::Never)?;
        let has_shrunk = (run.nodes.len() as usize) < run.allocation.shares.len();
        let allocation = match has_shrunk {
            false => Cow::Borrowed(&*run.allocation),
            true => Cow::Owned(Allocation { shares: job.shares().map(|(_, share)| share.clone()).collect() }),
        };
        let describe = |name| {
            self.state.node_named(name).map(|node| JobNode { spec: &node.spec, gpus: &node.record.gpus })
        };
        let nodes = allocation.nodes().map(describe).collect::<Option<_>>();
        let nodes = nodes.ok_or(Refusal::Never(RejectionKind::InvalidNodeName.into()))?;
        let offered = step::Job {
            resources: &job.spec.resources,
            memory: run.memory,
            allocation: &allocation,
            nodes,
            has_shrunk,
            max_tasks_per_node: self.state.config.jobs.max_tasks_per_node,
        };
        let none = Held::default();
        let held = self.step_indexes.held.get(&job.attempt()).map_or(&none, |held| &held.0);
        step::place(&offered, held, &ask.shape, first_rank)
    }

    /// Ports that no step of any job has on any of these nodes.
    fn free_ports(
        &self,
        count: u32,
        shares: &[StepShare],
        earlier_parts: &[StepLayout],
    ) -> Result<IndexSet, Refusal> {
        let all = &self.state.config.steps.ports;
        if count > all.len() {
            let why = format!("the step needs {count} ports, and MpiParams=ports has {}", all.len());
            return Err(Refusal::Never(RejectionKind::TooManyPorts.because(why)));
        }
        let names: HashSet<_> = node_names(shares).collect();
        let running = names.iter().filter_map(|node| self.step_indexes.ports.get(*node));
        let beside =
            earlier_parts.iter().filter(|part| node_names(&part.shares).any(|node| names.contains(node)));
        let taken = running.chain(beside.map(|part| &part.ports));
        let free = taken.fold(all.clone(), |free, taken| free.difference(taken));
        match free.len() < count {
            true => Err(Refusal::Busy(RejectionKind::PortsBusy.to_string())),
            false => Ok(free.iter().take(count as usize).collect()),
        }
    }

    /// Counts the step, and starts the prolog on the nodes where it is the job's first.
    fn note_step_in_job(&mut self, job: &JobRecord, layout: &StepLayout) {
        let mut job = job.clone();
        let due = job.running().and_then(|run| run.prolog_due.as_ref()).cloned().unwrap_or_default();
        let starting = positions_in(&job, &due, &layout.shares);
        let Some(run) = job.run.as_deref_mut() else { return };
        if let StepId::Numbered(number) = layout.step {
            run.next_step = number + 1;
            let latest = StepOfAttempt { attempt: layout.attempt, step: layout.step };
            self.changes.latest_steps.insert(job.id, Some(latest));
        } else {
            run.had_interactive_step = true;
        }
        run.in_prolog = run.in_prolog.union(&starting);
        run.prolog_due = Some(due.difference(&starting)).filter(|due| !due.is_empty());
        let node_list = if starting.is_empty() { String::new() } else { run.granted().node_list() };
        starting.iter().for_each(|position| self.grant(&job, position, &node_list));
        // Not through `put_job`: neither accounting nor the job's other steps need to hear of it.
        if layout.step == StepId::Interactive || !starting.is_empty() {
            self.changes.jobs.insert(job.id);
        }
        self.index_job(job);
    }

    fn new_step(&self, job: &JobRecord, ask: &StepAsk, layout: StepLayout, waiter: &Waiter) -> LiveStep {
        let mut allocated = Tres::default();
        layout.shares.iter().for_each(|share| allocated.add(&share.share.tres()));
        let record = StepRecord {
            attempt: layout.attempt,
            created: job.created,
            step: layout.step,
            name: if layout.step == StepId::Interactive { layout.step.to_string() } else { ask.name.clone() },
            state: JobState::Running,
            exit: ExitStatus::SUCCESS,
            start: self.now,
            end: None,
            node_list: hostlist::fold(&node_names(&layout.shares).collect::<Vec<_>>()),
            tasks: layout.shares.iter().map(|share| share.ranks.len()).sum(),
            allocated,
            usage: None,
            cancelled_by: None,
            time_limit: ask.time_limit.filter(|limit| limit.minutes().is_some_and(|minutes| minutes > 0)),
            distribution: Some(layout.distribution),
            origin: Some(waiter.request.origin.clone()),
            suspended_before_ms: job.running().map_or(0, |run| run.suspended_ms),
            suspended_by_end_ms: None,
        };
        LiveStep {
            record,
            nodes: IndexSet::below(layout.shares.len() as u32),
            layout: layout.into(),
            resources: ask.shape.resources.clone(),
            request: waiter.request.request,
            key: waiter.request.key.clone(),
            parts: waiter.attempts.clone(),
            no_kill: ask.no_kill,
            lost: IndexSet::default(),
            last_end: self.now,
            stop: None,
            missed_signals: Vec::new(),
        }
    }

    /// Tells srun what it has not heard of how its step stands.
    pub(super) fn tell_srun(&mut self, lead: StepOfAttempt) {
        let subject = Subject::Step(lead);
        let (Some(told), Some(step)) =
            (self.listeners.of(subject).map(|listener| listener.told), self.step(lead))
        else {
            return;
        };
        let parts = || step.part_ids().filter_map(|id| self.state.steps.get(&id));
        let is_whole = parts().all(|part| part.nodes.len() as usize == part.layout.shares.len());
        let cause = parts().find_map(|part| self.cause_of_end(part));
        if told < Told::Started && cause.is_none() && !is_whole {
            // Even with `--no-kill`, which is for a step that has started.
            return self.stop_step(lead, TerminationCause::NodeFailure, None);
        }
        if told < Told::Started && cause.is_some() && parts().any(|part| self.cause_of_end(part).is_none()) {
            // Nor can it start without one of its components.
            return self.stop_step(lead, TerminationCause::Cancelled, None);
        }
        // A component may end alone, and srun must not give up on the tasks in the others.
        let goes_on = parts().any(|part| !part.nodes.is_empty() && self.cause_of_end(part).is_none());
        let (now_told, news) = match (told, cause) {
            (Told::Started, _) if goes_on => return,
            (Told::Terminating, _) | (Told::Started, None) => return,
            (Told::Started, Some(cause)) => (Told::Terminating, News::Step(StepNews::Terminating(cause))),
            (_, Some(_)) => {
                let note = self.job(lead.attempt.job).and_then(|job| job.note.clone());
                (told, News::Refused(RejectionKind::AlreadyDone.because(note.unwrap_or_default())))
            }
            (_, None) if parts().any(|part| self.awaits_prolog(part)) => return,
            // An agent that is restarting may come back on another port.
            (_, None) => {
                match parts().flat_map(|part| part.named(&part.nodes)).find(|at| !self.is_connected(at.1)) {
                    Some(_) if told == Told::Waiting => return,
                    Some((_, node)) => {
                        (Told::Waiting, News::Step(StepNews::Waiting(format!("{node} is not connected"))))
                    }
                    None => {
                        let voucher = self.state.voucher(
                            Purpose::Launch,
                            step.key.clone(),
                            self.state.layouts(&step),
                            self.now,
                        );
                        (
                            Told::Started,
                            voucher.map_or_else(News::Refused, |voucher| News::Created(voucher.into())),
                        )
                    }
                }
            }
        };
        self.listeners.of(subject).into_iter().for_each(|listener| listener.told = now_told);
        self.tell(subject, news);
    }

    fn cause_of_end(&self, step: &Step) -> Option<TerminationCause> {
        let cleanup =
            || self.state.jobs.get(&step.layout.attempt.job)?.cleanup.as_ref().map(|cleanup| cleanup.cause);
        let of_job = || self.run_of(step).is_none().then(|| cleanup().unwrap_or(TerminationCause::Cancelled));
        step.stop.map(|stop| stop.cause).or_else(of_job)
    }

    fn awaits_prolog(&self, step: &Step) -> bool {
        let job = self.state.jobs.get(&step.layout.attempt.job);
        let run = job.zip(self.run_of(step));
        run.is_some_and(|(job, run)| !positions_in(job, &run.in_prolog, &step.layout.shares).is_empty())
    }
}
