//! Which job a pass looks at next. It meets lanes and classes only as it comes to them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Bound::{Excluded, Unbounded};

use super::{Pass, World};
use crate::heads::{Head, LaneKey};
use crate::priority::Rank;
use crate::queue::{ClassId, Queue};

/// About how many classes can be met in the time that it takes to pass over one job.
const MEETINGS_PER_STEP: usize = 32;

#[derive(Default)]
pub struct Walk {
    /// The next job of each class that has been met, in order, and the same by class.
    next: BTreeSet<Head>,
    next_of: HashMap<ClassId, Option<Rank>>,
    /// The last lane that was come to, and all that were.
    reached: Option<(Head, LaneKey)>,
    entered: HashSet<LaneKey>,
    /// For each of those, a place that no class which is yet to be met comes before.
    places: BTreeSet<(Head, LaneKey)>,
    /// The jobs that were passed over after the last plan.
    steps_past_plans: usize,
    /// Only the classes that have been met still matter.
    is_narrowed: bool,
    pub is_over: bool,
}

impl Walk {
    pub fn next_in(&self, id: ClassId, queue: &Queue) -> Option<Rank> {
        let unmet = || {
            let class = &queue.classes[&id];
            class.jobs.first().copied().filter(|_| class.demand.is_ok())
        };
        self.next_of.get(&id).copied().unwrap_or_else(unmet)
    }

    /// With `None`, the class is done with.
    pub fn point_at(&mut self, class: ClassId, rank: Option<Rank>) {
        if let Some(Some(old)) = self.next_of.insert(class, rank) {
            self.next.remove(&(old, class));
        }
        self.next.extend(rank.map(|rank| (rank, class)));
    }

    pub fn move_past(&mut self, rank: Rank, class: ClassId, queue: &Queue) {
        let following = queue.classes[&class].jobs.range((Excluded(rank), Unbounded)).next();
        self.point_at(class, following.copied());
    }

    fn meet(&mut self, class: ClassId, queue: &Queue) {
        if !self.next_of.contains_key(&class) {
            self.point_at(class, self.next_in(class, queue));
        }
    }

    /// For a job that is in the queue by now.
    pub fn admit(&mut self, rank: Rank, class: ClassId, queue: &Queue) {
        self.point_at(class, self.next_in(class, queue).into_iter().chain([rank]).min());
        self.is_over = false;
        self.follow_lane(rank, class, queue);
    }

    /// A new job, even one that cannot run, may have taken its lane to a place that the walk has passed.
    pub fn follow_lane(&mut self, rank: Rank, class: ClassId, queue: &Queue) {
        let key = queue.classes[&class].lane();
        if Some(((rank, class), key)) <= self.reached && !self.is_narrowed && self.entered.insert(key) {
            self.places.insert(((rank, class), key));
        }
    }

    pub fn dismiss(&mut self, rank: Rank, class: ClassId, queue: &Queue) {
        if self.next_of.get(&class) == Some(&Some(rank)) {
            self.move_past(rank, class, queue);
        }
    }

    /// Meets the class at a lane's place, and moves the place on.
    fn advance(&mut self, (place, key): (Head, LaneKey), queue: &Queue) {
        let mut rest =
            queue.heads.lanes.get(&key).into_iter().flat_map(|lane| lane.heads.range(place..)).peekable();
        if rest.next_if_eq(&&place).is_some() {
            self.meet(place.1, queue);
        }
        self.places.extend(rest.next().map(|head| (*head, key)));
    }
}

impl Pass {
    /// The best ranked job that has not been passed over.
    pub(super) fn first(&mut self, world: World<'_>) -> Option<Head> {
        let (walk, firsts) = (&mut self.walk, &world.queue.heads.firsts);
        loop {
            let met = walk.next.first().copied();
            let lane = firsts.range((walk.reached.map_or(Unbounded, Excluded), Unbounded)).next();
            let (lane, place) = (lane.copied().filter(|_| !walk.is_narrowed), walk.places.first().copied());
            let nearest = lane.into_iter().chain(place).min();
            let Some(nearest) = nearest.filter(|(head, _)| met.is_none_or(|met| *head < met)) else {
                walk.is_over = met.is_none();
                return met;
            };
            if Some(nearest) == place {
                walk.places.pop_first();
                walk.advance(nearest, world.queue);
                continue;
            }
            walk.reached = lane;
            if walk.entered.insert(nearest.1) {
                // A heterogeneous job has its turn at one rank only, which may be in a lane that is held.
                match world.queue.heterogeneous.is_empty() && world.holds_lane(nearest.1) {
                    true => self.limited.has_held_a_job = true,
                    false => walk.advance(nearest, world.queue),
                }
            }
        }
    }

    /// Once no more jobs are planned, those of a shape that has no room now need not be walked past.
    ///
    /// That means meeting every class of the other shapes, so it waits until walking on has cost as much.
    pub(super) fn narrow(&mut self, world: World<'_>) {
        if self.walk.is_narrowed || self.may_plan_more(world.policy) || !world.is_plain() {
            return;
        }
        self.walk.steps_past_plans += 1;
        if self.walk.steps_past_plans * MEETINGS_PER_STEP < world.queue.heads.count {
            return;
        }
        for askers in world.queue.heads.shapes.values() {
            if self.may_fit(askers, world) {
                askers.classes.iter().for_each(|class| self.walk.meet(*class, world.queue));
            }
        }
        self.walk.places.clear();
        self.walk.is_narrowed = true;
    }
}
