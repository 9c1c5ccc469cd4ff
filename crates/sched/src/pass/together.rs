//! The components of a heterogeneous job: they start at one moment, and are planned for one moment.
//!
//! Each waits in its own class. The one that ranks lowest stands for them all, so that a small
//! component in a favoured partition cannot carry a large one ahead.

use std::collections::HashMap;

use sluice_model::ids::JobId;
use sluice_model::job::HetPart;
use sluice_model::time::Timestamp;

use super::planning::node_list;
use super::{Decision, Pass, World};
use crate::demand::{Demand, Pool};
use crate::node::{Availability, NodeIndex};
use crate::offer::Offer;
use crate::outlook::PlannedStart;
use crate::placement::{Part, place};
use crate::priority::{Rank, Standing};
use crate::queue::{ClassId, Entry};
use crate::timeline::{Job, span};

/// How many of the coming changes are each tried for a plan. Later ones are tried ever more sparsely.
const CLOSE_TRIES: usize = 8;
/// How many orders of the components are tried, which bounds the cost of a job that does not fit.
const ORDERS: usize = 4;

struct Component<'a> {
    id: JobId,
    /// One for each of its partitions that could run it.
    ways: Vec<(ClassId, Job<'a>)>,
}

impl<'a> Component<'a> {
    /// `None` if it could run in none of its classes.
    fn new(standing: &Standing, classes: &[ClassId], world: World<'a>) -> Option<Self> {
        let way = |class_id: &ClassId| {
            let class = &world.queue.classes[class_id];
            let limit = world.priorities.limit(standing, class.partition);
            Some((*class_id, Job { demand: class.demand.as_ref().ok()?, user: standing.user, limit }))
        };
        let ways: Vec<_> = classes.iter().filter_map(way).collect();
        (!ways.is_empty()).then_some(Self { id: standing.job, ways })
    }

    /// Less for one that names its nodes, and then for one that fewer nodes suit.
    fn choice(&self) -> (bool, usize) {
        let demands = || self.ways.iter().map(|(_, job)| job.demand);
        let nodes = demands().flat_map(|demand| &demand.pools).map(|pool| pool.nodes.count_ones(..));
        (demands().all(|demand| demand.required.is_empty()), nodes.sum())
    }
}

/// `None` unless every component is free to start and could run.
fn components(het: HetPart, world: World<'_>) -> Option<Vec<Component<'_>>> {
    let entries = het.components().map(|id| world.queue.jobs.get(&id));
    entries.map(|entry| Component::new(&entry?.standing, &entry?.classes, world)).collect()
}

/// Whether `rank` is the place in the queue of the whole job.
pub fn has_turn(het: HetPart, rank: Rank, world: World<'_>) -> bool {
    let best_rank = |component: &Component<'_>| {
        let standing = &world.queue.jobs[&component.id].standing;
        let classes = component.ways.iter().map(|(class, _)| &world.queue.classes[class]);
        classes.map(|class| world.priorities.rank(standing, &class.size, class.partition)).min()
    };
    components(het, world).is_some_and(|all| all.iter().filter_map(best_rank).max() == Some(rank))
}

/// Whether components that could each run would not fit together on an empty cluster.
pub fn never_fit(entries: &[Entry], world: World<'_>) -> bool {
    let components: Option<Vec<_>> =
        entries.iter().map(|entry| Component::new(&entry.standing, &entry.classes, world)).collect();
    let nodes = |_: &Demand, pool: &Pool| pool.nodes.ones().collect();
    let offer = |_: &Job<'_>, pool: &Pool, index: NodeIndex, _| {
        Some(world.cluster.calendar.most_of(
            pool.permit,
            (index, &world.cluster.nodes[index]),
            true,
            crate::offer::Offer::as_built,
        ))
    };
    components
        .is_some_and(|all| Room { world, nodes: &nodes, offer: &offer }.place_all(&all, &mut 0).is_none())
}

/// Where components may go, at the moment in question.
struct Room<'a> {
    world: World<'a>,
    nodes: &'a dyn Fn(&Demand, &Pool) -> Vec<NodeIndex>,
    /// Exact if the flag is set.
    offer: &'a dyn Fn(&Job<'_>, &Pool, NodeIndex, bool) -> Option<Offer>,
}

