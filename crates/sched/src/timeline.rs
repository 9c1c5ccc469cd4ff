//! What each node will have free, given the running jobs' limits and the starts planned so far.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use sluice_model::ids::{JobId, Uid};
use sluice_model::time::{TimeLimit, Timestamp};

use crate::calendar::Permit;
use crate::cluster::{Cluster, NodeSet};
use crate::demand::{Demand, Pool};
use crate::node::{Availability, Node, NodeIndex};
use crate::offer::Offer;
use crate::packing;
use crate::placement::{Part, place};
use crate::profile::{Profile, Profiles, SOON, Step, YEAR, ending};

/// How many steps of a profile take as long to look at as one exact offer takes to make and try.
const EXACT_WORK: usize = 200;

/// When a job of this limit would run if it started at `start`.
pub fn span(start: Timestamp, limit: TimeLimit) -> Range<Timestamp> {
    start..start + limit.duration().map_or(YEAR, |duration| duration.min(YEAR))
}

/// A stretch in which a node can hold at least the smallest part of a job, for the job's whole length.
struct Opening {
    node: NodeIndex,
    first_start: Timestamp,
    last_start: Timestamp,
}

/// Profiles are made when planning first needs them, so starting jobs on a free cluster makes none.
#[derive(Default)]
pub struct Timeline {
    profiles: Profiles,
    /// Whose each reserved part is, since a preemptor need not respect every plan.
    kept: HashMap<NodeIndex, Vec<(JobId, Part, Range<Timestamp>)>>,
}

impl Timeline {
    /// What a node has free now that no planned job needs during `span`.
    pub fn offer_now(&self, index: NodeIndex, node: &Node, span: &Range<Timestamp>, exact: bool) -> Offer {
        match self.profiles.get(index) {
            None if exact => Profile::of(node, span.start).exact_offer(node, node.free, span, span.start),
            None => node.free.into(),
            Some(profile) => {
                let amount = profile.least_during(span).least(&node.free);
                match exact || profile.is_pinned_during(span) {
                    true => profile.exact_offer(node, amount, span, Timestamp(i64::MIN)),
                    false => amount.into(),
                }
            }
        }
    }

    /// What a node that [`Self::earliest`] has looked at will have free throughout `span`.
    pub fn offer_later(&self, index: NodeIndex, node: &Node, span: &Range<Timestamp>, exact: bool) -> Offer {
        let Some(profile) = self.profiles.get(index) else { return Offer::default() };
        let amount = profile.least_during(span);
        match exact || profile.is_pinned_during(span) {
            true => profile.exact_offer(node, amount, span, span.start),
            false => amount.into(),
        }
    }

    /// Looks at these nodes, as [`Self::earliest`] would.
    pub fn look_at(&mut self, parts: &[Part], cluster: &Cluster, now: Timestamp) {
        parts.iter().for_each(|part| _ = self.profiles.of(part.node, &cluster.nodes[part.node], now));
    }

    pub fn kept_on(&self, node: NodeIndex) -> &[(JobId, Part, Range<Timestamp>)] {
        self.kept.get(&node).map_or(&[], Vec::as_slice)
    }

    pub fn first_planned(&self, node: NodeIndex) -> Timestamp {
        self.profiles.get(node).map_or(Timestamp::NEVER, |profile| profile.first_planned)
    }

    /// When a planned job first needs some of `part`.
    pub fn free_until(&self, part: &Part, now: Timestamp) -> Timestamp {
        let Some(profile) = self.profiles.get(part.node) else { return Timestamp::NEVER };
        // Counts do not show when something particular is needed, so that may be at any planned start.
        if part.share.is_some() || profile.has_pins() {
            return profile.first_planned;
        }
        let short = profile.steps_from(now).iter().find(|step| !step.free.covers(&part.amount));
        short.map_or(Timestamp::NEVER, |step| step.from)
    }

    /// `from`, and each later time at which a node that [`Self::earliest`] has looked at changes, in order.
    pub fn changes_from(&self, from: Timestamp) -> Vec<Timestamp> {
        let steps = self.profiles.values().flat_map(|profile| profile.steps_from(from));
        let mut times: Vec<_> =
            steps.map(|step| step.from).filter(|time| *time > from).chain([from]).collect();
        times.sort_unstable();
        times.dedup();
        times
    }

    /// Notes a job that starts now. A profile made later finds it among the node's holdings.
    pub fn note_start(&mut self, part: &Part, cluster: &Cluster, span: &Range<Timestamp>) {
        if let Some(profile) = self.profiles.get_mut(part.node) {
            profile.take(&cluster.nodes[part.node], part, span);
        }
    }

    /// Keeps part of a node, which [`Self::earliest`] has looked at, for a planned job.
    pub fn reserve(&mut self, job: JobId, part: &Part, cluster: &Cluster, span: &Range<Timestamp>) {
        self.kept.entry(part.node).or_default().push((job, part.clone(), span.clone()));
        if let Some(profile) = self.profiles.get_mut(part.node) {
            profile.reserve(&cluster.nodes[part.node], part, span);
        }
    }

