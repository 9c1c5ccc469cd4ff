//! What the scheduler can be asked without starting anything.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::resources::Resources;
use sluice_model::time::Timestamp;
use sluice_model::tres::Tres;

use super::{SLICE, Scheduler, Start, describe};
use crate::demand::Size;
use crate::heads::Head;
use crate::obstacle::Obstacle;
use crate::outlook::Outlook;
use crate::pass::{World, never_fit};
use crate::priority::{Rank, Standing};
use crate::queue::{Entry, least_limit};
use crate::timeline::Job;

/// What a request comes to in one partition.
#[derive(Debug, Clone)]
pub struct Assessment {
    /// The copy that equal requests share.
    pub resources: Arc<Resources>,
    pub size: Arc<Size>,
    pub obstacle: Option<Obstacle>,
}

impl Scheduler {
    /// `None` if there is no such partition.
    pub fn assess(&mut self, resources: &Arc<Resources>, partition: &str) -> Option<Assessment> {
        self.refresh_classes();
        let shape = self.shape_of(resources, partition)?;
        let obstacle = shape.demand.as_ref().err().cloned();
        Some(Assessment { resources: shape.resources.clone(), size: shape.size.clone(), obstacle })
    }

    /// Whether the components of a job, each with its partitions, fit singly but never all at once.
    pub fn never_fit_together<'a>(
        &mut self,
        components: impl Iterator<Item = (Standing, &'a Arc<Resources>, &'a [String])>,
        now: Timestamp,
    ) -> bool {
        self.refresh_classes();
        let entry = |(standing, resources, partitions): (_, _, &[String])| {
            let classes =
                partitions.iter().filter_map(|name| self.class_of(&standing, resources, name)).collect();
            Entry { standing, classes }
        };
        let entries: Vec<_> = components.map(entry).collect();
        never_fit(&entries, World { gpu_jobs_may_start: true, ..world!(self, now) })
    }

    /// When and where a job would start, no earlier than `from`, behind the jobs that are queued.
    pub fn predict(
        &mut self,
        job: &Standing,
        resources: &Arc<Resources>,
        partition: &str,
        from: Timestamp,
        now: Timestamp,
    ) -> Option<Start> {
        self.refresh_classes();
        let id = self.class_of(job, resources, partition)?;
        let (pass, world) = self.current_pass(now);
        if !pass.may_find_a_start() {
            pass.plan_ahead(world, pass.work + 10 * SLICE);
        }
        let class = &world.queue.classes[&id];
        let limit = world.priorities.limit(job, class.partition);
        let sought = Job { demand: class.demand.as_ref().ok()?, user: job.user, limit };
        let found = sought.earliest_by(job, from, |job, from| pass.predict(job, from, world));
        pass.work = 0;
        found.map(|(at, parts)| describe(job, at, id, &parts, limit, world))
    }

    pub fn learns_run_times(&self) -> bool {
        self.policy.learns_run_times
    }

    /// All that a partition's nodes have.
    pub fn partition_total(&self, name: &str) -> Option<&Tres> {
        self.cluster.partition_named(name).map(|index| &self.priorities.partitions[index].total)
    }

    /// The first job that others wait behind: in each partition, and for each reservation.
    fn first_in_line(&self) -> (Vec<Option<Rank>>, HashMap<String, Rank>) {
        let (mut heads, mut reserved) =
            (vec![None; self.cluster.partitions.len()], HashMap::<String, Rank>::new());
        let is_in_line = |&(rank, id): &Head| {
            let class = &self.queue.classes[&id];
            let limit =
                || least_limit(&self.queue.jobs[&rank.job].standing, class.partition, &self.priorities);
            let is_ahead = class.demand.as_ref().is_ok_and(|demand| {
                demand.required.is_empty()
                    && demand.barrier.as_ref().is_none_or(|barrier| !barrier.stops(limit(), self.as_of))
            });
            is_ahead && !self.stands_aside(rank, id)
        };
        for &((first, _), key) in &self.queue.heads.firsts {
            let known = heads[key.partition].filter(|_| !key.is_reserved);
            let could_lead = |rank: Rank| known.is_none_or(|known| rank < known);
            if !could_lead(first) || (self.pass.is_some() && world!(self, self.as_of).holds_lane(key)) {
                continue;
            }
            let lane = self.queue.heads.lanes[&key].heads.iter().take_while(|head| could_lead(head.0));
            for &(rank, id) in
                lane.filter(|head| is_in_line(head)).take(if key.is_reserved { usize::MAX } else { 1 })
            {
                match self.queue.classes[&id].resources.reservations.first().filter(|_| key.is_reserved) {
                    Some(name) => {
                        _ = reserved
                            .entry(name.clone())
                            .and_modify(|own| *own = rank.min(*own))
                            .or_insert(rank)
                    }
                    None => heads[key.partition] = heads[key.partition].into_iter().chain([rank]).min(),
                }
            }
        }
        (heads, reserved)
    }

    pub fn outlook(&self) -> Outlook {
        let (heads, reserved_heads) = self.first_in_line();
        Outlook {
            priorities: self.priorities.clone(),
            usage: self.tally.usage.clone(),
            obstacles: self.queue.obstacles.clone(),
            heads,
            reserved_heads,
            barriers: self.queue.barriers.clone(),
            as_of: self.as_of,
            ledger: self.books.ledger().clone(),
            findings: self.pass.as_ref().map(|pass| pass.limited.findings(&self.queue)).unwrap_or_default(),
            planned: self.planned.clone(),
            preempting: self.earmarks.shown.clone(),
        }
    }
}
