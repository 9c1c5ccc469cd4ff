//! What a pass keeps free for the jobs that cannot start now.

use sluice_model::hostlist;
use sluice_model::ids::JobId;
use sluice_model::time::{TimeLimit, Timestamp};

use super::{Pass, Plan, World, expecting, together, ways};
use crate::cluster::Cluster;
use crate::demand::Demand;
use crate::node::Availability;
use crate::outlook::PlannedStart;
use crate::placement::Part;
use crate::priority::Rank;
use crate::queue::{ClassId, least_limit};
use crate::timeline::{Job, span};

impl Pass {
    /// Leaves a job that cannot start now behind, keeping what it will need from the jobs after it.
    pub(super) fn pass_over(&mut self, rank: Rank, id: ClassId, world: World<'_>) {
        let class = &world.queue.classes[&id];
        let het = world.queue.heterogeneous.get(&rank.job).copied();
        if self.pass_over_held(rank, id, world) {
            return;
        }
        self.note_patience(rank.job, world);
        self.room.waiting.extend(world.policy.preemption.by.map(|_| ways::party(class)));
        match &class.demand {
            _ if world.earmarks.has(rank.job) => {}
            _ if het.is_some_and(|het| !together::has_turn(het, rank, world)) => {}
            // It waits for a reservation to pass, and not for the jobs behind it.
            Ok(Demand { barrier: Some(barrier), .. })
                if !world.policy.backfill
                    && barrier.stops(
                        least_limit(&world.queue.jobs[&rank.job].standing, class.partition, world.priorities),
                        world.now,
                    ) => {}
            Ok(demand) if !world.policy.backfill => {
                self.fenced.grow(world.cluster.nodes.len());
                match demand.required.as_slice() {
                    [] if class.size.is_reserved => {
                        demand.pools.iter().for_each(|pool| self.fenced.union_with(&pool.nodes))
                    }
                    [] => self.fenced.union_with(&world.cluster.members[class.partition]),
                    required => self.fenced.extend(required.iter().copied()),
                }
                self.claim(rank);
            }
            Ok(_) if let Some(het) = het.filter(|_| self.may_plan_more(world.policy)) => {
                self.plan_together(het, rank, world);
            }
            Ok(demand) if self.may_plan_more(world.policy) && !self.planned.contains_key(&rank.job) => {
                let standing = &world.queue.jobs[&rank.job].standing;
                let limit = world.priorities.limit(standing, class.partition);
                let tasks = standing.tasks.min(world.policy.backfill_array_tasks).max(1);
                self.plan(rank.job, id, tasks, &Job { demand, user: standing.user, limit }, world);
                self.claim(rank);
            }
            _ if !self.may_plan_more(world.policy)
                && class.shortest_limit().is_none_or(|limit| self.is_refused(class.shape_id, limit)) =>
            {
                return self.walk.point_at(id, None);
            }
            _ => {}
        }
        self.walk.move_past(rank, id, world.queue);
    }

    pub(super) fn claim(&mut self, rank: Rank) {
        self.claimants.insert(rank.job);
        self.last_claim = self.last_claim.max(Some(rank));
    }

    fn plan(&mut self, id: JobId, class: ClassId, tasks: u32, job: &Job<'_>, world: World<'_>) {
        let mut earlier =
            self.plans.remove(&id).into_iter().flatten().filter(|earlier| earlier.class == class);
        if self.guess_alike(id, class, job, world) {
            return;
        }
        let last = self.last_planned.get(&(class, job.user)).filter(|(limit, _)| *limit <= job.limit);
        let mut from = last.map_or(world.now, |(_, start)| world.now.max(*start));
        for _ in 0..tasks {
            let Some((licensed, licenses)) = self.licenses_from(class, world) else { return };
            from = from.max(licensed);
            let standing = &world.queue.jobs[&id].standing;
            let earlier = earlier.next();
            let held = self.held_plan(id, earlier.as_ref(), from, job, world);
            let Some((start, parts)) =
                held.or_else(|| job.earliest_by(standing, from, |job, from| self.predict(job, from, world)))
            else {
                return;
            };
            if job.demand.counts.is_particular() {
                self.last_planned.insert((class, job.user), (job.limit, start));
            }
            let stands = |earlier: &Plan| {
                (from..=start).contains(&earlier.start)
                    && self.is_free(&earlier.parts, earlier.start, job, world)
            };
            let plan = earlier.filter(stands).unwrap_or(Plan { class, start, parts });
            let is_kept =
                plan.start <= world.now + world.policy.backfill_window || expecting::is_overdue(id, world);
            let shown = || PlannedStart { start: plan.start, nodes: node_list(&plan.parts, world.cluster) };
            self.planned.entry(id).or_insert_with(shown);
            self.note_plan(id, class, job, is_kept, world);
            if !is_kept {
                return;
            }
            for part in &plan.parts {
                // Others may not join a job that keeps its nodes for its user, so it is planned on all of them.
                let whole = job.demand.counts.exclusive_user.then_some(world.cluster.nodes[part.node].total);
                let part = Part { amount: whole.unwrap_or(part.amount), ..part.clone() };
                self.timeline.reserve(id, &part, world.cluster, &span(plan.start, job.limit));
            }
            self.keep_licenses(licenses, plan.start, job.limit);
            from = plan.start;
            self.plans.entry(id).or_default().push(plan);
        }
    }

    /// Whether the parts of an earlier plan can still be had from `start`, which may be now. Where it matters
    /// which resources a job gets, it looks afresh.
    pub(super) fn is_free(&self, parts: &[Part], start: Timestamp, job: &Job<'_>, world: World<'_>) -> bool {
        let span = span(start, job.limit);
        !job.demand.counts.exclusive_user
            && world.cluster.calendar.admits(job.demand, parts, &span)
            && parts.iter().all(|part| {
                let node = &world.cluster.nodes[part.node];
                let free = match start == world.now {
                    true => self.timeline.offer_now(part.node, node, &span, false),
                    false => self.timeline.offer_later(part.node, node, &span, false),
                };
                node.availability == Availability::Open
                    && node.barred_until(job.user, false).is_none()
                    && part.share.is_none()
                    && free.vacancy.is_none()
                    && free.amount.covers(&part.amount)
            })
    }

    /// The nodes planned for a job whose planned start has come, if they are free.
    pub(super) fn on_time(
        &self,
        job: JobId,
        class: ClassId,
        limit: TimeLimit,
        world: World<'_>,
    ) -> Option<Vec<Part>> {
        let plan =
            self.plans.get(&job)?.first().filter(|plan| plan.class == class && plan.start <= world.now)?;
        let demand = world.queue.classes[&class].demand.as_ref().ok()?;
        let job = Job { demand, user: world.queue.jobs[&job].standing.user, limit };
        // A job that would take more nodes than it was planned on looks afresh.
        let suits = demand.counts.wanted_nodes == demand.counts.min_nodes && demand.pools.len() == 1;
        (suits && self.is_free(&plan.parts, world.now, &job, world)).then(|| plan.parts.clone())
    }

    /// When and where a job would start behind all that are planned.
    pub fn predict(
        &mut self,
        job: &Job<'_>,
        from: Timestamp,
        world: World<'_>,
    ) -> Option<(Timestamp, Vec<Part>)> {
        self.timeline.earliest(job, world.cluster, world.now, from.max(world.now), &mut self.work)
    }
}

pub(super) fn node_list(parts: &[Part], cluster: &Cluster) -> String {
    hostlist::fold(&parts.iter().map(|part| &cluster.nodes[part.node].setup.name).collect::<Vec<_>>())
}
