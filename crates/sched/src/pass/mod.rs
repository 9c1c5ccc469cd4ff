//! One walk down the queue in priority order: each job starts, or has its start planned.
//!
//! A pass lasts until something is freed or the order ahead changes, and takes in new jobs as they come.
//! It is lazy. It plans the jobs ahead only while some job behind them might start now, so on a full
//! cluster an event costs one test for each shape; the rest of the plan is made when there is time.

mod aside;
mod expecting;
mod growing;
mod limited;
mod making_room;
mod planning;
mod recall;
mod together;
mod walk;
mod ways;

use std::collections::{BTreeSet, HashMap};

use sluice_model::accounts::Accounts;
use sluice_model::ids::{JobId, Uid};
use sluice_model::preemption::PreemptBy;
use sluice_model::time::{TimeLimit, Timestamp};

use self::making_room::RoomMaking;
pub use self::together::never_fit;
use self::walk::Walk;
pub use self::ways::{Claimant, Way};
use crate::cluster::{Cluster, NodeSet, PartitionIndex};
use crate::demand::{Demand, Pool};
use crate::heads::Askers;
use crate::limits::Books;
use crate::node::NodeIndex;
use crate::offer::Offer;
use crate::outlook::PlannedStart;
use crate::packing;
use crate::placement::{Part, place};
use crate::policy::Policy;
use crate::preemption::{Census, Earmarks};
use crate::priority::{Priorities, Rank};
use crate::queue::{ClassId, Queue, ShapeId, least_limit};
use crate::running::RunningJobs;
use crate::timeline::{Timeline, span};

/// What a pass reads.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub now: Timestamp,
    pub cluster: &'a Cluster,
    pub queue: &'a Queue,
    pub policy: &'a Policy,
    pub priorities: &'a Priorities,
    pub accounts: &'a Accounts,
    pub running: &'a RunningJobs,
    pub census: &'a Census,
    pub earmarks: &'a Earmarks,
    pub books: &'a Books,
    pub usage: &'a crate::usage::Usage,
    pub gpu_jobs_may_start: bool,
}

impl World<'_> {
    /// Whether a job can start only in free room, and keeps nothing from others but its plan.
    fn is_plain(&self) -> bool {
        self.policy.preemption.by.is_none()
            && !self.policy.limits.stop_at_limit
            && self.cluster.calendar.is_empty()
            && self.cluster.partitions.iter().all(|partition| partition.oversubscription.is_none())
    }
}

pub struct Decision {
    pub job: JobId,
    pub class: ClassId,
    pub parts: Vec<Part>,
    pub limit: TimeLimit,
}

/// What is kept free for a job, or for one task of an array.
#[derive(Clone)]
pub struct Plan {
    class: ClassId,
    start: Timestamp,
    parts: Vec<Part>,
}

pub type Plans = HashMap<JobId, Vec<Plan>>;

#[derive(Default)]
pub struct Pass {
    timeline: Timeline,
    walk: Walk,
    /// Classes, and whole shapes, that are not yet known to have no job that can start now.
    hopeful: Vec<ClassId>,
    hopeful_shapes: Vec<ShapeId>,
    /// [`Self::start_aside`] has failed, and no job has come or gone since.
    must_plan: bool,
    /// The shortest limit with which a shape was refused. Free room only shrinks during a pass, so this
    /// settles every job of the shape with that limit or a longer one.
    refused: HashMap<ShapeId, TimeLimit>,
    /// For the same reason no later job of a class and user, with that limit or a longer one, is planned
    /// before the last. It is kept for the classes that are dear to place.
    last_planned: HashMap<(ClassId, Uid), (TimeLimit, Timestamp)>,
    /// Without backfill: the nodes that a job ahead is waiting for.
    fenced: NodeSet,
    pub planned: HashMap<JobId, PlannedStart>,
    /// Handed on from pass to pass. A job keeps its nodes unless it can start sooner, or it could move
    /// onto those planned for the next job, merely because a third was backfilled.
    pub plans: Plans,
    /// The jobs ahead that were given a plan or a fence, and the last of them.
    claimants: BTreeSet<JobId>,
    last_claim: Option<Rank>,
    pub room: RoomMaking,
    /// With learned run times: whether a job ahead has waited too long.
    passed_an_overdue_job: bool,
    /// Those in which something is kept free for a job.
    partitions_planned: BTreeSet<PartitionIndex>,
    /// Starts that were found beyond the window, since anything was last kept free.
    guesses: HashMap<(ShapeId, TimeLimit), PlannedStart>,
    pub limited: limited::Limited,
    /// Steps of the timeline and nodes looked at, which the scheduler limits in each slice.
    pub work: usize,
}

