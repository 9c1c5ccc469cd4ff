//! Starts a job from deep in the queue without planning those ahead, where no plan could be in its way.
//!
//! Planning a job looks at every node, so on a large cluster the plans ahead take far longer than a start should.

use super::{Decision, Pass, World};
use crate::heads::{Askers, Head};
use crate::placement::Part;
use crate::profile::Profile;
use crate::timeline::span;

/// On fewer nodes, planning costs no more than this does.
const FEWEST_NODES: usize = 16;
/// If more classes than this could use the room, one of them is near the front anyway.
const MAX_CLASSES: usize = 4096;

impl Pass {
    /// The start that the pass would come to after planning, if it can be told without.
    pub(super) fn start_aside(&mut self, world: World<'_>) -> Option<Decision> {
        let applies = world.cluster.nodes.len() >= FEWEST_NODES
            && world.policy.backfill
            && !world.policy.learns_run_times
            && world.is_plain()
            && world.queue.heterogeneous.is_empty();
        applies.then_some(())?;
        let (mut fitting, mut classes) = (Vec::new(), 0);
        for askers in world.queue.heads.shapes.values() {
            if self.may_fit(askers, world) {
                fitting.push(askers);
                classes += askers.classes.len();
                (classes <= MAX_CLASSES).then_some(())?;
            }
        }
        let (rank, id) = self.first_not_held(&fitting, world)?;
        world.queue.classes[&id].resources.licenses.is_none().then_some(())?;
        let decision = self.try_start(rank.job, id, world)?;
        let job = &world.queue.jobs[&rank.job].standing;
        // How far a limit is cut short depends on the plans.
        job.least_limit.is_none().then_some(())?;

        let end = span(world.now, decision.limit).end;
        let most_free =
            |part: &Part| Profile::of(&world.cluster.nodes[part.node], world.now).steps_from(end)[0].free;
        let room = Vec::from_iter(
            decision.parts.iter().map(|part| (&world.cluster.nodes[part.node], most_free(part))),
        );
        let could_use_it = |askers: &&Askers| {
            let demand =
                askers.sample().and_then(|(class, _)| world.queue.classes[&class].demand.as_ref().ok());
            demand.is_some_and(|demand| room.iter().any(|(node, free)| demand.counts.least_fits(node, free)))
        };
        let rivals = Vec::from_iter(world.queue.heads.shapes.values().filter(could_use_it));
        (rivals.iter().map(|askers| askers.classes.len()).sum::<usize>() <= MAX_CLASSES).then_some(())?;
        // One that waits for licences is held now, and planned all the same.
        let is_ahead = |pass: &mut Self, other| {
            pass.walk.next_in(other, world.queue).is_some_and(|next| next < rank)
                && (world.queue.classes[&other].resources.licenses.is_some()
                    || !pass.is_all_held(other, world))
        };
        let is_contested =
            rivals.iter().flat_map(|askers| &askers.classes).any(|other| is_ahead(self, *other));
        (!is_contested).then_some(())?;
        // A limit can move the job to other nodes, whose rivals have not been looked at.
        let nodes_of = |decision: &Decision| Vec::from_iter(decision.parts.iter().map(|part| part.node));
        let uncontested = nodes_of(&decision);
        self.within_limits(decision, world).filter(|decision| nodes_of(decision) == uncontested)
    }

    fn first_not_held(&mut self, shapes: &[&Askers], world: World<'_>) -> Option<Head> {
        let mut first = None;
        for &class in shapes.iter().flat_map(|askers| &askers.classes) {
            let next = self.walk.next_in(class, world.queue).map(|rank| (rank, class));
            if next.is_some_and(|next| first.is_none_or(|first| next < first))
                && !self.is_all_held(class, world)
            {
                first = next;
            }
        }
        first
    }
}
