//! Chooses a preemptor's victims: the fewest, and of those the ones that lose least.
//!
//! The best choice is a set cover, so the search is exact only where that is cheap: on each of the most
//! promising nodes, and over all nodes when there are few candidates. Otherwise it takes the nodes that are
//! cheapest to clear, and then spares every victim that it can. Each set is tried with `place`.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use sluice_model::ids::{AttemptId, JobId};
use sluice_model::time::Timestamp;

use super::subsets::{Cost, Item, cheapest, total, without_needless};
use super::tenants::{BYSTANDER, Tenant, Yield};
use super::{Outlay, Sketch, Tenants};
use crate::amount::Amount;
use crate::demand::{Pool, Room};
use crate::node::{Node, NodeIndex};
use crate::offer::Offer;
use crate::placement::{Part, place};

/// How many nodes are compared, beyond twice those that the job needs.
const COMPARED_NODES: usize = 512;
/// How many of them are searched exactly for a job that may fit on one.
const EXACT_NODES: usize = 16;
/// The most sets tried on one node, and over all nodes.
const TRIES_ON_A_NODE: usize = 256;
const TRIES_OVERALL: usize = 2048;
/// With more candidates or nodes than these, the search over all nodes would not get far.
const FEW_CANDIDATES: usize = 24;
const FEW_NODES: usize = 32;
/// The most nodes looked at to spare victims that are not needed after all.
const SPARING_WORK: usize = 20_000;

pub struct Choice {
    pub parts: Vec<Part>,
    pub gone: Vec<Item>,
}

type Offers = HashMap<(NodeIndex, Vec<bool>), Option<Offer>>;

pub struct Search<'a> {
    sketch: &'a Sketch<'a>,
    tenants: &'a Tenants<'a>,
    outlay: &'a Outlay,
    pool: &'a Pool,
    /// The nodes that might hold part of the job.
    nodes: Vec<NodeIndex>,
    /// For each holding of a node, whether and how it would give way.
    residents: RefCell<HashMap<NodeIndex, Vec<Option<Tenant>>>>,
    offers: RefCell<Offers>,
}

impl<'a> Search<'a> {
    pub fn new(
        (sketch, tenants, outlay): (&'a Sketch<'a>, &'a Tenants<'a>, &'a Outlay),
        pool: &'a Pool,
        nodes: Vec<NodeIndex>,
    ) -> Self {
        Self {
            sketch,
            tenants,
            outlay,
            pool,
            nodes,
            residents: Default::default(),
            offers: Default::default(),
        }
    }

    fn node(&self, index: NodeIndex) -> &'a Node {
        &self.sketch.world.cluster.nodes[index]
    }

    pub fn residents(&self, index: NodeIndex) -> Vec<Option<Tenant>> {
        let chosen = |tenant: Tenant| match self.outlay.victims.contains(&tenant.job) {
            true => Tenant { cost: BYSTANDER, ..tenant },
            false => tenant,
        };
        let holdings = self.node(index).holdings.iter();
        let world = self.sketch.world;
        let lender = world.cluster.calendar.lender(self.pool.permit, world.now);
        let tenant = |holding| {
            let lender = lender.filter(|lender| lender.nodes.contains(index));
            lender
                .and_then(|lender| self.tenants.borrower(holding, lender))
                .or_else(|| self.tenants.of(holding))
        };
        let find = || holdings.map(|holding| tenant(holding).map(chosen)).collect();
        self.residents.borrow_mut().entry(index).or_insert_with(find).clone()
    }

    fn offer(&self, index: NodeIndex, is_gone: &dyn Fn(JobId) -> bool) -> Option<Offer> {
        let residents = self.residents(index);
        let going = |tenant: &Option<Tenant>| tenant.filter(|tenant| is_gone(tenant.job));
        let make = || {
            let holdings = self.node(index).holdings.iter().zip(&residents);
            let left = holdings.filter_map(|(holding, tenant)| {
                going(tenant).map_or_else(|| Some(holding.clone()), |tenant| tenant.remains(holding))
            });
            let taken = self.outlay.holdings.iter().filter(|(node, _)| *node == index);
            self.sketch.offer(index, self.pool, left.chain(taken.map(|taken| taken.1.clone())).collect())
        };
        let key = (index, residents.iter().map(|tenant| going(tenant).is_some()).collect());
        self.offers.borrow_mut().entry(key).or_insert_with(make).clone()
    }