impl Pass {
    pub fn new(queue: &Queue, policy: &Policy, plans: Plans) -> Self {
        let mut pass = Self { plans, ..Self::default() };
        if policy.preemption.by == Some(PreemptBy::Qos) {
            // A job's rivals are sought among the best ranked of these.
            let mut heads = Vec::from_iter(queue.heads.lanes.values().flat_map(|lane| &lane.heads));
            heads.sort();
            pass.hopeful.extend(heads.into_iter().rev().map(|(_, class)| class));
        } else {
            pass.hopeful_shapes.extend(queue.heads.shapes.keys());
        }
        pass
    }

    /// Takes in a new job. False if it outranks one that has been planned, which spoils the pass.
    pub fn admit(&mut self, rank: Rank, class: ClassId, queue: &Queue) -> bool {
        if queue.classes[&class].demand.is_err() {
            self.walk.follow_lane(rank, class, queue);
            return true;
        }
        self.walk.admit(rank, class, queue);
        self.must_plan = false;
        if self.hopeful.last() != Some(&class) {
            self.hopeful.push(class);
        }
        self.last_claim.is_none_or(|last| rank > last)
    }

    /// Lets go of a job that has left the queue. False if it had been planned.
    pub fn dismiss(&mut self, rank: Rank, class: ClassId, queue: &Queue) -> bool {
        self.walk.dismiss(rank, class, queue);
        self.must_plan = false;
        !self.claimants.contains(&rank.job)
    }

    fn may_plan_more(&self, policy: &Policy) -> bool {
        !policy.backfill || self.claimants.len() < policy.backfill_depth as usize
    }

    pub fn has_plans_to_make(&self, policy: &Policy) -> bool {
        policy.backfill && self.may_plan_more(policy) && !self.walk.is_over
    }

    pub fn may_find_a_start(&self) -> bool {
        !(self.walk.is_over || (self.hopeful.is_empty() && self.hopeful_shapes.is_empty()))
    }

    /// The next job to start now, or every component of it; `None` if there is none, or `work` has reached
    /// `budget`.
    pub fn next_start(&mut self, world: World<'_>, budget: usize) -> Option<Vec<Decision>> {
        while let Some((rank, class)) = self.first(world).filter(|_| self.work < budget) {
            let decisions = match world.queue.heterogeneous.get(&rank.job) {
                Some(&het) if together::has_turn(het, rank, world) => {
                    self.start_or_make_room_together(het, world)
                }
                Some(_) => None,
                None => self.start_or_make_room(rank.job, class, world).map(|decision| vec![decision]),
            };
            if decisions.is_some() || self.room.found.is_some() {
                return decisions;
            }
            if !self.any_hope(world) {
                return None;
            }
            if !std::mem::replace(&mut self.must_plan, true)
                && let Some(decision) = self.start_aside(world)
            {
                return Some(vec![decision]);
            }
            self.pass_over(rank, class, world);
            self.narrow(world);
        }
        if self.walk.is_over {
            (self.hopeful, self.hopeful_shapes) = Default::default();
        }
        None
    }

    /// Plans further jobs, none of which can start now, so that users see when they will.
    pub fn plan_ahead(&mut self, world: World<'_>, budget: usize) {
        while let Some((rank, class)) =
            self.first(world).filter(|_| self.has_plans_to_make(world.policy) && self.work < budget)
        {
            self.pass_over(rank, class, world);
        }
    }

    pub fn note_start(&mut self, decision: &Decision, world: World<'_>) {
        let span = span(world.now, decision.limit);
        decision.parts.iter().for_each(|part| self.timeline.note_start(part, world.cluster, &span));
    }

    fn is_refused(&self, shape: ShapeId, limit: TimeLimit) -> bool {
        self.refused.get(&shape).is_some_and(|refused| limit >= *refused)
    }

    /// False only if no job of the shape can start now, whoever's it is.
    fn may_fit(&mut self, askers: &Askers, world: World<'_>) -> bool {
        askers.sample().is_some_and(|(class, limit)| {
            let sample = &world.queue.classes[&class];
            world.policy.preemption.by.is_some()
                || self.has_means(sample, world)
                || self.place_now(class, None, self.shortest_gap(limit, world), world).is_some()
        })
    }

    fn next_hopeful(&mut self, world: World<'_>) -> Option<ClassId> {
        while self.hopeful.is_empty() {
            let askers = world.queue.heads.shapes.get(&self.hopeful_shapes.pop()?);
            if let Some(askers) = askers.filter(|askers| self.may_fit(askers, world)) {
                self.hopeful.extend(&askers.classes);
            }
        }
        self.hopeful.last().copied()
    }

