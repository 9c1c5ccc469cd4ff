//! Limits at submission, the turns in which jobs gain age, and ending jobs whose budget is spent.

use std::sync::Arc;

use sluice_model::access::{Action, Caller};
use sluice_model::command::JobChanges;
use sluice_model::ids::JobId;
use sluice_model::job::JobState;
use sluice_model::licenses::{License, Licenses};
use sluice_model::reason::Reason;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::MailEvent;
use sluice_model::time::Timestamp;
use sluice_sched::limits::{Request, Submitted};

use super::Machine;
use crate::record::{Ending, JobRecord};
use crate::state::Job;

impl Machine {
    /// Refuses the components of a job, or `tasks` tasks of one, if too many would then be submitted.
    pub(super) fn check_submit_limits(
        &self,
        jobs: &[JobRecord],
        tasks: u32,
        replaced: Option<JobId>,
    ) -> Result<(), Rejection> {
        if !self.state.rules.are_in_force() {
            return Ok(());
        }
        let jobs: Vec<_> =
            jobs.iter().map(|job| Submitted { tasks, ..self.state.submitted(job, self.now) }).collect();
        self.scheduler
            .books()
            .refusal_to_submit(&jobs, replaced)
            .map_or(Ok(()), |refusal| Err(refusal.rejection()))
    }

    /// As in Slurm, even without `DenyOnLimit`. A component with a choice of partitions is left out.
    pub(super) fn check_limits_together(&mut self, jobs: &[JobRecord]) -> Result<(), Rejection> {
        if jobs.len() < 2 || !self.state.rules.are_in_force() {
            return Ok(());
        }
        let sized = |job: &JobRecord| {
            let [name] = job.partitions() else { return None };
            let subject = self.state.rules.subject(job.owner.uid, self.state.charge(job), name);
            Some((
                subject,
                self.scheduler.assess(&job.spec.resources, name)?.size,
                self.state.time_limit(job),
            ))
        };
        let sizes: Vec<_> = jobs.iter().filter_map(sized).collect();
        let requests: Vec<_> = sizes
            .iter()
            .map(|(subject, size, limit)| Request {
                subject: *subject,
                tres: &size.tres,
                limit: *limit,
                nodes: None,
            })
            .collect();
        self.scheduler.books().refusal_together(&requests).map_or(Ok(()), |refusal| Err(refusal.rejection()))
    }

    /// To requeue a job that has ended is to submit it again.
    pub(super) fn check_resubmission(&self, caller: &Caller, job: &JobRecord) -> Result<(), Rejection> {
        if self.may(caller, Action::OverrideJob) {
            return Ok(());
        }
        let waiting = |job: &JobRecord| JobRecord { run: None, ending: None, ..job.clone() };
        let ended = self.fellows(job).into_iter().filter(|other| other.ending.is_some());
        let jobs: Vec<_> = ended.map(|other| waiting(&other)).chain([waiting(job)]).collect();
        self.check_submit_limits(&jobs, job.task_count(), None)
    }

    /// `DenyOnLimit`: refuses a job that would pass a limit in each of its partitions even if it ran alone.
    /// One without a time limit gets the longest that it could have.
    pub(super) fn deny_on_limit(&mut self, job: &mut JobRecord) -> Result<(), Rejection> {
        if !self.state.rules.are_in_force() {
            return Ok(());
        }
        let (charge, limit, mut first) = (self.state.charge(job), self.state.time_limit(job), None);
        for name in &job.spec.partitions {
            let subject = self.state.rules.subject(job.owner.uid, charge, name);
            let assessed = self.scheduler.assess(&job.spec.resources, name);
            let Some(assessed) = assessed.filter(|_| self.state.rules.denies_on_limit(&subject)) else {
                return Ok(());
            };
            let (books, request) =
                (self.scheduler.books(), Request { subject, tres: &assessed.size.tres, limit, nodes: None });
            let Some(refusal) = books.refusal_alone(&request) else { return Ok(()) };
            let suffices = |longest: &_| job.spec.time_limit.is_none() && job.spec.time_min <= Some(*longest);
            if let Some(longest) = books.longest_alone(&request).filter(suffices) {
                Arc::make_mut(&mut job.spec).time_limit = Some(longest);
                return Ok(());
            }
            first.get_or_insert(refusal);
        }
        first.map_or(Ok(()), |refusal| Err(refusal.rejection()))
    }