impl Room<'_> {
    /// In order of component. As in Slurm each has nodes of its own, but they share some rather than wait.
    fn place_all(&self, components: &[Component<'_>], work: &mut usize) -> Option<Vec<Decision>> {
        [false, true].into_iter().find_map(|may_share| {
            let mut order: Vec<_> = components.iter().collect();
            order.sort_by_cached_key(|component| component.choice());
            for _ in 0..components.len().min(ORDERS) {
                match self.place_in_turn(&order, may_share, work) {
                    Ok(decisions) => return Some(decisions),
                    Err(0) => break,
                    // One that could go anywhere may have taken the only nodes that suit this one.
                    Err(failed) => order[..=failed].rotate_right(1),
                }
            }
            None
        })
    }

    /// The error is the position of the component that found no room.
    fn place_in_turn(
        &self,
        order: &[&Component<'_>],
        may_share: bool,
        work: &mut usize,
    ) -> Result<Vec<Decision>, usize> {
        let (mut decisions, mut taken) = (Vec::new(), HashMap::<NodeIndex, Vec<Part>>::new());
        for (position, component) in order.iter().enumerate() {
            let decision = component.ways.iter().find_map(|(class, job)| {
                let offer = |pool: &Pool, node| match taken.get(&node) {
                    None => (self.offer)(job, pool, node, may_share),
                    Some(_) if !may_share => None,
                    Some(parts) => {
                        let shares = parts.iter().filter_map(|part| part.share.as_deref());
                        let beside =
                            |free: Offer, share| free.without(&self.world.cluster.nodes[node], share);
                        Some(shares.fold((self.offer)(job, pool, node, true)?, beside))
                    }
                };
                let parts = job.demand.pools.iter().find_map(|pool| {
                    let nodes = (self.nodes)(job.demand, pool);
                    *work += nodes.len() + 1;
                    let offer = |node| offer(pool, node);
                    place(job.demand, pool, self.world.cluster, &nodes, job.demand.counts.wanted_nodes, offer)
                })?;
                Some(Decision { job: component.id, class: *class, parts, limit: job.limit })
            });
            let decision = decision.ok_or(position)?;
            decision.parts.iter().for_each(|part| taken.entry(part.node).or_default().push(part.clone()));
            decisions.push(decision);
        }
        decisions.sort_by_key(|decision| decision.job);
        Ok(decisions)
    }
}

impl Pass {
    pub(super) fn try_start_together(&mut self, het: HetPart, world: World<'_>) -> Option<Vec<Decision>> {
        let nodes =
            |demand: &Demand, pool: &Pool| match world.gpu_jobs_may_start || !demand.counts.wants_gpus() {
                true => self.free_nodes(demand, &pool.nodes, world.cluster),
                false => Vec::new(),
            };
        let offer = |job: &Job<'_>, pool: &Pool, node, exact| {
            self.offer_now(node, (job.demand, pool), Some(job.user), job.limit, exact, world)
        };
        let mut work = 0;
        let decisions =
            Room { world, nodes: &nodes, offer: &offer }.place_all(&components(het, world)?, &mut work);
        self.work += work;
        decisions
    }

    pub(super) fn plan_together(&mut self, het: HetPart, rank: Rank, world: World<'_>) {
        let Some(components) = components(het, world) else { return };
        self.claimants.extend(het.components());
        self.claim(rank);
        let Some((start, decisions)) = self.common_start(&components, world) else { return };
        for Decision { job, parts, limit, .. } in decisions {
            self.planned.insert(job, PlannedStart { start, nodes: node_list(&parts, world.cluster) });
            if start <= world.now + world.policy.backfill_window {
                parts
                    .iter()
                    .for_each(|part| self.timeline.reserve(job, part, world.cluster, &span(start, limit)));
            }
        }
    }

    /// It may be later than the earliest, which only costs backfill some room: the job starts once it fits.
    fn common_start(
        &mut self,
        components: &[Component<'_>],
        world: World<'_>,
    ) -> Option<(Timestamp, Vec<Decision>)> {
        let mut from = world.now;
        for component in components {
            from =
                component.ways.iter().filter_map(|(_, job)| Some(self.predict(job, from, world)?.0)).min()?;
        }
        let mut times = self.timeline.changes_from(from);
        times.extend(world.cluster.calendar.changes_after(from));
        times.sort_unstable();
        let sparser = |at: &usize| Some(if *at < CLOSE_TRIES { at + 1 } else { at * 2 });
        let tries = std::iter::successors(Some(0), sparser).map_while(|at| times.get(at)).chain(times.last());
        let nodes = |_: &Demand, pool: &Pool| {
            let usable =
                world.cluster.nodes_where(&pool.nodes, |node| node.availability != Availability::Closed);
            let mut nodes: Vec<_> = usable.ones().collect();
            nodes.sort_by_key(|node| world.cluster.nodes[*node].setup.rank());
            nodes
        };
        tries.copied().find_map(|start| {
            let offer = |job: &Job<'_>, pool: &Pool, index: NodeIndex, exact: bool| {
                let (node, counts) = (&world.cluster.nodes[index], &job.demand.counts);
                let barred = node.barred_until(job.user, counts.exclusive_user);
                let exact = exact || counts.is_exact_on(node);
                let (span, is_open) = (span(start, job.limit), barred.is_none_or(|until| until <= start));
                let free = |exact| is_open.then(|| self.timeline.offer_later(index, node, &span, exact));
                world.cluster.calendar.offer(pool.permit, (index, node), &span, exact, free)
            };
            Some((start, Room { world, nodes: &nodes, offer: &offer }.place_all(components, &mut self.work)?))
        })
    }
}