    /// A job takes no more nodes than it must at others' expense.
    fn place(&self, order: &[NodeIndex], is_gone: &dyn Fn(JobId) -> bool) -> Option<Vec<Part>> {
        let (demand, cluster) = (self.sketch.demand, self.sketch.world.cluster);
        place(demand, self.pool, cluster, order, demand.counts.min_nodes, |index| self.offer(index, is_gone))
    }

    fn place_without(&self, order: &[NodeIndex], gone: &[Item]) -> Option<Vec<Part>> {
        let gone: HashSet<_> = gone.iter().map(|item| item.0).collect();
        self.place(order, &|job| gone.contains(&job))
    }

    /// Whether the job would fit if all went that can.
    pub fn is_feasible(&self) -> bool {
        self.place(&self.nodes, &|_| true).is_some()
    }

    /// Those that could go from these nodes: first the harmless, then the largest, then the cheapest.
    fn candidates(&self, nodes: &[NodeIndex]) -> Vec<Item> {
        let wants_gpus = self.sketch.demand.counts.wants_gpus();
        let mut found = HashMap::<JobId, (Cost, u32, u32)>::new();
        for &index in nodes {
            let node = self.node(index);
            for (holding, tenant) in node.holdings.iter().zip(self.residents(index)) {
                let Some(tenant) = tenant else { continue };
                let freed = tenant.frees(holding, node);
                let (_, gpus, cores) = found.entry(tenant.job).or_insert((tenant.cost, 0, 0));
                *gpus += if wants_gpus { freed.gpu_count() } else { 0 };
                *cores += freed.cores;
            }
        }
        let mut found: Vec<_> = found.into_iter().collect();
        found.sort_by_key(|(job, (cost, gpus, cores))| {
            (cost.victims, Reverse((*gpus, *cores)), *cost, Reverse(*job))
        });
        found.into_iter().map(|(job, (cost, ..))| (job, cost)).collect()
    }

    /// Roughly, by counts alone, what it costs to make `room` on a node. A victim's cost is spread over as
    /// many of its nodes as `spread` allows.
    fn estimate(&self, index: NodeIndex, room: &Room, spread: u64) -> Option<Cost> {
        let (node, residents) = (self.node(index), self.residents(index));
        let tenants =
            node.holdings.iter().zip(residents).filter_map(|(holding, tenant)| Some((holding, tenant?)));
        let freed: Vec<_> = tenants.map(|(holding, tenant)| (tenant, tenant.frees(holding, node))).collect();
        let enough = |gone: &[Item]| {
            let going = freed.iter().filter(|(tenant, _)| gone.iter().any(|item| item.0 == tenant.job));
            let amount: Amount = going.fold(node.free, |sum, (_, freed)| sum.plus(freed));
            self.sketch.demand.counts.take(node, &amount.least(&node.total).into(), room).is_ok()
        };
        let width =
            |job| freed.iter().find(|(tenant, _)| tenant.job == job).map_or(1, |(tenant, _)| tenant.nodes);
        let mut items = self.candidates(&[index]);
        items.iter_mut().for_each(|(job, cost)| *cost = cost.spread_over(width(*job).min(spread)));
        cheapest(&items, None, 0, enough).map(|gone| total(&gone))
    }

    /// The nodes, with the cheapest for one of `ways` equal parts of the job first.
    fn ranked(&self, ways: u32, spread: u64) -> Vec<NodeIndex> {
        let (demand, whole) = (self.sketch.demand, self.sketch.demand.counts.whole());
        let tasks = whole.tasks.div_ceil(ways).max(demand.counts.least_tasks_per_node);
        let room = Room { tasks, gpus: whole.gpus.map(|gpus| gpus.div_ceil(ways)) };
        let mut order = self.nodes.clone();
        order.sort_by_key(|index| demand.required.binary_search(index).is_err());
        let compared = order.len().min(COMPARED_NODES + 2 * ways as usize);
        order[..compared].sort_by_cached_key(|index| {
            let (is_optional, cost) =
                (demand.required.binary_search(index).is_err(), self.estimate(*index, &room, spread));
            (is_optional, cost.is_none(), cost, self.node(*index).setup.rank())
        });
        order
    }

