//! A job's second chance in a pass: sharing cores, or preempting.

use std::collections::{HashMap, HashSet};

use sluice_model::ids::{JobId, QosId, Uid};
use sluice_model::job::HetPart;
use sluice_model::preemption::PreemptBy;
use sluice_model::time::{TimeLimit, Timestamp};

use super::ways::{Claimant, Way, party, recalls};
use super::{Decision, Pass, World};
use crate::amount::Amount;
use crate::placement::Part;
use crate::preemption::{Earmarks, Outlay, Party, Preemption};
use crate::queue::{Class, ClassId, ShapeId};

/// How many classes behind a job that is about to start are asked whether they would only preempt it.
const RIVALS: usize = 64;

/// Jobs that are alike in this fare alike. The user counts only where nodes are kept for users.
pub type Kind = (ShapeId, Option<QosId>, Option<Uid>);

#[derive(Default)]
pub struct RoomMaking {
    /// The shortest limit and highest priority with which no room could be made.
    refused: HashMap<Kind, (TimeLimit, u32)>,
    /// The kinds for which it might be.
    prospects: HashSet<Kind>,
    /// The parties of the jobs that have been left behind to wait.
    pub waiting: HashSet<Party>,
    /// No less than each node could offer a preemptor of a party.
    pub utmost: HashMap<Party, Vec<Amount>>,
    /// When an exempt time that stood in the way ends.
    pub recheck_at: Option<Timestamp>,
    /// A job that has an earmark is left to wait for it, whatever else is free.
    pub keeps_to_earmarks: bool,
    /// Until the caller takes it.
    pub found: Option<Preemption>,
}

impl Pass {
    /// Whether the job at the head of the pass starts, or one that would preempt it. Failing that it may
    /// leave a preemption in `room.found`.
    pub(super) fn start_or_make_room(
        &mut self,
        job: JobId,
        class: ClassId,
        world: World<'_>,
    ) -> Option<Decision> {
        let Some(decision) = self.start_in(job, class, world) else {
            return self.make_room(job, class, world);
        };
        for (rival, class) in self.rivals_of(job, world) {
            let instead = self.start_in(rival, class, world).or_else(|| self.make_room(rival, class, world));
            if instead.is_some() || self.room.found.is_some() {
                return instead;
            }
        }
        Some(decision)
    }

    /// A start on what is free. A job that has victims in one partition does not leave them for another.
    fn start_in(&mut self, job: JobId, class: ClassId, world: World<'_>) -> Option<Decision> {
        let partition = || &world.cluster.partitions[world.queue.classes[&class].partition].name;
        let earmark = world.earmarks.kept.get(&job);
        if earmark.is_some_and(|(own, _)| self.room.keeps_to_earmarks || own.partition != *partition()) {
            return None;
        }
        self.try_start(job, class, world).and_then(|decision| self.within_limits(decision, world))
    }

    /// A start in another of the job's partitions, unless that is of a lower tier.
    fn start_elsewhere(&mut self, job: JobId, class: ClassId, world: World<'_>) -> Option<Decision> {
        let tier = |class| world.cluster.partitions[world.queue.classes[&class].partition].priority_tier;
        let classes = world.queue.jobs[&job].classes.iter().copied();
        let mut others = classes.filter(|other| *other != class && tier(*other) >= tier(class));
        others.find_map(|other| self.start_in(job, other, world))
    }

    pub(super) fn start_or_make_room_together(
        &mut self,
        het: HetPart,
        world: World<'_>,
    ) -> Option<Vec<Decision>> {
        let decisions = self.try_start_together(het, world).filter(|all| self.may_start_together(all, world));
        if decisions.is_none() {
            self.make_room_together(het, world);
        }
        decisions
    }

    /// The quick test that keeps this file out of the way where there is nothing for it to do.
    pub(super) fn has_means(&self, class: &Class, world: World<'_>) -> bool {
        let has_right = |other: Party| world.rules().right(party(class), other).is_some();
        let by = world.policy.preemption.by;
        world.cluster.partitions[class.partition].oversubscription.is_some()
            || (by.is_some() && world.census.keys().copied().any(has_right))
            || recalls(class, world)
            // A job of a higher tier is never behind one that it may preempt.
            || (by == Some(PreemptBy::Qos) && self.room.waiting.iter().copied().any(has_right))
    }

    /// Whether the next job of a class, or one with a shorter limit, might find room.
    pub(super) fn may_make_room(&mut self, class: ClassId, world: World<'_>) -> bool {
        let Some(rank) = self
            .walk
            .next_in(class, world.queue)
            .filter(|_| self.has_means(&world.queue.classes[&class], world))
        else {
            return false;
        };
        let job = Claimant::queued(rank.job, class, world);
        let job = Claimant { limit: job.class.shortest_limit().unwrap_or(job.limit), ..job };
        if self.is_refused_room(&job, world) || self.is_limited(&job, world) {
            return false;
        }
        let kind = job.kind(world);
        if !self.room.prospects.contains(&kind) {
            let is_feasible = self.find_way(&job, None, world).is_some() || self.is_feasible(&job, world);
            if !is_feasible {
                self.refuse_room(&job, world);
                return false;
            }
            self.room.prospects.insert(kind);
        }
        true
    }

