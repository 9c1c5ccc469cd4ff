//! Looks for room for one job, on cores that others have or in the place of victims.

use std::time::Duration;

use sluice_model::allocation::Allocation;
use sluice_model::ids::JobId;
use sluice_model::preemption::{Earmark, PreemptBy};
use sluice_model::time::{TimeLimit, Timestamp};

use super::making_room::Kind;
use super::{Pass, World};
use crate::cluster::NodeSet;
use crate::node::Availability;
use crate::placement::Part;
use crate::preemption::{Outlay, Party, Rules, Search, Sketch, Tenants, reclaim, share};
use crate::priority::Standing;
use crate::queue::{Class, ClassId};
use crate::timeline::span;

/// What a sketched offer costs, in the pass's measure of work.
const OFFER_WORK: usize = 200;
/// How long victims are given to die and be cleaned up, after their grace time: twice the usual `KillWait`.
const CLEARING_TIME: Duration = Duration::from_secs(60);

pub enum Way {
    Share(Vec<Part>),
    Preempt(Vec<JobId>, Earmark, Vec<Part>),
}

/// A job in one of its classes.
#[derive(Clone, Copy)]
pub struct Claimant<'a> {
    pub standing: &'a Standing,
    pub id: ClassId,
    pub class: &'a Class,
    pub limit: TimeLimit,
}

impl<'a> World<'a> {
    pub fn rules(&self) -> Rules<'a> {
        Rules {
            policy: &self.policy.preemption,
            accounts: self.accounts,
            partitions: &self.cluster.partitions,
        }
    }
}

pub fn party(class: &Class) -> Party {
    Party { partition: class.partition, qos: class.charge.qos }
}

/// Whether jobs of the class may preempt those that have borrowed their reservation's nodes.
pub fn recalls(class: &Class, world: World<'_>) -> bool {
    let mut pools = class.demand.iter().flat_map(|demand| &demand.pools);
    pools.any(|pool| world.cluster.calendar.lender(pool.permit, world.now).is_some())
}

impl<'a> Claimant<'a> {
    pub fn new(standing: &'a Standing, id: ClassId, world: World<'a>) -> Self {
        let class = &world.queue.classes[&id];
        Self { standing, id, class, limit: world.priorities.limit(standing, class.partition) }
    }

    pub fn queued(job: JobId, class: ClassId, world: World<'a>) -> Self {
        Self::new(&world.queue.jobs[&job].standing, class, world)
    }

    pub fn priority(&self, world: World<'_>) -> u32 {
        world.priorities.priority(self.standing, &self.class.size, self.class.partition)
    }

    pub fn kind(&self, world: World<'_>) -> Kind {
        let by_user = self.class.size.exclusive_user || !world.cluster.kept_for_a_user.is_clear();
        (self.class.shape_id, self.class.charge.qos, by_user.then_some(self.class.user))
    }

    fn shares(&self, world: World<'_>) -> bool {
        let rule = world.cluster.partitions[self.class.partition].oversubscription;
        rule.is_some_and(|rule| rule.admits(self.class.resources.sharing))
            && !world.queue.heterogeneous.contains_key(&self.standing.job)
    }

    /// Whether it could preempt a waiting job in any of its partitions, were that to start.
    pub fn outranks(&self, other: JobId, world: World<'_>) -> bool {
        let exempt = world.policy.preemption.min_exempt_priority;
        let over = |class: &ClassId| {
            let other = Claimant::queued(other, *class, world);
            world.rules().right(party(self.class), party(other.class)).is_some_and(|right| {
                let priority = other.priority(world);
                (!right.needs_priority || priority < self.priority(world))
                    && exempt.is_none_or(|exempt| priority < exempt)
            })
        };
        world.queue.jobs.get(&other).is_some_and(|entry| entry.classes.iter().all(over))
    }
}

impl Pass {
    /// Without an `outlay` it only tries sharing. A higher tier preempts rather than take turns with its own.
    pub fn find_way(&mut self, job: &Claimant<'_>, outlay: Option<&Outlay>, world: World<'_>) -> Option<Way> {
        if self.is_limited(job, world) {
            return None;
        }
        let preempts_first = world.policy.preemption.by == Some(PreemptBy::Partition);
        let preempt =
            |pass: &mut Self, is_due: bool| pass.preempt_for(job, outlay.filter(|_| is_due)?, world);
        preempt(self, preempts_first)
            .or_else(|| self.share_for(job, world).map(Way::Share))
            .or_else(|| preempt(self, !preempts_first))
    }

    /// The nodes that the job may try: open, and not awaited by a job ahead that it has no right over.
    fn open_to(&self, job: &Claimant<'_>, world: World<'_>) -> NodeSet {
        let members = &world.cluster.members[job.class.partition];
        let mut open = world.cluster.nodes_where(members, |node| node.availability == Availability::Open);
        if !self.fenced.is_clear() && !self.claimants.iter().all(|ahead| job.outranks(*ahead, world)) {
            open.difference_with(&self.fenced);
        }
        open
    }