    /// `fewest_nodes` is how many empty nodes the job takes.
    pub fn run(&self, fewest_nodes: u32) -> Option<Choice> {
        let counts = &self.sketch.demand.counts;
        let mut best: Option<Choice> = None;
        let mut consider = |choice: Option<Choice>| {
            let cost = |choice: &Choice| total(&choice.gone);
            best = best.take().into_iter().chain(choice).min_by_key(cost);
            best.as_ref().map(cost)
        };
        if !self.is_feasible() {
            return None;
        }
        let mut bound = None;
        if counts.min_nodes <= 1 {
            let fits = |index: &NodeIndex| self.place(&[*index], &|_| true).is_some();
            for index in self.ranked(1, 1).into_iter().filter(fits).take(EXACT_NODES) {
                bound = consider(self.exactly(&[index], bound, TRIES_ON_A_NODE));
            }
        }
        if counts.max_nodes > 1 {
            let ways = fewest_nodes.max(2);
            for spread in [1, ways.into()] {
                bound = consider(self.widening(&self.ranked(ways, spread)));
            }
            if self.nodes.len() <= FEW_NODES && self.candidates(&self.nodes).len() <= FEW_CANDIDATES {
                consider(self.exactly(&self.nodes, bound, TRIES_OVERALL));
            }
        }
        best
    }

    fn exactly(&self, nodes: &[NodeIndex], bound: Option<Cost>, tries: usize) -> Option<Choice> {
        let enough = |gone: &[Item]| self.place_without(nodes, gone).is_some();
        let gone = cheapest(&self.candidates(nodes), bound, tries, enough)?;
        Some(Choice { parts: self.place_without(nodes, &gone)?, gone })
    }

    /// Tries ever more of the nodes, then takes from each of those used only what the job needs there.
    fn widening(&self, order: &[NodeIndex]) -> Option<Choice> {
        let first = (self.sketch.demand.counts.min_nodes as usize).clamp(1, order.len().max(1));
        let wider =
            |length: &usize| (*length < order.len()).then(|| order.len().min(length + length / 4 + 1));
        let parts = std::iter::successors(Some(first), wider)
            .find_map(|length| self.place(order.get(..length)?, &|_| true))?;
        let nodes: Vec<_> = parts.iter().map(|part| part.node).collect();
        let mut gone = HashMap::new();
        for part in &parts {
            let mut items = self.candidates(&[part.node]);
            items.retain(|item| !gone.contains_key(&item.0));
            let enough = |more: &[Item]| {
                let is_gone = |job| gone.contains_key(&job) || more.iter().any(|item| item.0 == job);
                self.offer(part.node, &is_gone).is_some_and(|offer| {
                    let room = || self.sketch.demand.counts.room(self.node(part.node), &offer);
                    offer.amount.covers(&part.amount) && room().is_ok()
                })
            };
            let needed = cheapest(&items, None, TRIES_ON_A_NODE / nodes.len(), enough);
            gone.extend(needed.unwrap_or(items));
        }
        let mut gone: Vec<Item> = gone.into_iter().collect();
        let enough = |gone: &[Item]| self.place_without(&nodes, gone).is_some();
        if !enough(&gone) {
            gone = self.candidates(&nodes);
        }
        gone.sort_by_key(|(job, cost)| (*cost, Reverse(*job)));
        let gone = without_needless(gone, SPARING_WORK / nodes.len(), enough);
        Some(Choice { parts: self.place_without(&nodes, &gone)?, gone })
    }

    /// Adds the holdings that give way on the chosen nodes.
    pub fn displace(&self, choice: &Choice, mut displaced: Displaced) -> Displaced {
        let gone: HashSet<_> = choice.gone.iter().map(|item| item.0).collect();
        displaced.until = displaced.until.max(self.sketch.world.now);
        for part in &choice.parts {
            for (holding, tenant) in self.node(part.node).holdings.iter().zip(self.residents(part.node)) {
                if let Some(tenant) = tenant.filter(|tenant| gone.contains(&tenant.job)) {
                    displaced.add(holding.attempt, &tenant);
                }
            }
        }
        displaced
    }
}

#[derive(Clone, Default)]
pub struct Displaced {
    pub victims: BTreeSet<JobId>,
    pub awaited: BTreeSet<AttemptId>,
    pub suspended: BTreeSet<AttemptId>,
    pub until: Timestamp,
}

impl Displaced {
    pub fn add(&mut self, attempt: AttemptId, tenant: &Tenant) {
        self.until = self.until.max(tenant.until);
        if tenant.yields != Yield::Everything {
            self.suspended.insert(attempt);
            return;
        }
        self.awaited.insert(attempt);
        self.victims.extend((tenant.cost.victims > 0).then_some(tenant.job));
    }
}
