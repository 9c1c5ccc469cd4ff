//! Runs the passes: the next start, the planning that no start depends on, and when to wake for either.

use std::time::Duration;

use sluice_model::allocation::Allocation;
use sluice_model::time::{TimeLimit, Timestamp};

use super::{Scheduler, Start};
use crate::pass::{Pass, World};
use crate::placement::Part;
use crate::priority::Standing;
use crate::queue::ClassId;
use crate::timeline::span;

/// The work done before the caller gets a turn: a few milliseconds.
pub(super) const SLICE: usize = 100_000;
/// While events keep spoiling the plan, how often it is finished just to show expected starts.
const PLAN_PAUSE: Duration = Duration::from_millis(500);
/// Expected starts are worked out once a pass has lasted a millisecond for every so many nodes.
const NODES_PER_CALM_MS: u64 = 20;

impl Scheduler {
    /// Brings what is derived up to date, and lends the pass with what it reads.
    pub(super) fn current_pass(&mut self, now: Timestamp) -> (&mut Pass, World<'_>) {
        self.as_of = now;
        self.refresh_classes();
        self.refresh_priorities(now);
        if self.renewal().into_iter().chain(self.recheck()).any(|due| due <= now) {
            self.spoil_pass();
        }
        let pass = self.pass.get_or_insert_with(|| {
            (self.planned_at, self.planned_is_current) = (now, false);
            // A plan for many nodes takes long, and the next ending would most likely spoil it.
            let calm = Duration::from_millis(self.cluster.nodes.len() as u64 / NODES_PER_CALM_MS);
            if now < self.shown_at + self.policy.backfill_interval {
                self.next_planning = self.next_planning.max(now + calm);
            }
            Pass::new(&self.queue, &self.policy, std::mem::take(&mut self.plans))
        });
        (pass, world!(self, now))
    }

    /// When a finished plan is made again, since jobs run past their limits and the window moves.
    fn renewal(&self) -> Option<Timestamp> {
        let is_idle =
            self.pass.as_ref().is_some_and(|pass| !pass.planned.is_empty() && !pass.may_find_a_start());
        (is_idle && self.planned_is_current)
            .then(|| self.planned_at + self.policy.backfill_interval.max(PLAN_PAUSE))
    }

    /// The next job to start. It leaves the queue, and the caller must [`Self::hold`] its allocation before
    /// asking again. After `None`, [`Self::next_wakeup`] says when there may be more.
    ///
    /// The components of a heterogeneous job come one after another, and the caller must take them all
    /// before it changes anything else.
    pub fn next_start(&mut self, now: Timestamp) -> Option<Start> {
        if self.starting.is_empty() {
            self.starting = self.start_on_earmark(now).into_iter().flatten().rev().collect();
        }
        if self.starting.is_empty() {
            self.review_limits(now);
            let (pass, world) = self.current_pass(now);
            let Some(decisions) = pass.next_start(world, SLICE) else {
                pass.work = 0;
                return None;
            };
            self.starting.extend(decisions.into_iter().rev());
        }
        let decision = self.starting.pop()?;
        let (pass, world) = self.current_pass(now);
        let licenses = pass.licenses_for(&decision, world);
        pass.note_start(&decision, world);
        let start = describe(
            &world.queue.jobs[&decision.job].standing,
            now,
            decision.class,
            &decision.parts,
            decision.limit,
            world,
        );
        self.dequeue(decision.job);
        Some(Start { licenses, ..start })
    }

    /// Does a slice of the planning that no start depends on. True if expected starts have changed.
    pub fn plan_ahead(&mut self, now: Timestamp) -> bool {
        if self.pass.is_none() || self.planned_is_current || now < self.next_planning {
            return false;
        }
        let (pass, world) = self.current_pass(now);
        if pass.may_find_a_start() {
            return false;
        }
        pass.plan_ahead(world, SLICE / 10);
        let work = std::mem::take(&mut pass.work);
        if pass.has_plans_to_make(world.policy) {
            return false;
        }
        let fresh = pass.planned.clone();
        (self.planned_is_current, self.planned_at, self.shown_at) = (true, now, now);
        let changed = fresh != *self.planned;
        self.planned = fresh.into();
        if work > 0 {
            self.next_planning = now + PLAN_PAUSE;
        }
        changed
    }

    /// Whether [`Self::next_start`] stopped before it had looked at every job that might start.
    pub fn may_find_a_start(&self) -> bool {
        self.pass.as_ref().is_none_or(Pass::may_find_a_start)
    }

    /// When [`Self::next_start`] and [`Self::plan_ahead`] next have work, if nothing else happens.
    pub fn next_wakeup(&self, now: Timestamp) -> Option<Timestamp> {
        if self.may_find_a_start() {
            return Some(now);
        }
        let planning = (!self.planned_is_current).then_some(self.next_planning);
        let aging = self.priorities.next_calculation().filter(|_| !self.queue.jobs.is_empty());
        [planning, aging, self.renewal(), self.recheck(), self.limit_review(), self.books.next_audit()]
            .into_iter()
            .flatten()
            .min()
    }
}

pub(super) fn describe(
    job: &Standing,
    at: Timestamp,
    class: ClassId,
    parts: &[Part],
    limit: TimeLimit,
    world: World<'_>,
) -> Start {
    let class = &world.queue.classes[&class];
    let shares = parts.iter().map(|part| part.pick(&world.cluster.nodes[part.node]));
    let calendar = &world.cluster.calendar;
    let demand = class.demand.as_ref().ok().filter(|_| !class.resources.reservations.is_empty());
    let pool = demand.and_then(|demand| calendar.pool_of(demand, parts, &span(at, limit)));
    Start {
        reservation: pool.and_then(|pool| calendar.reservation(pool.permit)).cloned(),
        job: job.job,
        at,
        partition: world.cluster.partitions[class.partition].name.clone(),
        size: class.size.clone(),
        allocation: Allocation { shares: shares.collect() },
        licenses: Vec::new(),
        limit,
        priority: world.priorities.priority(job, &class.size, class.partition),
    }
}
