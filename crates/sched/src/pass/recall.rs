//! When a job's start need not be sought afresh.

use std::time::Duration;

use sluice_model::ids::JobId;
use sluice_model::time::Timestamp;

use super::{Pass, Plan, World, expecting};
use crate::outlook::PlannedStart;
use crate::placement::Part;
use crate::queue::ClassId;
use crate::timeline::Job;

/// For this long after its submission a job's plan follows every change, as its user may be watching.
const SETTLING_TIME: Duration = Duration::from_secs(600);
/// A search looks at every node. On more than these, one for each new job ahead would hold up every start.
const MOST_NODES_FOR_SETTLING: usize = 500;

impl Pass {
    /// An earlier plan that is kept as it is, although an early end may have made room sooner.
    ///
    /// The first job of a partition always moves up. If all behind it did too, they would close the gaps
    /// that short jobs backfill into, for starts that mostly move again before they come. A job whose plan is
    /// held still starts as soon as it fits.
    pub(super) fn held_plan(
        &mut self,
        id: JobId,
        earlier: Option<&Plan>,
        from: Timestamp,
        job: &Job<'_>,
        world: World<'_>,
    ) -> Option<(Timestamp, Vec<Part>)> {
        let plan = earlier.filter(|plan| plan.start > from)?;
        let is_first = !self.partitions_planned.contains(&world.queue.classes[&plan.class].partition);
        let is_settling = world.cluster.nodes.len() <= MOST_NODES_FOR_SETTLING
            && world.queue.jobs[&id].standing.waited(world.now) < SETTLING_TIME;
        if is_first || is_settling {
            return None;
        }
        self.timeline.look_at(&plan.parts, world.cluster, world.now);
        self.is_free(&plan.parts, plan.start, job, world).then(|| (plan.start, plan.parts.clone()))
    }

    /// Gives a job the guess made for the last one like it, if that was beyond the window and nothing has
    /// been planned since. It spares a queue of jobs without limits a search for each.
    pub(super) fn guess_alike(&mut self, id: JobId, class: ClassId, job: &Job<'_>, world: World<'_>) -> bool {
        let guess = self.guesses.get(&(world.queue.classes[&class].shape_id, job.limit));
        let guess = guess.filter(|_| !expecting::is_overdue(id, world));
        guess.inspect(|guess| _ = self.planned.insert(id, PlannedStart::clone(guess))).is_some()
    }

    pub(super) fn note_plan(
        &mut self,
        id: JobId,
        class: ClassId,
        job: &Job<'_>,
        is_kept: bool,
        world: World<'_>,
    ) {
        let class = &world.queue.classes[&class];
        if is_kept {
            self.partitions_planned.insert(class.partition);
            return self.guesses.clear();
        }
        let is_impersonal = job.demand.waiver.is_none()
            && !job.demand.counts.exclusive_user
            && world.cluster.kept_for_a_user.is_clear();
        let is_beyond = |guess: &&PlannedStart| guess.start > world.now + world.policy.backfill_window;
        if let Some(guess) = self.planned.get(&id).filter(is_beyond).filter(|_| is_impersonal) {
            self.guesses.insert((class.shape_id, job.limit), guess.clone());
        }
    }
}