    /// What limits have to say of a change that scontrol makes to a job, and the licences of one that runs.
    pub(super) fn check_changed_limits(
        &mut self,
        caller: &Caller,
        old: &Job,
        new: &mut JobRecord,
        changes: &JobChanges,
    ) -> Result<(), Rejection> {
        if !old.is_pending() {
            return changes
                .licenses
                .as_ref()
                .map_or(Ok(()), |list| self.relicense(caller, new, list.items.first()));
        }
        self.check_submit_limits(std::slice::from_ref(new), new.task_count(), Some(old.id))?;
        let terms =
            |job: &JobRecord| (self.state.charge(job), job.spec.time_limit, job.spec.partitions.clone());
        let is_changed = terms(old) != terms(new) || old.spec.resources != new.spec.resources;
        if is_changed && !self.may(caller, Action::OverrideJob) { self.deny_on_limit(new) } else { Ok(()) }
    }

    fn relicense(
        &self,
        caller: &Caller,
        job: &mut JobRecord,
        wanted: Option<&Licenses>,
    ) -> Result<(), Rejection> {
        self.check(caller, Action::OverrideJob)?;
        Arc::make_mut(&mut Arc::make_mut(&mut job.spec).resources).licenses = wanted.cloned().map(Box::new);
        let resources = &*self.state.held_resources(job);
        self.check_licenses(resources)?;
        let run = job.run.as_deref_mut().ok_or(RejectionKind::JobNotRunning)?;
        let mut ledger = self.scheduler.books().ledger().clone();
        ledger.post_licenses(
            &License::all_in(&run.allocated).collect::<Vec<_>>(),
            &resources.reservations,
            -1,
        );
        let choice = ledger.free_licenses(resources, &(self.now..run.limit_end()));
        let choice =
            choice.map_err(|shortage| RejectionKind::InvalidLicenses.because(shortage.to_string()))?;
        run.allocated = self.billed(&run.granted(), choice, &run.partition);
        Ok(())
    }

    /// Brings what a waiting job has from its QOS and association up to date.
    pub(super) fn apply_terms(&self, job: &mut JobRecord) {
        if self.new_waivers(&job.spec).is_some() {
            self.waive_node_limits(Arc::make_mut(&mut job.spec));
        }
    }

    /// Lets an eligible job gain age, unless as many do as its limits allow.
    pub(super) fn settle_accrual(&self, job: &mut JobRecord) {
        // After a restart, it must not take the place of one that has yet to be read in.
        let keeps_waiting =
            || job.accrues_from == Some(Timestamp::NEVER) && !self.state.jobs.contains_key(&job.id);
        let may_accrue = || {
            !self.state.rules.are_in_force()
                || (!keeps_waiting()
                    && self.scheduler.books().may_accrue(job.id, job.owner.uid, self.state.charge(job)))
        };
        job.accrues_from = match job.eligible.filter(|since| *since <= self.now) {
            None => None,
            Some(_) if may_accrue() => job.accrues_from.map(|from| from.min(self.now)),
            Some(_) => Some(Timestamp::NEVER),
        };
    }

    pub(super) fn count_for_limits(&mut self, job: &Job) {
        if self.state.rules.are_in_force() {
            let submitted = job.ending.is_none();
            self.scheduler.set_submitted(job.id, submitted.then(|| self.state.submitted(job, self.now)));
        }
        if job.occupation().is_none() {
            self.scheduler.release_licenses(job.id);
        } else if let Some(asked) = job.spec.resources.licenses.as_ref().filter(|_| job.running().is_none()) {
            // A requeued job no longer says which of its alternatives it had.
            let given = job.run.as_ref().map(|run| License::all_in(&run.allocated).collect());
            let held = given.unwrap_or_else(|| asked.terms.clone());
            self.scheduler.restore_licenses(job.id, held, &self.state.held_resources(job));
        }
    }

    /// Does what limits have made due.
    pub(super) fn enforce_limits(&mut self) {
        for (id, refusal) in self.scheduler.overdrawn(self.now) {
            let Some(job) = self.job(id).filter(|job| job.running().is_some()) else { continue };
            self.mail(&job, MailEvent::TimeLimit);
            self.edit_job(id, |job| job.note = Some(refusal.to_string()));
            self.end(id, Ending::new(JobState::Timeout, Reason::TimeLimit, self.now));
        }
    }
}
