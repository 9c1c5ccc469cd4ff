//! The first job of each class, indexed by whose it is and by what it asks.
//!
//! A large site has a class for nearly every pair of a user and a shape. These indexes let one refusal by a limit
//! settle all of a user's classes, and one for want of room all of a shape's, without a look at any of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sluice_model::accounts::Charge;
use sluice_model::ids::Uid;
use sluice_model::time::TimeLimit;
use sluice_model::tres::Tres;

use crate::cluster::PartitionIndex;
use crate::priority::Rank;
use crate::queue::{Class, ClassId, ShapeId};

pub type Head = (Rank, ClassId);

/// What the classes of a lane have in common, which is all that decides the limits on them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneKey {
    pub user: Uid,
    pub charge: Charge,
    pub partition: PartitionIndex,
    pub is_reserved: bool,
}

pub struct Lane {
    pub heads: BTreeSet<Head>,
    /// No job in it asks for less of anything.
    pub least: Tres,
}

/// The classes of one shape that have jobs.
#[derive(Default)]
pub struct Askers {
    pub classes: BTreeSet<ClassId>,
    limits: Limits,
}

/// How many there are with each time limit.
#[derive(Default)]
pub struct Limits(BTreeMap<TimeLimit, u32>);

#[derive(Default)]
pub struct Heads {
    pub lanes: HashMap<LaneKey, Lane>,
    /// The first of each lane.
    pub firsts: BTreeSet<(Head, LaneKey)>,
    pub shapes: BTreeMap<ShapeId, Askers>,
    /// Of the classes that have jobs.
    pub count: usize,
}

impl Limits {
    pub fn shortest(&self) -> Option<TimeLimit> {
        self.0.keys().next().copied()
    }

    pub fn add(&mut self, limit: TimeLimit) {
        *self.0.entry(limit).or_default() += 1;
    }

    pub fn remove(&mut self, limit: TimeLimit) {
        match self.0.get_mut(&limit).filter(|count| **count > 1) {
            Some(count) => *count -= 1,
            None => drop(self.0.remove(&limit)),
        }
    }
}

impl Askers {
    /// Any of its classes, which stands for the shape, and the shortest limit of all.
    pub fn sample(&self) -> Option<(ClassId, TimeLimit)> {
        self.classes.first().copied().zip(self.limits.shortest())
    }
}

impl Heads {
    /// Changes a class's jobs, and keeps the indexes true.
    pub fn change(&mut self, id: ClassId, class: &mut Class, change: impl FnOnce(&mut Class)) {
        let front = |class: &Class| (class.jobs.first().copied(), class.shortest_limit());
        let (old_head, old_limit) = front(class);
        change(class);
        let (head, limit) = front(class);
        if head != old_head {
            self.move_in_lane(id, class, old_head, head);
            self.count = self.count + usize::from(head.is_some()) - usize::from(old_head.is_some());
        }
        if limit != old_limit {
            let askers = self.shapes.entry(class.shape_id).or_default();
            old_limit.inspect(|limit| askers.limits.remove(*limit));
            limit.inspect(|limit| askers.limits.add(*limit));
            if limit.is_some() {
                askers.classes.insert(id)
            } else {
                askers.classes.remove(&id)
            };
            if askers.classes.is_empty() {
                self.shapes.remove(&class.shape_id);
            }
        }
    }

    fn move_in_lane(&mut self, id: ClassId, class: &Class, old: Option<Rank>, new: Option<Rank>) {
        let (key, asked) = (class.lane(), &class.size.tres);
        let lane =
            self.lanes.entry(key).or_insert_with(|| Lane { heads: BTreeSet::new(), least: asked.clone() });
        let before = lane.heads.first().copied();
        match old {
            Some(rank) => drop(lane.heads.remove(&(rank, id))),
            None => lower(&mut lane.least, asked),
        }
        lane.heads.extend(new.map(|rank| (rank, id)));
        let after = lane.heads.first().copied();
        if after != before {
            before.inspect(|first| _ = self.firsts.remove(&(*first, key)));
            self.firsts.extend(after.map(|first| (first, key)));
        }
        if after.is_none() {
            self.lanes.remove(&key);
        }
    }
}

fn lower(least: &mut Tres, other: &Tres) {
    (least.cpus, least.memory_mb) = (least.cpus.min(other.cpus), least.memory_mb.min(other.memory_mb));
    (least.nodes, least.billing) = (least.nodes.min(other.nodes), least.billing.min(other.billing));
    least.named.iter_mut().for_each(|own| own.count = own.count.min(other.get(&own.name)));
    least.named.retain(|own| own.count > 0);
}
