//! Requests for steps, from their arrival until there is room. They are not stored: srun asks again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sluice_model::access::Caller;
use sluice_model::agent::StepOfAttempt;
use sluice_model::ids::{AttemptId, JobId, RequestId, StepId};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::step::{StepNews, StepRequest};
use sluice_sched::step::Refusal;

use super::creation::check_form;
use crate::machine::Machine;
use crate::machine::listeners::{ListenerId, News, Subject, Told};
use crate::record::JobRecord;

/// Far more sruns than one host can run.
const MAX_WAITING_PER_JOB: usize = 100_000;

pub(super) struct Waiter {
    pub request: StepRequest,
    /// One for each part.
    pub attempts: Vec<AttemptId>,
    has_been_told: bool,
}

impl Waiter {
    fn asks_the_same(&self, other: &Self) -> bool {
        let mut pairs = self.request.parts.iter().zip(&other.request.parts);
        self.attempts == other.attempts
            && pairs.all(|(own, other)| own.ports == other.ports && own.shape == other.shape)
    }
}

/// Jobs are named by their first component.
#[derive(Default)]
pub(in crate::machine) struct WaitingSteps {
    queues: HashMap<JobId, BTreeMap<ListenerId, Waiter>>,
    jobs: HashMap<ListenerId, JobId>,
    /// Jobs in which something has changed since their queue was last tried.
    woken: BTreeSet<JobId>,
}

impl WaitingSteps {
    pub fn wake(&mut self, job: JobId) {
        self.woken.extend(self.queues.contains_key(&job).then_some(job));
    }

    pub fn wake_all(&mut self) {
        self.woken.extend(self.queues.keys());
    }

    pub fn withdraw(&mut self, listener: ListenerId) {
        let Some(job) = self.jobs.remove(&listener) else { return };
        self.queues.get_mut(&job).map(|queue| queue.remove(&listener));
        if self.queues.get(&job).is_some_and(BTreeMap::is_empty) {
            self.queues.remove(&job);
        }
    }
}

impl Machine {
    /// The step is made when the batch ends, behind those that were waiting already.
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
        request: StepRequest,
    ) -> Result<(), Rejection> {
        let (mut attempts, mut leaders) = (Vec::new(), BTreeSet::new());
        for part in &request.parts {
            let job = self.state.job_named(&part.job)?;
            job.require_running()?;
            self.check_ownership(caller, job)?;
            leaders.insert(job.leader());
            if attempts.contains(&job.attempt()) || leaders.len() > 1 {
                let why = "a step's parts must be in different components of one heterogeneous job";
                return Err(RejectionKind::InvalidRequest.because(why));
            }
            attempts.push(job.attempt());
        }
        let leader = leaders.pop_first().ok_or(RejectionKind::InvalidJobId)?;
        // An earlier call of the same srun may not yet be known to have failed.
        let mut queued = self.waiting_steps.queues.get(&leader).into_iter().flatten();
        let is_earlier =
            |waiter: &Waiter| waiter.request.request == request.request && waiter.request.key == request.key;
        if let Some((&earlier, _)) = queued.find(|(_, waiter)| is_earlier(waiter)) {
            self.waiting_steps.withdraw(earlier);
            self.send_news(earlier, News::Replaced);
        }
        let waiting = &mut self.waiting_steps;
        let queue = waiting.queues.entry(leader).or_default();
        if queue.len() >= MAX_WAITING_PER_JOB {
            return Err(RejectionKind::StepLimit.because(format!("{MAX_WAITING_PER_JOB} steps wait already")));
        }
        queue.insert(listener, Waiter { request, attempts, has_been_told: false });
        waiting.jobs.insert(listener, leader);
        waiting.wake(leader);
        Ok(())
    }

    /// Makes, in order of arrival, each waiting step that there is now room for.
    pub(in crate::machine) fn start_waiting_steps(&mut self) {
        for job in std::mem::take(&mut self.waiting_steps.woken) {
            let Some(mut queue) = self.waiting_steps.queues.remove(&job) else { continue };
            for listener in self.try_queue(&mut queue) {
                queue.remove(&listener);
                self.waiting_steps.jobs.remove(&listener);
            }
            self.waiting_steps.queues.extend((!queue.is_empty()).then_some((job, queue)));
        }
    }

    /// Returns those that wait no longer.
    fn try_queue(&mut self, queue: &mut BTreeMap<ListenerId, Waiter>) -> Vec<ListenerId> {
        let mut settled = Vec::new();
        // One refusal answers for the like requests behind it.
        let mut busy: Vec<(&Waiter, String)> = Vec::new();
        for (&listener, waiter) in queue {
            let known = busy.iter().position(|(ahead, _)| ahead.asks_the_same(waiter));
            let why = match known.ok_or_else(|| self.create_step(listener, waiter)) {
                Ok(_) if waiter.has_been_told => continue,
                Ok(at) => busy[at].1.clone(),
                Err(Err(Refusal::Busy(why))) => why,
                Err(outcome) => {
                    if let Err(Refusal::Never(rejection)) = outcome {
                        self.send_news(listener, News::Refused(rejection));
                    }
                    settled.push(listener);
                    continue;
                }
            };
            if !std::mem::replace(&mut waiter.has_been_told, true) {
                self.send_news(listener, News::Step(StepNews::Waiting(why.clone())));
            }
            busy.extend(known.is_none().then_some((&*waiter, why)));
        }
        settled
    }
}
