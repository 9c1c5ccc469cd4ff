//! Requests for steps, from their arrival until there is room. They are not stored: srun asks again.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use sluice_model::access::Caller;
use sluice_model::agent::StepOfAttempt;
use sluice_model::hostlist::{MAX_HOSTS, MAX_NAME};
use sluice_model::ids::{RequestId, StepId};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::Resources;
use sluice_model::step::{MAX_TASKS, StepNews, StepRequest, StepShape};
use sluice_sched::step::Refusal;

use super::queue::Waiter;
use crate::machine::admission::{check_length, check_resources};
use crate::machine::listeners::{ListenerId, News, Subject, Told};
use crate::machine::{Machine, STARTS_PER_BATCH};
use crate::record::JobRecord;
use crate::state::check_key;

/// Far more sruns than one host can run.
const MAX_WAITING_PER_JOB: usize = 100_000;
/// As many as a heterogeneous job may have components.
const MAX_PARTS: usize = 128;

/// The checks that need no knowledge of the job.
fn check_form(request: &StepRequest) -> Result<(), Rejection> {
    check_key(&request.key)?;
    check_length("the host's name", &request.origin.host)?;
    check_length("the command line", &request.origin.submit_line)?;
    if !(1..=MAX_PARTS).contains(&request.parts.len()) {
        return Err(RejectionKind::InvalidRequest.because(format!("a step has from 1 to {MAX_PARTS} parts")));
    }
    request.parts.iter().try_for_each(|part| {
        let StepShape { resources, task_nodes, .. } = &part.shape;
        check_length("the step's name", &part.name)?;
        check_names(&resources.required_nodes, MAX_HOSTS)?;
        check_names(&resources.excluded_nodes, MAX_HOSTS)?;
        check_names(task_nodes, MAX_TASKS as usize)?;
        check_resources(resources)
    })
}

fn check_names(nodes: &[String], most: usize) -> Result<(), Rejection> {
    if nodes.len() > most || nodes.iter().any(|node| node.len() > MAX_NAME) {
        let why = format!("a list of nodes may have {most} names, each of up to {MAX_NAME} bytes");
        return Err(RejectionKind::TooLarge.because(why));
    }
    Ok(())
}

/// Drops the names that decide nothing, so that a step is stored with no more than its job has nodes.
fn prune_names(asked: &mut Resources, job: &JobRecord) {
    if !asked.excluded_nodes.is_empty() {
        let held: HashSet<_> = job.shares().map(|(_, share)| &share.node).collect();
        asked.excluded_nodes.retain(|node| held.contains(node));
    }
    for names in [&mut asked.required_nodes, &mut asked.excluded_nodes] {
        *names = names.drain(..).collect::<BTreeSet<_>>().into_iter().collect();
    }
    // A step says this in `task_nodes`.
    asked.required_tasks = Vec::new();
}

impl Machine {
    /// The step is made as a batch ends, behind those that were waiting already.
    pub fn run_step(&mut self, listener: ListenerId, caller: &Caller, request: StepRequest) {
        let taken = check_form(&request).and_then(|()| match self.step_made_for(&request) {
            Some(step) => self.follow_step(listener, caller, step, request.resumed.is_some()),
            None if request.resumed.is_some() => {
                self.send_news(listener, News::Step(StepNews::Ended));
                Ok(())
            }
            None => self.queue_step(listener, caller, request),
        });
        taken.unwrap_or_else(|rejection| self.send_news(listener, News::Refused(rejection)));
    }

    /// The step that an earlier call of the same srun was given, unless it has ended.
    fn step_made_for(&self, request: &StepRequest) -> Option<StepOfAttempt> {
        let job = self.state.job_named(&request.parts.first()?.job).ok()?;
        let named = |step: StepId| self.state.steps_of(job.id).find(|live| live.layout.step == step);
        let step = match request.resumed {
            Some(step) => self.state.step_of(job, step).or_else(|| named(step)),
            None if request.request == RequestId::default() => None,
            None => self.state.steps.get(self.step_indexes.requests.get(&(job.id, request.request))?),
        };
        step.filter(|step| step.key == request.key).map(|step| step.lead())
    }

    /// As in Slurm, not even an administrator may start a step in another's job.
    fn check_ownership(&self, caller: &Caller, job: &JobRecord) -> Result<(), Rejection> {
        if caller.uid != job.owner.uid {
            return Err(RejectionKind::AccessDenied.because("only a job's owner may start steps in it"));
        }
        // The steps of a job that has ended can only be watched ending.
        job.running().map_or(Ok(()), |_| self.state.check_control(caller, job))
    }

    fn follow_step(
        &mut self,
        listener: ListenerId,
        caller: &Caller,
        id: StepOfAttempt,
        has_ticket: bool,
    ) -> Result<(), Rejection> {
        let (job, step) = self.job(id.attempt.job).zip(self.step(id)).ok_or(RejectionKind::InvalidJobId)?;
        self.check_ownership(caller, &job)?;
        self.listen(listener, Subject::Step(id), if has_ticket { Told::Started } else { Told::Nothing });
        for part in step.part_ids().filter_map(|part| self.step(part)).collect::<Vec<_>>() {
            self.tell_of_lost_nodes(&part, &part.lost);
        }
        self.tell_srun(id);
        Ok(())
    }

    fn queue_step(
        &mut self,
        listener: ListenerId,
        caller: &Caller,
        mut request: StepRequest,
    ) -> Result<(), Rejection> {
        let (mut attempts, mut leaders) = (Vec::new(), BTreeSet::new());
        for part in &mut request.parts {
            let job = self.state.job_named(&part.job)?;
            job.require_running()?;
            self.check_ownership(caller, job)?;
            leaders.insert(job.leader());
            if attempts.contains(&job.attempt()) || leaders.len() > 1 {
                let why = "a step's parts must be in different components of one heterogeneous job";
                return Err(RejectionKind::InvalidRequest.because(why));
            }
            attempts.push(job.attempt());
            prune_names(Arc::make_mut(&mut part.shape.resources), job);
        }
        let leader = leaders.pop_first().ok_or(RejectionKind::InvalidJobId)?;
        let waiter = Waiter { request, attempts };
        // An earlier call of the same srun may not yet be known to have failed.
        if let Some(earlier) = self.waiting_steps.earlier_call(leader, &waiter) {
            self.waiting_steps.withdraw(earlier);
            self.send_news(earlier, News::Replaced);
        }
        if self.waiting_steps.count(leader) >= MAX_WAITING_PER_JOB {
            return Err(RejectionKind::StepLimit.because(format!("{MAX_WAITING_PER_JOB} steps wait already")));
        }
        self.waiting_steps.push(leader, listener, waiter);
        Ok(())
    }

    /// Makes, in order of arrival, each waiting step that there is now room for. What one batch has no
    /// time to try is left for the next.
    pub(in crate::machine) fn start_waiting_steps(&mut self) {
        for _ in 0..STARTS_PER_BATCH {
            let Some((listener, waiter)) = self.waiting_steps.next_untried() else { return };
            match self.create_step(listener, &waiter) {
                Ok(()) => self.waiting_steps.withdraw(listener),
                Err(Refusal::Never(rejection)) => {
                    self.waiting_steps.withdraw(listener);
                    self.send_news(listener, News::Refused(rejection));
                }
                Err(Refusal::Busy(why)) => {
                    for untold in self.waiting_steps.defer(listener) {
                        self.send_news(untold, News::Step(StepNews::Waiting(why.clone())));
                    }
                }
            }
        }
    }
}
