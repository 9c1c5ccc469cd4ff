//! Limits and licences in a pass: a job that they hold is not started, gets no plan, and blocks nobody.

mod placed;

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::accounts::LimitName;
use sluice_model::allocation::{Allocation, NodeShare};
use sluice_model::ids::{JobId, Uid};
use sluice_model::job::HetPart;
use sluice_model::licenses::License;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::Tres;

use super::{Decision, Pass, World};
use crate::heads::{Lane, LaneKey};
use crate::limits::{Findings, Gauge, Ledger, LicensePlan, LimitRefusal, Request, Subject};
use crate::placement::Part;
use crate::priority::Rank;
use crate::queue::{Class, ClassId, Queue, least_limit};
use crate::timeline::{Job, span};

/// With its parts, once it is placed.
type Component<'a> = (JobId, ClassId, TimeLimit, Option<&'a [Part]>);

/// What a pass has learned of limits.
#[derive(Default)]
pub struct Limited {
    /// Classes that are within their limits as they ask, but not with what they would get now: the shortest
    /// time limit with which that was seen, and why.
    once_placed: HashMap<ClassId, (TimeLimit, LimitRefusal)>,
    /// The same for what they would get later, which keeps them from being planned.
    as_planned: HashMap<ClassId, LimitRefusal>,
    /// Components that are within their limits alone, but not beside the others of their job.
    together: HashMap<JobId, LimitRefusal>,
    /// The classes that were planned, each with its longest time limit.
    planned: HashMap<ClassId, TimeLimit>,
    licenses: LicensePlan,
    pub has_held_a_job: bool,
}

impl Limited {
    pub fn findings(&self, queue: &Queue) -> Findings {
        let placed = self.once_placed.iter().map(|(id, (limit, refusal))| (id, *limit, refusal));
        let planned = self.as_planned.iter().map(|(id, refusal)| (id, TimeLimit(0), refusal));
        let classes = planned.chain(placed).filter_map(|(id, limit, refusal)| {
            let class = queue.classes.get(id)?;
            Some((
                ((class.resources.clone(), class.partition), class.user, class.charge),
                (limit, refusal.clone()),
            ))
        });
        Findings { classes: classes.collect(), components: self.together.clone() }
    }
}

impl<'a> World<'a> {
    fn gauge(self) -> Gauge<'a> {
        Gauge { ledger: self.books, usage: self.usage, now: self.now }
    }

    fn subject(self, class: &Class) -> Subject {
        self.books.rules.subject(class.user, class.charge, &self.cluster.partitions[class.partition].name)
    }

    fn request(self, class: &'a Class, limit: TimeLimit) -> Request<'a> {
        Request { subject: self.subject(class), tres: &class.size.tres, limit, nodes: None }
    }

    /// The limit that holds a job of the class, going by what it asks for.
    fn refusal(self, class: &'a Class, limit: TimeLimit) -> Option<LimitRefusal> {
        self.books.rules.are_in_force().then(|| self.gauge().refusal(&self.request(class, limit)))?
    }

    /// Whether a limit holds even the least that any job of the lane asks for, so that they all stand aside.
    pub fn holds_lane(self, key: LaneKey) -> bool {
        let rules = &self.books.rules;
        let refusal = |lane: &Lane| {
            let subject = rules.subject(key.user, key.charge, &self.cluster.partitions[key.partition].name);
            self.gauge().refusal(&Request { subject, tres: &lane.least, limit: TimeLimit(0), nodes: None })
        };
        // A job that asks for more can pass these, with more of something or with more nodes.
        let holds_more_too = |refusal: LimitRefusal| {
            !matches!(refusal.limit, LimitName::MinTresPerJob | LimitName::MaxTresPerNode)
        };
        rules.are_in_force()
            && !self.policy.limits.stop_at_limit
            && self.queue.heads.lanes.get(&key).and_then(refusal).is_some_and(holds_more_too)
    }

    /// Whether something other than a limit holds a job, and nothing is to be kept free for it meanwhile.
    fn is_set_aside(self, class: &Class, limit: TimeLimit) -> bool {
        let shortage = self.books.free_licenses(&class.resources, &span(self.now, limit)).err();
        shortage.is_some_and(|shortage| !self.policy.limits.plan_licenses || shortage.reserved > 0)
            || self.books.below_threshold(class.charge).is_some()
    }
}