    fn any_hope(&mut self, world: World<'_>) -> bool {
        while let Some(class) = self.next_hopeful(world) {
            let shortest = (self.walk.next_in(class, world.queue))
                .and_then(|_| world.queue.classes[&class].shortest_limit())
                .map(|limit| self.shortest_gap(limit, world))
                .filter(|_| !self.is_all_held(class, world));
            if shortest.is_some_and(|limit| self.place_now(class, None, limit, world).is_some())
                || self.may_make_room(class, world)
            {
                return true;
            }
            self.hopeful.pop();
        }
        false
    }

    fn try_start(&mut self, job: JobId, class: ClassId, world: World<'_>) -> Option<Decision> {
        let standing = &world.queue.jobs[&job].standing;
        let partition = world.queue.classes[&class].partition;
        let full = self.allowed_limit(job, class, world)?;
        if let Some(parts) = self.place_now(class, Some(standing.user), full, world) {
            let parts = self.on_time(job, class, full, world).unwrap_or(parts);
            return Some(Decision { job, class, parts, limit: full });
        }
        if let Some(decision) = self.try_start_as_expected(job, class, full, world) {
            return Some(decision);
        }
        let least = Some(least_limit(standing, partition, world.priorities)).filter(|least| *least < full)?;
        let parts = self.place_now(class, Some(standing.user), least, world)?;
        let gap_end = parts.iter().map(|part| self.timeline.free_until(part, world.now)).min()?;
        let demand = world.queue.classes[&class].demand.as_ref().ok()?;
        let gap_end =
            gap_end.min(world.cluster.calendar.clear_until(demand, &parts, &span(world.now, least)));
        let gap = TimeLimit(u32::try_from(gap_end.since(world.now).as_secs() / 60).unwrap_or(u32::MAX));
        Some(Decision { job, class, parts, limit: gap.clamp(least, full) })
    }

    /// Where a job of the class could start now without delaying a planned one. With no `user`, the
    /// answer is for the user who would fare best.
    fn place_now(
        &mut self,
        class: ClassId,
        user: Option<Uid>,
        limit: TimeLimit,
        world: World<'_>,
    ) -> Option<Vec<Part>> {
        self.work += 1;
        let class = &world.queue.classes[&class];
        let demand = class.demand.as_ref().ok().filter(|_| !self.is_refused(class.shape_id, limit))?;
        let (cluster, counts) = (world.cluster, &demand.counts);
        let user = user.filter(|_| counts.exclusive_user || !cluster.kept_for_a_user.is_clear());
        let mut looked_at = 0;
        let mut pools = demand.pools.iter().filter(|_| world.gpu_jobs_may_start || !counts.wants_gpus());
        let parts = pools.find_map(|pool| {
            let order = self.free_nodes(demand, &pool.nodes, cluster);
            looked_at += order.len();
            let offer = |index| self.offer_now(index, (demand, pool), user, limit, false, world);
            place(demand, pool, cluster, &order, counts.wanted_nodes, offer)
        });
        self.work += looked_at;
        if parts.is_none() && user.is_none() {
            self.refused.insert(class.shape_id, limit);
        }
        parts
    }

    /// What a node has for a job that would start now.
    fn offer_now(
        &self,
        index: NodeIndex,
        (demand, pool): (&Demand, &Pool),
        user: Option<Uid>,
        limit: TimeLimit,
        exact: bool,
        world: World<'_>,
    ) -> Option<Offer> {
        let (node, span) = (&world.cluster.nodes[index], span(world.now, limit));
        let exclusive_user = demand.counts.exclusive_user;
        let barred = user.is_some_and(|user| node.barred_until(user, exclusive_user).is_some())
            || (exclusive_user && self.timeline.first_planned(index) < span.end);
        let free = |exact| (!barred).then(|| self.timeline.offer_now(index, node, &span, exact));
        let exact = exact || demand.counts.is_exact_on(node);
        world.cluster.calendar.offer(pool.permit, (index, node), &span, exact, free)
    }

    /// The nodes with something free, best first.
    fn free_nodes(&self, demand: &Demand, among: &NodeSet, cluster: &Cluster) -> Vec<NodeIndex> {
        let mut free =
            if demand.counts.wants_gpus() { &cluster.with_free_gpus } else { &cluster.with_free_cores }
                .clone();
        free.intersect_with(among);
        free.difference_with(&self.fenced);
        packing::order_now(&demand.counts, &free, cluster)
    }
}