    /// Whether a limit holds the job, or a lack of licences that it may not reclaim.
    pub(super) fn is_limited(&mut self, job: &Claimant<'_>, world: World<'_>) -> bool {
        let licenses = job.class.resources.licenses.as_ref();
        if world.policy.preemption.reclaim_licenses && licenses.is_some_and(|wanted| !wanted.one_is_enough) {
            return self.refusal(job.id, job.limit, world).is_some()
                || world.books.below_threshold(job.class.charge).is_some();
        }
        self.is_held(job.id, job.limit, world)
    }

    fn is_refused_room(&self, job: &Claimant<'_>, world: World<'_>) -> bool {
        let refusal = self.room.refused.get(&job.kind(world));
        refusal.is_some_and(|(limit, priority)| job.limit >= *limit && job.priority(world) <= *priority)
    }

    fn refuse_room(&mut self, job: &Claimant<'_>, world: World<'_>) {
        let needs_priority = |party: &Party| {
            world
                .rules()
                .right(super::ways::party(job.class), *party)
                .is_some_and(|right| right.needs_priority)
        };
        let priority = if world.census.keys().any(needs_priority) { job.priority(world) } else { u32::MAX };
        self.room.refused.insert(job.kind(world), (job.limit, priority));
        self.room.prospects.remove(&job.kind(world));
    }

    /// A start on shared cores, or in another partition. A preemption is left in `room.found` instead.
    fn make_room(&mut self, id: JobId, class: ClassId, world: World<'_>) -> Option<Decision> {
        if !self.has_means(&world.queue.classes[&class], world) || world.earmarks.has(id) {
            return None;
        }
        let job = Claimant::queued(id, class, world);
        if self.is_refused_room(&job, world) || self.is_limited(&job, world) {
            return None;
        }
        let way = self.find_way(&job, Some(&Outlay::default()), world);
        if let Some(Way::Share(parts) | Way::Preempt(.., parts)) = &way
            && let Some(refusal) = self.refusal_on(class, parts, job.limit, world)
        {
            self.note_refusal(class, job.limit, refusal);
            return None;
        }
        match way {
            Some(Way::Share(parts)) => return Some(Decision { job: id, class, parts, limit: job.limit }),
            Some(Way::Preempt(..)) if let Some(decision) = self.start_elsewhere(id, class, world) => {
                return Some(decision);
            }
            Some(Way::Preempt(victims, ..)) if job.class.resources.is_immediate && !victims.is_empty() => {}
            Some(Way::Preempt(victims, earmark, _)) => {
                self.room.found = Some(Preemption { victims, earmarks: vec![(id, earmark)] });
            }
            None => self.refuse_room(&job, world),
        }
        None
    }

    /// Finds room for one component after another, and preempts only if there is some for each.
    fn make_room_together(&mut self, het: HetPart, world: World<'_>) -> Option<()> {
        let mut entries: Vec<_> =
            het.components().map(|id| world.queue.jobs.get(&id)).collect::<Option<_>>()?;
        let mut classes = entries.iter().flat_map(|entry| &entry.classes);
        if het.components().any(|id| world.earmarks.has(id))
            || !classes.any(|class| self.has_means(&world.queue.classes[class], world))
        {
            return None;
        }
        let names_nodes = |class: &ClassId| !world.queue.classes[class].resources.required_nodes.is_empty();
        entries.sort_by_key(|entry| !entry.classes.iter().any(names_nodes));
        let (mut outlay, mut found) = (Outlay::default(), Preemption::default());
        let mut decisions = Vec::new();
        for entry in entries {
            let mut ways = entry.classes.iter().map(|class| Claimant::new(&entry.standing, *class, world));
            let (job, way) = ways.find_map(|job| Some((job, self.preempt_for(&job, &outlay, world)?)))?;
            let Way::Preempt(victims, earmark, parts) = way else { return None };
            if job.class.resources.is_immediate && !victims.is_empty() {
                return None;
            }
            let (id, owner) = (job.standing.job, (job.standing.user, job.class.size.exclusive_user));
            let shares = parts.iter().zip(&earmark.allocation.shares);
            let held = |(part, share): (&Part, _)| {
                (part.node, Earmarks::holding(id, owner, share, Timestamp::NEVER))
            };
            outlay.holdings.extend(shares.map(held));
            outlay.victims.extend(&victims);
            found.victims.extend(victims);
            found.earmarks.push((id, earmark));
            decisions.push(Decision { job: id, class: job.id, parts, limit: job.limit });
        }
        self.may_start_together(&decisions, world).then_some(())?;
        found.earmarks.sort_by_key(|(id, _)| *id);
        self.room.found = Some(found);
        Some(())
    }

    /// A job further down the queue that would preempt this one as soon as it had started goes before it.
    fn rivals_of(&self, job: JobId, world: World<'_>) -> Vec<(JobId, ClassId)> {
        let count = if world.policy.preemption.by == Some(PreemptBy::Qos) { RIVALS } else { 0 };
        let next = |class: &ClassId| Some((self.walk.next_in(*class, world.queue)?.job, *class));
        let rivals = self.hopeful.iter().rev().take(count).filter_map(next).filter(|(rival, class)| {
            !world.queue.heterogeneous.contains_key(rival)
                && *rival != job
                && Claimant::queued(*rival, *class, world).outranks(job, world)
        });
        rivals.collect()
    }
}
