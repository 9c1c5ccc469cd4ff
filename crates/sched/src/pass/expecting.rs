//! Backfill by expected run times, which stops behind a job that has waited long.

use sluice_model::ids::JobId;
use sluice_model::time::TimeLimit;

use super::{Decision, Pass, World};
use crate::queue::ClassId;
use crate::run_times::PATIENCE;
use crate::timeline::span;

pub(super) fn is_overdue(job: JobId, world: World<'_>) -> bool {
    world.policy.learns_run_times && world.queue.jobs[&job].standing.waited(world.now) >= PATIENCE
}

impl Pass {
    /// Whether a job may start if only its expected run, and not its limit, ends before the plans ahead.
    /// The depth of the plan bounds how many jobs are tried so.
    fn trusts_expectations(&self, world: World<'_>) -> bool {
        !self.passed_an_overdue_job && self.may_plan_more(world.policy)
    }

    pub(super) fn note_patience(&mut self, job: JobId, world: World<'_>) {
        self.passed_an_overdue_job |= is_overdue(job, world);
    }

    /// The shortest gap that a job with this limit might start in.
    pub(super) fn shortest_gap(&self, limit: TimeLimit, world: World<'_>) -> TimeLimit {
        let is_learned = world.policy.learns_run_times && self.trusts_expectations(world);
        if is_learned { limit.min(TimeLimit(1)) } else { limit }
    }

    /// Starts a job with its whole limit in a gap that only its expected run fits.
    pub(super) fn try_start_as_expected(
        &mut self,
        job: JobId,
        class: ClassId,
        limit: TimeLimit,
        world: World<'_>,
    ) -> Option<Decision> {
        let standing = &world.queue.jobs[&job].standing;
        let run = standing.expectation?.run;
        if run >= limit || !self.trusts_expectations(world) {
            return None;
        }
        let parts = self.place_now(class, Some(standing.user), run, world)?;
        // A reservation, unlike a plan, is kept clear for the whole limit.
        let demand = world.queue.classes[&class].demand.as_ref().ok()?;
        let is_clear = world.cluster.calendar.admits(demand, &parts, &span(world.now, limit));
        is_clear.then_some(Decision { job, class, parts, limit })
    }
}