    /// Lends `work` a sketch for a job that would start within `delay`.
    fn sketching<T>(
        &mut self,
        job: &Claimant<'_>,
        delay: Duration,
        world: World<'_>,
        work: impl FnOnce(&Self, &Sketch<'_>) -> Option<T>,
    ) -> Option<T> {
        let demand = job.class.demand.as_ref().ok()?;
        if !world.gpu_jobs_may_start && demand.counts.wants_gpus() {
            return None;
        }
        let sketch = Sketch {
            world,
            demand,
            user: job.standing.user,
            span: world.now..span(world.now + delay, job.limit).end,
            timeline: &self.timeline,
            respects: &|other| other != job.standing.job && !job.outranks(other, world),
            copies: Default::default(),
            offers: Default::default(),
        };
        let result = work(self, &sketch);
        self.work += sketch.offers.get() * OFFER_WORK + world.cluster.nodes.len();
        result
    }

    fn share_for(&mut self, job: &Claimant<'_>, world: World<'_>) -> Option<Vec<Part>> {
        (job.shares(world) && !self.is_held(job.id, job.limit, world)).then_some(())?;
        self.sketching(job, Duration::ZERO, world, |pass, sketch| {
            share(sketch, job.class.partition, &pass.open_to(job, world))
        })
    }

    /// Hands `work` a search in each of the job's pools.
    fn searching<T>(
        &mut self,
        job: &Claimant<'_>,
        outlay: &Outlay,
        world: World<'_>,
        work: impl Fn(&Search<'_>) -> Option<T>,
    ) -> Option<T> {
        let recalls = recalls(job.class, world);
        (recalls || world.policy.preemption.by.is_some()).then_some(())?;
        let (own, nodes) = (party(job.class), &world.cluster.nodes);
        let anyone = Tenants::new(own, u32::MAX, world);
        self.room.utmost.entry(own).or_insert_with(|| nodes.iter().map(|node| anyone.utmost(node)).collect());
        let tenants = Tenants { priority: job.priority(world), ..anyone };
        let grace = tenants.rights.iter().map(|(_, right)| right.terms.grace).max().unwrap_or_default();
        let found = self.sketching(job, grace, world, |pass, sketch| {
            let (open, utmost) = (pass.open_to(job, world), &pass.room.utmost[&own]);
            sketch.demand.pools.iter().find_map(|pool| {
                let might_fit = |index: &usize| {
                    recalls || sketch.demand.counts.least_fits(&nodes[*index], &utmost[*index])
                };
                let usable = pool.nodes.intersection(&open).filter(might_fit).collect();
                work(&Search::new((sketch, &tenants, outlay), pool, usable))
            })
        });
        // Only now, since the search also meets the jobs that have started since `utmost` was made.
        let exempt_until = Some(tenants.exempt_until.get()).filter(|until| *until != Timestamp::NEVER);
        self.room.recheck_at = self.room.recheck_at.into_iter().chain(exempt_until).min();
        found
    }

    pub(super) fn is_feasible(&mut self, job: &Claimant<'_>, world: World<'_>) -> bool {
        self.searching(job, &Outlay::default(), world, |search| search.is_feasible().then_some(())).is_some()
    }

    pub(super) fn preempt_for(
        &mut self,
        job: &Claimant<'_>,
        outlay: &Outlay,
        world: World<'_>,
    ) -> Option<Way> {
        let tenants = Tenants::new(party(job.class), job.priority(world), world);
        let (licensees, mut outlay) = (reclaim(&job.class.resources, job.limit, &tenants)?, outlay.clone());
        outlay.victims.extend(&licensees.victims);
        self.searching(job, &outlay, world, |search| {
            let choice = search.run(job.class.size.tres.nodes as u32)?;
            let displaced = search.displace(&choice, licensees.clone());
            // Victims would go in vain if a reservation ruled the start out by the time that they are gone.
            let clearing = if displaced.awaited.is_empty() { Duration::ZERO } else { CLEARING_TIME };
            let (demand, stay) =
                (job.class.demand.as_ref().ok()?, span(displaced.until + clearing, job.limit));
            world.cluster.calendar.admits(demand, &choice.parts, &stay).then_some(())?;
            let shares = choice.parts.iter().map(|part| part.pick(&world.cluster.nodes[part.node])).collect();
            let earmark = Earmark {
                partition: world.cluster.partitions[job.class.partition].name.clone(),
                allocation: Allocation { shares }.into(),
                awaited: displaced.awaited.into_iter().collect(),
                suspended: displaced.suspended.into_iter().collect(),
                until: displaced.until,
            };
            Some(Way::Preempt(displaced.victims.into_iter().collect(), earmark, choice.parts))
        })
    }
}
