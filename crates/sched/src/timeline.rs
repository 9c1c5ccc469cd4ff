//! What each node will have free, given the running jobs' limits and the starts planned so far.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use sluice_model::ids::Uid;
use sluice_model::time::{TimeLimit, Timestamp};

use crate::amount::Amount;
use crate::cluster::{Cluster, NodeSet};
use crate::demand::{Demand, Pool};
use crate::node::{Availability, Node, NodeIndex};
use crate::placement::{Part, place};

/// How soon something overdue is expected: a job past its limit, or a node that is away.
const SOON: Duration = Duration::from_secs(1);
/// How long a job without a limit is taken to run.
const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// When a job of this limit would run if it started at `start`.
pub fn span(start: Timestamp, limit: TimeLimit) -> Range<Timestamp> {
    start..start + limit.duration().map_or(YEAR, |duration| duration.min(YEAR))
}

/// One node's free amount over time. Each step lasts until the next.
struct Profile {
    steps: Vec<(Timestamp, Amount)>,
    /// The start of the first job planned on the node.
    first_planned: Timestamp,
}

impl Profile {
    fn of(node: &Node, now: Timestamp) -> Self {
        let mut endings: Vec<_> =
            node.holdings.iter().map(|holding| (ending(holding.until, now), holding)).collect();
        endings.sort_by_key(|(until, _)| Reverse(*until));
        let mut steps: Vec<(Timestamp, Amount)> = Vec::with_capacity(endings.len() + 1);
        let mut free = node.total;
        for (until, holding) in endings {
            if steps.last().is_none_or(|step| step.0 != until) {
                steps.push((until, free));
            }
            free = free.less(&node.amount(&holding.cores, &holding.gpus, holding.memory_mb));
        }
        steps.push((now, free));
        steps.reverse();
        Self { steps, first_planned: Timestamp::NEVER }
    }

    fn step_at(&self, time: Timestamp) -> usize {
        self.steps.partition_point(|step| step.0 <= time).saturating_sub(1)
    }

    fn least_during(&self, span: &Range<Timestamp>) -> Amount {
        let steps = &self.steps[self.step_at(span.start)..];
        steps[1..]
            .iter()
            .take_while(|step| step.0 < span.end)
            .fold(steps[0].1, |least, step| least.least(&step.1))
    }

    fn split_at(&mut self, time: Timestamp) -> usize {
        let at = self.step_at(time);
        if self.steps[at].0 >= time {
            return at;
        }
        self.steps.insert(at + 1, (time, self.steps[at].1));
        at + 1
    }

    fn take(&mut self, span: &Range<Timestamp>, amount: &Amount) {
        let (from, to) = (self.split_at(span.start), self.split_at(span.end));
        self.steps[from..to].iter_mut().for_each(|step| step.1 = step.1.less(amount));
    }
}

fn ending(until: Timestamp, now: Timestamp) -> Timestamp {
    until.clamp(now + SOON, now + YEAR)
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
    profiles: HashMap<NodeIndex, Profile>,
}

impl Timeline {
    /// What a node has free now that no planned job needs during `span`.
    pub fn free_from_now(&self, index: NodeIndex, node: &Node, span: &Range<Timestamp>) -> Amount {
        self.profiles.get(&index).map_or(node.free, |profile| profile.least_during(span).least(&node.free))
    }

    /// What a node that [`Self::earliest`] has looked at will have free throughout `span`.
    pub fn free_during(&self, node: NodeIndex, span: &Range<Timestamp>) -> Amount {
        self.profiles.get(&node).map(|profile| profile.least_during(span)).unwrap_or_default()
    }

    pub fn first_planned(&self, node: NodeIndex) -> Timestamp {
        self.profiles.get(&node).map_or(Timestamp::NEVER, |profile| profile.first_planned)
    }

    /// When a planned job first needs some of `part`.
    pub fn free_until(&self, part: &Part, now: Timestamp) -> Timestamp {
        let steps =
            self.profiles.get(&part.node).map_or(&[][..], |profile| &profile.steps[profile.step_at(now)..]);
        steps.iter().find(|step| !step.1.covers(&part.amount)).map_or(Timestamp::NEVER, |step| step.0)
    }

    /// `from`, and each later time at which a node that [`Self::earliest`] has looked at changes, in order.
    pub fn changes_from(&self, from: Timestamp) -> Vec<Timestamp> {
        let steps = self.profiles.values().flat_map(|profile| &profile.steps);
        let mut times: Vec<_> = steps.map(|step| step.0).filter(|time| *time > from).chain([from]).collect();
        times.sort_unstable();
        times.dedup();
        times
    }

    /// Notes a job that starts now. A profile made later finds it among the node's holdings.
    pub fn note_start(&mut self, part: &Part, span: &Range<Timestamp>) {
        if let Some(profile) = self.profiles.get_mut(&part.node) {
            profile.take(span, &part.amount);
        }
    }

    /// Keeps `amount` of a node, which [`Self::earliest`] has looked at, for a planned job.
    pub fn reserve(&mut self, node: NodeIndex, amount: &Amount, span: &Range<Timestamp>) {
        if let Some(profile) = self.profiles.get_mut(&node) {
            profile.take(span, amount);
            profile.first_planned = profile.first_planned.min(span.start);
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
            let (openings, times) = self.openings(job, &usable, cluster, now, from, work);
            self.sweep(job, pool, cluster, openings, times, work)
        };
        job.demand.pools.iter().filter_map(in_pool).min_by_key(|found| found.0)
    }

    /// The openings on these nodes, and the times within them at which something is freed.
    fn openings(
        &mut self,
        job: &Job<'_>,
        nodes: &NodeSet,
        cluster: &Cluster,
        now: Timestamp,
        from: Timestamp,
        work: &mut usize,
    ) -> (Vec<Opening>, Vec<Timestamp>) {
        let counts = &job.demand.counts;
        let length = span(now, job.limit).end.since(now);
        let (mut openings, mut times) = (Vec::new(), Vec::new());
        for index in nodes.ones() {
            let node = &cluster.nodes[index];
            let profile = self.profiles.entry(index).or_insert_with(|| Profile::of(node, now));
            let barred = node.barred_until(job.user, counts.exclusive_user).map(|until| ending(until, now));
            let away = (node.availability == Availability::Away).then(|| now + SOON);
            let from = from.max(barred.max(away).unwrap_or(from));
            let steps = &profile.steps[profile.step_at(from)..];
            *work += steps.len();
            let has_room = |step: &(Timestamp, Amount)| counts.least_fits(node, &step.1);
            let mut at = 0;
            while let Some(skipped) = steps[at..].iter().position(has_room) {
                let run = &steps[at + skipped..];
                let run = &run[..run.iter().position(|step| !has_room(step)).unwrap_or(run.len())];
                at += skipped + run.len();
                let first_start = run[0].0.max(from);
                let last_start = steps.get(at).map_or(Timestamp::NEVER, |step| step.0 - length);
                if first_start <= last_start {
                    openings.push(Opening { node: index, first_start, last_start });
                    times.extend(
                        run.iter().map(|step| step.0.max(from)).take_while(|time| *time <= last_start),
                    );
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
            *work += open.len();
            // Nodes that free up last come first, which leaves those that are idle now for backfill.
            open.sort_by_key(|opening| {
                (cluster.nodes[opening.node].setup.weight, Reverse(opening.first_start), opening.node)
            });
            let order: Vec<_> = open.iter().map(|opening| opening.node).collect();
            let span = span(time, job.limit);
            let offer = |node| Some(self.free_during(node, &span));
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
