//! Chooses a job's nodes from those offered, and divides the job among them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use sluice_model::allocation::NodeShare;

use crate::amount::Amount;
use crate::cluster::Cluster;
use crate::demand::{Counts, Demand, Pool, Room, Taken};
use crate::node::{Node, NodeIndex};
use crate::offer::Offer;
use crate::pick;
use crate::topology::{Scattered, Search};

/// A job's part of one node.
#[derive(Debug, Clone)]
pub struct Part {
    pub node: NodeIndex,
    pub amount: Amount,
    pub tasks: u32,
    /// Picked at once if the offer was exact, and otherwise not until the job starts.
    pub share: Option<Arc<NodeShare>>,
}

impl Part {
    /// What the job gets if it starts now.
    pub fn pick(&self, node: &Node) -> NodeShare {
        match &self.share {
            Some(share) => NodeShare::clone(share),
            None => pick::plainly(node, &node.free_cores, &node.free_gpus, &self.amount, self.tasks),
        }
    }
}

#[derive(Clone)]
struct Candidate {
    node: NodeIndex,
    offer: Offer,
    room: Room,
}

/// Nodes taken so far, and what of the job they leave over.
#[derive(Clone)]
struct Choice {
    taken: Vec<Candidate>,
    left: Room,
}

impl Candidate {
    fn of(node: NodeIndex, offer: Offer, demand: &Demand, cluster: &Cluster) -> Option<Self> {
        let room = demand.counts.room(&cluster.nodes[node], &offer).ok()?;
        let tasks = demand.fixed_tasks.get(&node).map_or(room.tasks, |tasks| *tasks);
        (tasks <= room.tasks).then_some(Self { node, offer, room: Room { tasks, ..room } })
    }
}

impl Choice {
    fn nodes(&self) -> Vec<NodeIndex> {
        self.taken.iter().map(|taken| taken.node).collect()
    }

    fn take(&mut self, candidate: Candidate) {
        self.left.tasks = self.left.tasks.saturating_sub(candidate.room.tasks);
        for (left, room) in self.left.gpus.iter_mut().zip(candidate.room.gpus) {
            *left = left.saturating_sub(room);
        }
        self.taken.push(candidate);
    }

    fn holds_the_job(&self) -> bool {
        self.left == Room::default()
    }

    /// Takes candidates in turn until there are `wanted` nodes that hold the job, or the most allowed.
    fn filled(
        &self,
        candidates: impl Iterator<Item = Candidate>,
        wanted: u32,
        counts: &Counts,
    ) -> Option<Self> {
        let mut choice = self.clone();
        let mut candidates = candidates;
        while choice.taken.len() < counts.max_nodes as usize
            && (choice.taken.len() < wanted as usize || !choice.holds_the_job())
        {
            let Some(candidate) = candidates.next() else { break };
            choice.take(candidate);
        }
        let allowed = counts.min_nodes as usize..=counts.max_nodes as usize;
        (choice.holds_the_job() && allowed.contains(&choice.taken.len())).then_some(choice)
    }
}

/// Places a job on `wanted` of the nodes in `order`, or as near to that many as it can. Earlier nodes are
/// preferred, unless later ones hold the job on fewer. `offer` says what each has for it.
pub fn place(
    demand: &Demand,
    pool: &Pool,
    cluster: &Cluster,
    order: &[NodeIndex],
    wanted: u32,
    offer: impl Fn(NodeIndex) -> Option<Offer>,
) -> Option<Vec<Part>> {
    let counts = &demand.counts;
    if order.len() < counts.min_nodes as usize {
        return None;
    }
    let candidate = |node: NodeIndex| Candidate::of(node, offer(node)?, demand, cluster);
    let mut reordered = counts.wants.topology_fit.then(|| by_scatter(order, counts, cluster));
    if !demand.datasets.is_empty() {
        sort_by_data(reordered.get_or_insert_with(|| order.to_vec()), demand, cluster);
    }
    let order = reordered.as_deref().unwrap_or(order);
    let choose = |order: &[NodeIndex], wanted| choose(demand, pool, cluster, order, wanted, candidate);
    let mut choice = choose(order, wanted)?;
    if let Some(rule) = &demand.rule {
        let room = |node| Some(candidate(node)?.room);
        let nodes = |order: &[NodeIndex], wanted| Some(choose(order, wanted)?.nodes());
        let closest = Search { demand, cluster, room: &room, choose: &nodes }.closest(
            rule,
            order,
            choice.nodes(),
            wanted,
        )?;
        choice = choose(&closest, closest.len() as u32)?;
    }
    divide(choice.taken, counts, cluster)
}

