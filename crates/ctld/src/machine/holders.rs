//! Allocations without a script, and the srun or salloc that holds each.

use std::hash::{DefaultHasher, Hash, Hasher};

use sluice_model::access::Caller;
use sluice_model::agent::TerminationCause;
use sluice_model::ids::JobId;
use sluice_model::interactive::{JobNews, JobOver, Release};
use sluice_model::job::JobState;
use sluice_model::reason::Reason;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::signal::ExitStatus;
use sluice_model::spec::Holder;
use sluice_model::step::StepNews;

use super::Machine;
use super::ending::{Sequel, verdict_of_exit};
use super::listeners::{ListenerId, News, Subject, Told};
use crate::record::{Ending, JobRecord};
use crate::state::Snapshot;

/// Whether a job lasts only as long as its command.
pub(super) fn needs_holder(job: &JobRecord) -> bool {
    match job.spec.holder.filter(|_| job.ending.is_none() && job.id == job.leader()) {
        Some(Holder::Nobody) => job.is_pending(),
        holder => holder.is_some(),
    }
}

impl Machine {
    fn allocation(&self, caller: &Caller, id: JobId) -> Result<JobRecord, Rejection> {
        let job = self.job(id).and_then(|job| self.job(job.leader())).ok_or(RejectionKind::InvalidJobId)?;
        if job.spec.holder.is_none() {
            return Err(RejectionKind::InvalidRequest.because(format!("job {id} is a batch job")));
        }
        self.state.check_control(caller, &job)?;
        Ok(job.record.clone())
    }

    pub fn attend(&mut self, listener: ListenerId, caller: &Caller, id: JobId) {
        match self.allocation(caller, id) {
            Ok(job) => {
                self.listen(listener, Subject::Job(job.id), Told::Nothing);
                self.news_due.insert(job.id);
            }
            Err(rejection) => self.send_news(listener, News::Refused(rejection)),
        }
    }

    pub fn release_allocation(&mut self, caller: &Caller, release: Release) -> Result<(), Rejection> {
        let job = self.allocation(caller, release.job)?;
        let Release { mut exit, .. } = release;
        if job.ending.is_some() {
            // As for a script, scontrol shows how the command took being ended.
            self.edit_job(job.id, |job| job.ending.iter_mut().for_each(|ending| ending.exit = exit));
        } else if job.is_pending() || release.interrupted {
            self.cancel_allocation(&job, exit);
        } else if !self.end_evicted(job.id, exit, TerminationCause::Finished) {
            let derived = job.running().and_then(|run| run.derived_exit);
            let is_srun_of_one_step = job.spec.holder == Some(Holder::Srun);
            if is_srun_of_one_step && derived == Some(ExitStatus::OUT_OF_MEMORY) {
                exit = ExitStatus::OUT_OF_MEMORY;
            }
            let (state, reason) = verdict_of_exit(exit);
            let ending = Ending { exit, ..Ending::new(state, reason, self.now) };
            self.end_allocation(&job, &ending, TerminationCause::Finished);
        }
        Ok(())
    }

    fn end_allocation(&mut self, job: &JobRecord, ending: &Ending, cause: TerminationCause) {
        let ids: Vec<_> = self.state.components(job).map(|component| component.id).collect();
        ids.into_iter().for_each(|id| self.end_attempt(id, ending.clone(), cause, Sequel::Ends));
    }

    fn cancel_allocation(&mut self, job: &JobRecord, exit: ExitStatus) {
        let cancelled = Ending::new(JobState::Cancelled, Reason::None, self.now);
        let ending = Ending { exit, cancelled_by: Some(job.owner.uid), ..cancelled };
        self.end_allocation(job, &ending, TerminationCause::Cancelled);
    }

    pub(super) fn holder_died(&mut self, id: JobId) {
        if let Some(job) = self.job(id).filter(|job| needs_holder(job)) {
            self.set_note(id, "its srun or salloc died");
            self.cancel_allocation(&job, ExitStatus::SUCCESS);
        }
    }

    pub(super) fn holder_is_overdue(&mut self, id: JobId) {
        let Some(job) = self.job(id).filter(|job| needs_holder(job)) else { return };
        if self.state.components(&job).any(|component| self.state.steps_of(component.id).next().is_some()) {
            return self.await_listener(Subject::Job(id));
        }
        let seconds = self.state.config.steps.inactive_limit.as_secs();
        self.set_note(id, &format!("its srun or salloc was not heard from for {seconds} s"));
        let ending = Ending::new(JobState::Timeout, Reason::InactiveLimit, self.now);
        self.end_allocation(&job, &ending, TerminationCause::Cancelled);
    }

    /// `scontrol notify`, for the holder or else for each srun in the allocation.
    pub(super) fn notify_allocation(&mut self, job: &JobRecord, text: &str) -> Result<(), Rejection> {
        if self.tell(Subject::Job(job.leader()), News::Job(JobNews::Message(text.into()))) {
            return Ok(());
        }
        match self.tell_steps(job.id, &StepNews::Message(text.into())) {
            0 => Err(RejectionKind::Disabled.because("no srun or salloc follows the job")),
            _ => Ok(()),
        }
    }

    /// Returns how many of the job's steps have an srun that listens.
    pub(super) fn tell_steps(&mut self, job: JobId, news: &StepNews) -> usize {
        let steps: Vec<_> = self.state.steps_of(job).map(|step| Subject::Step(step.lead())).collect();
        steps.into_iter().filter(|step| self.tell(*step, News::Step(news.clone()))).count()
    }

    /// Tells each holder whose job has changed what it has not heard.
    pub(super) fn tell_holders(&mut self, snapshot: &Snapshot) {
        for id in std::mem::take(&mut self.news_due) {
            let news = self.job(id).and_then(|job| self.news_for_holder(&job, snapshot));
            news.map(|news| self.tell(Subject::Job(id), News::Job(news)));
        }
    }

    fn news_for_holder(&mut self, job: &crate::state::Job, snapshot: &Snapshot) -> Option<JobNews> {
        let state = &snapshot.state;
        if let Some(Ending { state, cancelled_by, failed_node, .. }) = job.ending.as_deref().cloned() {
            return Some(JobNews::Ended(JobOver { state, cancelled_by, failed_node }));
        }
        let listener = self.listeners.of(Subject::Job(job.id))?;
        let runs = || state.components(job).filter(|part| part.ending.is_none()).map(|part| part.running());
        let no_hold = state.config.agent.prolog_flags.no_hold;
        // A prolog that a step has set off holds up that step alone.
        let is_ready = runs().all(|run| {
            run.is_some_and(|run| {
                !run.is_held_back() && (run.in_prolog.is_empty() || no_hold || run.next_step > 0)
            })
        });
        if !is_ready && listener.told < Told::Started {
            let is_new = std::mem::replace(&mut listener.told, Told::Waiting) == Told::Nothing;
            return is_new.then(|| JobNews::Waiting(snapshot.reason(job).0));
        }
        let mut terms = DefaultHasher::new();
        runs().flatten().for_each(|run| (run.limit_end(), run.nodes.len()).hash(&mut terms));
        listener.told = Told::Started;
        let is_new = std::mem::replace(&mut listener.terms, terms.finish()) != terms.finish();
        is_new.then(|| state.running_jobs(job).ok().map(JobNews::Started))?
    }
}