    /// The earliest start from `from` on. Adds the steps it looked at to `work`.
    pub fn earliest(
        &mut self,
        job: &Job<'_>,
        cluster: &Cluster,
        now: Timestamp,
        from: Timestamp,
        work: &mut usize,
    ) -> Option<(Timestamp, Vec<Part>)> {
        let in_pool = |pool: &Pool| {
            let usable = cluster.nodes_where(&pool.nodes, |node| node.availability != Availability::Closed);
            let (openings, times) = self.openings(job, (&usable, pool.permit), cluster, now, from, work);
            self.sweep(job, pool, cluster, openings, times, work)
        };
        job.demand.pools.iter().filter_map(in_pool).min_by_key(|found| found.0)
    }

    /// The openings on these nodes, and the times within them at which something is freed.
    fn openings(
        &mut self,
        job: &Job<'_>,
        (nodes, permit): (&NodeSet, Permit),
        cluster: &Cluster,
        now: Timestamp,
        from: Timestamp,
        work: &mut usize,
    ) -> (Vec<Opening>, Vec<Timestamp>) {
        let counts = &job.demand.counts;
        let length = span(now, job.limit).end.since(now);
        let (mut openings, mut times) = (Vec::new(), Vec::from_iter(cluster.calendar.changes_after(from)));
        for index in nodes.ones() {
            let node = &cluster.nodes[index];
            let profile = self.profiles.of(index, node, now);
            let barred = node.barred_until(job.user, counts.exclusive_user).map(|until| ending(until, now));
            let away = (node.availability == Availability::Away).then(|| now + SOON);
            let from = from.max(barred.max(away).unwrap_or(from));
            let steps = profile.steps_from(from);
            *work += steps.len();
            // A node has few different amounts free, so most steps are settled by the last that had room.
            let last_fit = Cell::new(None);
            let has_room = |step: &Step| {
                let fits = last_fit.get() == Some(step.free) || counts.least_fits(node, &step.free);
                fits.then(|| last_fit.set(Some(step.free))).is_some()
            };
            let mut at = 0;
            while let Some(skipped) = steps[at..].iter().position(has_room) {
                let run = &steps[at + skipped..];
                let run = &run[..run.iter().position(|step| !has_room(step)).unwrap_or(run.len())];
                at += skipped + run.len();
                let starts = (
                    run[0].from.max(from),
                    steps.get(at).map_or(Timestamp::NEVER, |step| step.from - length),
                );
                for (first_start, last_start) in cluster.calendar.starts_within(permit, index, starts, length)
                {
                    openings.push(Opening { node: index, first_start, last_start });
                    let freed = run.iter().map(|step| step.from.max(first_start));
                    times.extend(freed.take_while(|time| *time <= last_start));
                }
            }
        }
        (openings, times)
    }

    fn sweep(
        &self,
        job: &Job<'_>,
        pool: &Pool,
        cluster: &Cluster,
        mut openings: Vec<Opening>,
        mut times: Vec<Timestamp>,
        work: &mut usize,
    ) -> Option<(Timestamp, Vec<Part>)> {
        times.sort_unstable();
        times.dedup();
        openings.sort_by_key(|opening| Reverse(opening.first_start));
        let mut open: Vec<Opening> = Vec::new();
        times.into_iter().find_map(|time| {
            while let Some(opening) = openings.pop_if(|opening| opening.first_start <= time) {
                open.push(opening);
            }
            if open.len() < job.demand.counts.min_nodes as usize {
                return None;
            }
            open.retain(|opening| opening.last_start >= time);
            *work += open.len() * if job.demand.counts.is_particular() { EXACT_WORK } else { 1 };
            // Of equal fits, nodes that free up last come first, which leaves those idle now for backfill.
            open.sort_by_cached_key(|opening| {
                let (node, counts) = (&cluster.nodes[opening.node], &job.demand.counts);
                let free =
                    || self.profiles.get(opening.node).map_or(node.free, |own| own.steps_from(time)[0].free);
                let fit = (counts.packs && !counts.whole_nodes).then(|| packing::fit(counts, node, &free()));
                (node.setup.rank(), fit, Reverse(opening.first_start), opening.node)
            });
            let order: Vec<_> = open.iter().map(|opening| opening.node).collect();
            let span = span(time, job.limit);
            let offer = |index: NodeIndex| {
                let node = &cluster.nodes[index];
                let free = |exact| Some(self.offer_later(index, node, &span, exact));
                cluster.calendar.offer(
                    pool.permit,
                    (index, node),
                    &span,
                    job.demand.counts.is_exact_on(node),
                    free,
                )
            };
            Some((time, place(job.demand, pool, cluster, &order, job.demand.counts.min_nodes, offer)?))
        })
    }
}

/// The job that a start is sought for.
pub struct Job<'a> {
    pub demand: &'a Demand,
    pub user: Uid,
    pub limit: TimeLimit,
}