/// For a job that [`place`] refused: the numbers, if a flat network would have held it.
pub fn scattered(
    demand: &Demand,
    pool: &Pool,
    cluster: &Cluster,
    order: &[NodeIndex],
    offer: impl Fn(NodeIndex) -> Option<Offer>,
) -> Option<Scattered> {
    let candidate = |node: NodeIndex| Candidate::of(node, offer(node)?, demand, cluster);
    let room = |node| Some(candidate(node)?.room);
    let nodes =
        |order: &[NodeIndex], wanted| Some(choose(demand, pool, cluster, order, wanted, candidate)?.nodes());
    let needed = nodes(order, demand.counts.min_nodes)?.len() as u32;
    Some(Search { demand, cluster, room: &room, choose: &nodes }.scattered(&demand.rule?, order, needed))
}

/// The choice on a flat network.
fn choose(
    demand: &Demand,
    pool: &Pool,
    cluster: &Cluster,
    order: &[NodeIndex],
    wanted: u32,
    candidate: impl Fn(NodeIndex) -> Option<Candidate> + Copy,
) -> Option<Choice> {
    let counts = &demand.counts;
    Some(if counts.contiguous {
        choose_neighbours(demand, pool, order, wanted, candidate)?
    } else {
        let seed = choose_named(demand, pool, order, candidate)?;
        let seeded: HashSet<_> = seed.taken.iter().map(|taken| taken.node).collect();
        let others =
            || order.iter().filter(|node| !seeded.contains(node)).filter_map(|node| candidate(*node));
        let enough = (wanted as usize).max(seed.taken.len());
        match seed.filled(others(), wanted, counts) {
            Some(choice) if choice.taken.len() <= enough => choice,
            None if counts.whole() == Room::default() => return None,
            _ if let Some(choice) = choose_one(&seed, others(), wanted, counts, cluster) => choice,
            _ => choose_largest(&seed, others().collect(), wanted, counts, cluster)?,
        }
    })
}

/// Within each weight, the nodes whose free GPUs are closest together come first.
fn by_scatter(order: &[NodeIndex], counts: &Counts, cluster: &Cluster) -> Vec<NodeIndex> {
    let (mut order, gpus) = (order.to_vec(), counts.usual_gpus_per_node());
    order.sort_by_cached_key(|index| {
        let node = &cluster.nodes[*index];
        (node.setup.rank(), pick::gpus::scatter(node, gpus))
    });
    order
}

/// Within each weight, the nodes that would have the least to copy come first.
pub fn sort_by_data(order: &mut [NodeIndex], demand: &Demand, cluster: &Cluster) {
    order.sort_by_cached_key(|index| {
        let node = &cluster.nodes[*index];
        let missing =
            demand.datasets.iter().filter(|(version, _)| node.cached.binary_search(version).is_err());
        (node.setup.rank(), missing.map(|(_, bytes)| *bytes).fold(0, u64::saturating_add))
    });
}

/// The nodes that the job requires, and enough with each counted feature.
fn choose_named(
    demand: &Demand,
    pool: &Pool,
    order: &[NodeIndex],
    candidate: impl Fn(NodeIndex) -> Option<Candidate>,
) -> Option<Choice> {
    let mut choice = Choice { taken: Vec::new(), left: demand.counts.whole() };
    if order.iter().filter(|node| demand.required.binary_search(node).is_ok()).count() < demand.required.len()
    {
        return None;
    }
    for &node in &demand.required {
        choice.take(candidate(node)?);
    }
    for (featured, count) in &pool.quotas {
        let mut unused = featured.clone();
        choice.taken.iter().for_each(|taken| unused.remove(taken.node));
        let have = featured.count_ones(..) - unused.count_ones(..);
        let mut more =
            order.iter().filter(|node| unused.contains(**node)).filter_map(|node| candidate(*node));
        for _ in have..*count as usize {
            choice.take(more.next()?);
        }
    }
    Some(choice)
}

/// The first node of the lowest weight that holds all that is left, which spares a look at the others.
fn choose_one(
    seed: &Choice,
    others: impl Iterator<Item = Candidate>,
    wanted: u32,
    counts: &Counts,
    cluster: &Cluster,
) -> Option<Choice> {
    let weight = |candidate: &Candidate| cluster.nodes[candidate.node].setup.rank();
    let mut others = others.peekable();
    let lowest = others.peek().filter(|_| wanted as usize <= seed.taken.len() + 1).map(weight)?;
    let mut lightest = others.take_while(|candidate| weight(candidate) == lowest);
    lightest.find_map(|candidate| seed.filled([candidate].into_iter(), wanted, counts))
}