impl Pass {
    /// The licences that a job of the class would get now; `None` if it has to wait for them.
    fn licenses_in<'a>(
        &self,
        ledger: &Ledger,
        class: &'a Class,
        limit: TimeLimit,
        world: World<'_>,
    ) -> Option<&'a [License]> {
        self.limited.licenses.choose(&class.resources, (ledger, world.books), &span(world.now, limit))
    }

    pub fn licenses_for(&self, decision: &Decision, world: World<'_>) -> Vec<License> {
        let class = &world.queue.classes[&decision.class];
        // A preemptor starts whatever is planned, and must not do so without its licences.
        let free = || world.books.free_licenses(&class.resources, &span(world.now, decision.limit)).ok();
        self.licenses_in(world.books, class, decision.limit, world).or_else(free).unwrap_or_default().to_vec()
    }

    pub(super) fn refusal(&self, id: ClassId, limit: TimeLimit, world: World<'_>) -> Option<LimitRefusal> {
        let placed = self.limited.once_placed.get(&id).filter(|(seen, _)| limit >= *seen);
        placed.map(|(_, refusal)| refusal.clone()).or_else(|| world.refusal(&world.queue.classes[&id], limit))
    }

    /// Whether a limit or a lack of licences keeps every job of the class from starting now, with this time
    /// limit or a longer one.
    pub(super) fn is_held(&mut self, id: ClassId, limit: TimeLimit, world: World<'_>) -> bool {
        let class = &world.queue.classes[&id];
        let is_held = self.refusal(id, limit, world).is_some()
            || world.books.below_threshold(class.charge).is_some()
            || self.licenses_in(world.books, class, limit, world).is_none();
        self.limited.has_held_a_job |= is_held;
        is_held
    }

    pub(super) fn is_all_held(&mut self, id: ClassId, world: World<'_>) -> bool {
        world.queue.classes[&id].shortest_limit().is_none_or(|shortest| self.is_held(id, shortest, world))
    }

    /// Whether a job is ahead of nobody, as readers see it.
    pub fn stands_aside(&self, rank: Rank, id: ClassId, world: World<'_>) -> bool {
        let (class, policy) = (&world.queue.classes[&id], &world.policy.limits);
        let least = least_limit(&world.queue.jobs[&rank.job].standing, class.partition, world.priorities);
        match self.refusal(id, least, world) {
            Some(refusal) => !policy.stop_at_limit || refusal.is_permanent(),
            None => {
                self.limited.as_planned.contains_key(&id)
                    || self.limited.together.contains_key(&rank.job)
                    || world.is_set_aside(class, least)
            }
        }
    }

    /// The longest time limit with which a job may start now: its own, or less if it has `--time-min`.
    pub(super) fn allowed_limit(&mut self, job: JobId, id: ClassId, world: World<'_>) -> Option<TimeLimit> {
        let (standing, class) = (&world.queue.jobs[&job].standing, &world.queue.classes[&id]);
        let full = world.priorities.limit(standing, class.partition);
        let least = least_limit(standing, class.partition, world.priorities);
        if self.is_held(id, least, world) {
            return None;
        }
        if least == full || !self.is_held(id, full, world) {
            return Some(full);
        }
        let longest = world.gauge().longest(&world.request(class, full), least);
        Some(if self.is_held(id, longest, world) { least } else { longest })
    }

    /// Tests the components of a job each beside those before it, as placed or else as they ask.
    fn fit_together(&mut self, components: &[Component<'_>], world: World<'_>) -> bool {
        let mut ledger = world.books.ledger().clone();
        for &(job, id, limit, parts) in components {
            let class = &world.queue.classes[&id];
            let licenses = self.licenses_in(&ledger, class, limit, world);
            let Some(licenses) = licenses.filter(|_| ledger.below_threshold(class.charge).is_none()) else {
                return false;
            };
            let given = parts.map(|parts| world.given(class, parts, licenses));
            let (tres, nodes) =
                given.as_ref().map_or((&class.size.tres, None), |(tres, nodes)| (tres, Some(&nodes[..])));
            let request = Request { tres, nodes, ..world.request(class, limit) };
            if let Some(refusal) = world.gauge().refusal_beside(&ledger, &request) {
                self.limited.together.insert(job, refusal);
                self.limited.has_held_a_job = true;
                return false;
            }
            let share =
                |(name, _): &(&str, Tres)| NodeShare { node: name.to_string(), ..NodeShare::default() };
            let allocation = Allocation { shares: nodes.into_iter().flatten().map(share).collect() };
            ledger.suppose(&request.subject, tres, Arc::new(allocation), limit.end(world.now));
            ledger.post_licenses(licenses, &class.resources.reservations, 1);
        }
        true
    }

    pub fn may_start_together(&mut self, decisions: &[Decision], world: World<'_>) -> bool {
        let components: Vec<_> =
            decisions.iter().map(|one| (one.job, one.class, one.limit, Some(&one.parts[..]))).collect();
        self.fit_together(&components, world)
    }

    fn are_held_together(&mut self, het: HetPart, world: World<'_>) -> bool {
        // It was refused for what it would get, which may be more than it asks.
        if het.components().any(|job| self.limited.together.contains_key(&job)) {
            return true;
        }
        let component = |job| {
            let entry = world.queue.jobs.get(&job)?;
            let class = *entry.classes.first()?;
            Some((
                job,
                class,
                world.priorities.limit(&entry.standing, world.queue.classes[&class].partition),
                None,
            ))
        };
        !self.fit_together(&het.components().filter_map(component).collect::<Vec<_>>(), world)
    }

    /// Leaves a job behind without a plan if it is held, or may keep nothing free. False if it should be planned.
    pub(super) fn pass_over_held(&mut self, rank: Rank, id: ClassId, world: World<'_>) -> bool {
        let (class, standing) = (&world.queue.classes[&id], &world.queue.jobs[&rank.job].standing);
        let (rules, policy) = (&world.books.rules, &world.policy.limits);
        let het = world.queue.heterogeneous.get(&rank.job).copied();
        if !rules.are_in_force()
            && !rules.has_no_reserve
            && !rules.has_thresholds
            && class.resources.licenses.is_none()
            && het.is_none()
        {
            return false;
        }
        let least = least_limit(standing, class.partition, world.priorities);
        self.test_its_plan(id, standing.user, least, world);
        let refusal = self.refusal(id, least, world);
        if policy.stop_at_limit && refusal.as_ref().is_some_and(|refusal| !refusal.is_permanent()) {
            self.fenced.grow(world.cluster.nodes.len());
            self.fenced.union_with(&world.cluster.members[class.partition]);
            self.claim(rank);
        }
        let waits_in_turn = refusal.is_none() && policy.plan_licenses && !world.is_set_aside(class, least);
        let priority = || world.priorities.priority(standing, &class.size, class.partition);
        let is_unplanned = self.limited.as_planned.contains_key(&id)
            || (world.policy.backfill && !rules.may_reserve(&world.subject(class), priority));
        if !waits_in_turn && self.is_held(id, least, world) {
            if self.is_all_held(id, world) {
                self.walk.point_at(id, None);
                return true;
            }
        } else if is_unplanned {
            // Nor is any behind it planned, so they matter only if they could start now.
            if class
                .shortest_limit()
                .is_none_or(|shortest| self.place_now(id, None, shortest, world).is_none())
            {
                self.walk.point_at(id, None);
                return true;
            }
        } else if !het.is_some_and(|het| self.are_held_together(het, world)) {
            let longest = self.limited.planned.entry(id).or_insert(least);
            *longest = least.max(*longest);
            return false;
        }
        self.walk.move_past(rank, id, world.queue);
        true
    }

    /// Nodes must not be drained for a job that would then be refused for what it gets on them.
    fn test_its_plan(&mut self, id: ClassId, user: Uid, limit: TimeLimit, world: World<'_>) {
        let class = &world.queue.classes[&id];
        let Ok(demand) = &class.demand else { return };
        if self.limited.planned.contains_key(&id)
            || self.limited.as_planned.contains_key(&id)
            || !self.may_plan_more(world.policy)
            || demand.counts.wanted_nodes > demand.counts.min_nodes
            || !world.books.minds_placement(&world.subject(class), class.size.whole_nodes)
            || self.refusal(id, limit, world).is_some()
        {
            return;
        }
        let found = self.predict(&Job { demand, user, limit }, world.now, world);
        if let Some(refusal) = found.and_then(|(_, parts)| self.refusal_on(id, &parts, limit, world)) {
            self.limited.as_planned.insert(id, refusal);
            self.limited.has_held_a_job = true;
        }
    }

    /// With `bf_licenses`: when a job's licences are free beside the plans ahead, and which.
    pub(super) fn licenses_from<'a>(
        &self,
        id: ClassId,
        world: World<'a>,
    ) -> Option<(Timestamp, &'a [License])> {
        match &world.queue.classes[&id].resources.licenses {
            Some(wanted) if world.policy.limits.plan_licenses => {
                self.limited.licenses.earliest(wanted, world.books, world.now)
            }
            _ => Some((world.now, &[])),
        }
    }

    pub(super) fn keep_licenses(&mut self, licenses: &[License], start: Timestamp, limit: TimeLimit) {
        self.limited.licenses.keep(licenses, &span(start, limit));
    }

    /// Whether a job that has a plan has since come to be held, so that its plan should go.
    pub fn has_plan_for_held_job(&self, world: World<'_>) -> bool {
        let is_held = |(id, limit): (&ClassId, &TimeLimit)| {
            let Some(class) = world.queue.classes.get(id).filter(|class| !class.jobs.is_empty()) else {
                return false;
            };
            world.refusal(class, *limit).is_some() || world.is_set_aside(class, *limit)
        };
        self.limited.planned.iter().any(is_held)
    }
}
