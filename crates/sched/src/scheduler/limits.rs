//! What the scheduler is told for the sake of limits and licences, and when they need it to wake.

use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::licenses::License;
use sluice_model::resources::Resources;
use sluice_model::time::Timestamp;

use super::Scheduler;
use crate::fair_share::fair_shares;
use crate::limits::{Books, LimitRefusal, Rules, Submitted};
use crate::priority::{Rank, Standing};
use crate::queue::ClassId;

impl Scheduler {
    pub fn books(&self) -> &Books {
        &self.books
    }

    pub fn set_submitted(&mut self, job: JobId, submitted: Option<Submitted>) {
        self.books.set_submitted(job, submitted);
    }

    pub fn next_to_accrue(&mut self) -> Option<JobId> {
        self.books.next_to_accrue()
    }

    /// Counts the licences of a job that had ended, but was not cleaned up, when this scheduler was made.
    pub fn restore_licenses(&mut self, job: JobId, licenses: Vec<License>, asked: &Arc<Resources>) {
        self.books.restore_lease(job, licenses, asked, self.as_of);
    }

    /// Gives back a job's licences, once none of its processes is left.
    pub fn release_licenses(&mut self, job: JobId) {
        if self.books.set_lease(job, None) {
            self.spoil_pass();
        }
    }

    /// The running jobs that have exhausted a budget. The caller must end them.
    pub fn overdrawn(&mut self, now: Timestamp) -> Vec<(JobId, LimitRefusal)> {
        self.books.audit(&self.running, &self.tally.usage, now, self.policy.limits.review_period)
    }

    pub(super) fn compile_limits(&mut self, now: Timestamp) {
        let cluster = &self.cluster;
        let total = |partition: Option<usize>| match partition {
            Some(index) => self.priorities.partitions[index].total.clone(),
            None => {
                let total = cluster.tres_of(0..cluster.nodes.len());
                sluice_model::tres::Tres { billing: total.cpus, ..total }
            }
        };
        let rules =
            Rules::new(self.policy.limits.enforcement, self.accounts.clone(), &cluster.partitions, total);
        self.books.set_rules(rules, &self.running, now);
        self.thresholds_due = self.books.rules.has_thresholds.then_some(now);
    }

    /// Follows a change of a running job, which `was_running` before it.
    pub(super) fn count_running(&mut self, id: JobId, was_running: bool, now: Timestamp) {
        let (job, is_bound) = (self.running.get(&id), self.books.rules.are_in_force());
        let mut is_freed = was_running && is_bound;
        self.books.set_running(id, job);
        if let Some(job) = job {
            self.limits_are_tighter |= is_bound || job.resources.licenses.is_some();
            is_freed |= self.books.set_lease(id, Some(job));
            // A budget that is spent already brings the audit forward.
            let _ = self.books.watch(job, &self.tally.usage, now, self.policy.limits.review_period);
        }
        if is_freed {
            self.spoil_pass();
        }
    }

    /// `MaxWall` is all that tells one job of a class from another for good, so those beyond it stay out.
    pub(super) fn is_within_wall(&self, job: &Standing, class: ClassId) -> bool {
        let (rules, partition) = (&self.books.rules, self.queue.classes[&class].partition);
        let subject = || rules.subject(job.user, job.charge, &self.cluster.partitions[partition].name);
        !rules.are_in_force() || !rules.is_too_long(&subject(), self.priorities.limit(job, partition))
    }

    pub(super) fn stands_aside(&self, rank: Rank, class: ClassId) -> bool {
        self.pass.as_ref().is_some_and(|pass| pass.stands_aside(rank, class, world!(self, self.as_of)))
    }

    /// When the pass is made afresh because time has run down the minutes, or the usage, that hold a job.
    pub(super) fn limit_review(&self) -> Option<Timestamp> {
        let holds = self.pass.as_ref().is_some_and(|pass| pass.limited.has_held_a_job);
        let minutes = (holds && self.books.rules.counts_minutes)
            .then(|| self.planned_at + self.policy.limits.review_period);
        minutes.into_iter().chain(self.thresholds_due).min()
    }

    pub(super) fn review_limits(&mut self, now: Timestamp) {
        self.books.advance(now);
        let is_tighter = std::mem::take(&mut self.limits_are_tighter);
        let has_idle_plan = is_tighter
            && self.pass.as_ref().is_some_and(|pass| pass.has_plan_for_held_job(world!(self, now)));
        if has_idle_plan || self.limit_review().is_some_and(|due| due <= now) {
            self.spoil_pass();
        }
        if self.thresholds_due.is_some_and(|due| due <= now) {
            let all = fair_shares(&self.policy.priority, &self.accounts, &self.tally.usage, now);
            self.books.set_fair_shares(all.into_iter().map(|(id, standing)| (id, standing.factor)).collect());
            self.thresholds_due = Some(now + self.policy.limits.review_period);
        }
    }
}