/// Takes the nodes with most room first, so that a job's GPUs and tasks span as few as they can.
fn choose_largest(
    seed: &Choice,
    mut others: Vec<Candidate>,
    wanted: u32,
    counts: &Counts,
    cluster: &Cluster,
) -> Option<Choice> {
    let share = |room: u32, left: u32| {
        if left == 0 { 0 } else { (u64::from(room.min(left)) << 20) / u64::from(left) }
    };
    let roominess = |candidate: &Candidate| {
        let gpus: u64 =
            candidate.room.gpus.iter().zip(seed.left.gpus).map(|(room, left)| share(*room, left)).sum();
        Reverse(gpus + share(candidate.room.tasks, seed.left.tasks))
    };
    let weight = |candidate: &Candidate| cluster.nodes[candidate.node].setup.rank();
    others.sort_by_cached_key(|candidate| (weight(candidate), roominess(candidate)));
    let choice = seed.filled(others.iter().cloned(), wanted, counts).or_else(|| {
        others.sort_by_cached_key(roominess);
        seed.filled(others.iter().cloned(), wanted, counts)
    })?;
    let Some(last) = (choice.taken.len() - seed.taken.len()).checked_sub(1).filter(|_| counts.packs) else {
        return Some(choice);
    };
    // The last node has only the remainder to hold, so the smallest that can will do.
    let mut most = seed.clone();
    others[..last].iter().for_each(|candidate| most.take(candidate.clone()));
    let holds_the_rest = |candidate: &&Candidate| {
        let Room { tasks, gpus } = candidate.room;
        weight(candidate) == weight(&others[last])
            && tasks >= most.left.tasks
            && gpus.iter().zip(most.left.gpus).all(|(room, left)| *room >= left)
    };
    let smallest = others[last..].iter().filter(holds_the_rest).min_by_key(|other| roominess(other).0)?;
    most.take(smallest.clone());
    Some(most)
}

fn choose_neighbours(
    demand: &Demand,
    pool: &Pool,
    order: &[NodeIndex],
    wanted: u32,
    candidate: impl Fn(NodeIndex) -> Option<Candidate>,
) -> Option<Choice> {
    let mut candidates: Vec<_> = order.iter().filter_map(|node| candidate(*node)).collect();
    candidates.sort_by_key(|candidate| candidate.node);
    let empty = Choice { taken: Vec::new(), left: demand.counts.whole() };
    let has_named = |choice: &Choice| {
        let count =
            |test: &dyn Fn(NodeIndex) -> bool| choice.taken.iter().filter(|taken| test(taken.node)).count();
        count(&|node| demand.required.binary_search(&node).is_ok()) == demand.required.len()
            && pool
                .quotas
                .iter()
                .all(|(featured, least)| count(&|node| featured.contains(node)) >= *least as usize)
    };
    candidates.chunk_by(|a, b| a.node + 1 == b.node).find_map(|run| {
        let from = |first: usize| empty.filled(run[first..].iter().cloned(), wanted, &demand.counts);
        (0..run.len()).map_while(from).find(has_named)
    })
}

/// Hands out `total`: one to each node that `lacks` any, then in turn or filling one node after another.
fn deal(total: u32, rooms: &[u32], lacks: impl Fn(usize) -> bool, in_turn: bool) -> Vec<u32> {
    let mut given = vec![0; rooms.len()];
    let mut left = total;
    let mut round = |most: &dyn Fn(usize) -> u32| {
        let before = left;
        for (at, given) in given.iter_mut().enumerate() {
            let more = most(at).min(rooms[at] - *given).min(left);
            (*given, left) = (*given + more, left - more);
        }
        left < before
    };
    round(&|at| lacks(at).into());
    while round(&|_| if in_turn { 1 } else { u32::MAX }) {}
    given
}

fn divide(mut taken: Vec<Candidate>, counts: &Counts, cluster: &Cluster) -> Option<Vec<Part>> {
    taken.sort_by_key(|candidate| candidate.node);
    let whole = counts.whole();
    let mut parts = vec![Room { tasks: counts.least_tasks_per_node, ..Room::default() }; taken.len()];
    if whole.tasks > 0 {
        let rooms: Vec<_> = taken.iter().map(|candidate| candidate.room.tasks).collect();
        let dealt = deal(whole.tasks, &rooms, |_| true, counts.even_tasks);
        parts.iter_mut().zip(dealt).for_each(|(part, tasks)| part.tasks = tasks);
    }
    // As in Slurm, GPUs fill one node after another, unless they decide the tasks of a given node count.
    let in_turn = counts.tasks_per_gpu > 0 && counts.asked_nodes > 1;
    for (want, total) in whole.gpus.into_iter().enumerate().filter(|(_, total)| *total > 0) {
        let rooms: Vec<_> = taken.iter().map(|candidate| candidate.room.gpus[want]).collect();
        let dealt = deal(total, &rooms, |at| parts[at].gpus == Room::default().gpus, in_turn);
        parts.iter_mut().zip(dealt).for_each(|(part, gpus)| part.gpus[want] = gpus);
    }
    let take = |(candidate, part): (&Candidate, &Room)| {
        let node = &cluster.nodes[candidate.node];
        let Taken { amount, tasks, share } = counts.take(node, &candidate.offer, part).ok()?;
        let vacancy = candidate.offer.vacancy.as_ref();
        let plain = || vacancy.map(|vacant| pick::plainly(node, &vacant.cores, &vacant.gpus, &amount, tasks));
        Some(Part { node: candidate.node, amount, tasks, share: share.or_else(plain).map(Arc::new) })
    };
    taken.iter().zip(&parts).map(take).collect()
}
