//! Chooses the MIG layout of each flexible GPU for the jobs that wait, in their order.
//!
//! A GPU that is wanted in another layout takes no new job, and is repartitioned once it is idle. The choice is
//! made afresh after every change, so nothing of it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sluice_model::agent::Order;
use sluice_model::gpu::Repartition;
use sluice_model::gres::is_of_kind;
use sluice_model::ids::JobId;
use sluice_model::index_set::IndexSet;
use sluice_model::node::{Gpu, NodeReason};
use sluice_model::time::Timestamp;
use sluice_sched::{Availability, GpuWish, NodeIndex};

use super::Machine;
use super::timers::Timer;
use crate::record::NodeRecord;
use crate::state::Node;

/// How long a GPU keeps its layout after a change of it has failed.
const RETRY_PAUSE: Duration = Duration::from_secs(600);

/// What the last choice was made from. While that is the same, so is the choice.
#[derive(Default)]
pub(super) struct Grounds {
    wishes: Vec<GpuWish>,
    nodes: Vec<Arc<Node>>,
}

impl Grounds {
    fn has_nodes(&self, nodes: &[Arc<Node>]) -> bool {
        fn bearing(node: &Arc<Node>) -> (*const NodeRecord, &BTreeSet<JobId>, Availability, [usize; 2]) {
            let counts = [node.repartitions.len(), node.fixed_layouts.len()];
            (Arc::as_ptr(&node.record), &node.jobs, node.availability(), counts)
        }
        self.nodes.iter().map(bearing).eq(nodes.iter().map(bearing))
    }
}

/// A MIG profile, or with `None` the whole GPU.
type Layout = Option<String>;

/// What it takes to have a GPU for a job, cheapest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cost {
    Nothing,
    Repartitioning,
    /// Until a job's limit, and perhaps for repartitioning after that.
    Waiting {
        until: Timestamp,
        repartitions: bool,
    },
}

/// A physical GPU.
struct Card {
    position: u32,
    /// It and every instance that it could have, each with until when a job holds it.
    devices: Vec<(Gpu, Option<Timestamp>)>,
    /// What it is being given, if an order is out.
    coming: Option<Layout>,
    /// The layout that a job ahead wants, and how many devices of that are left for those behind.
    claim: Option<(Layout, u32)>,
}

fn layout_of(gpu: &Gpu) -> Layout {
    gpu.kind.clone().filter(|_| gpu.instance.is_some())
}

impl Card {
    fn is_idle(&self) -> bool {
        self.devices.iter().all(|(_, held)| held.is_none())
    }

    fn has(&self, layout: &Layout) -> bool {
        let is_present = || self.devices.iter().any(|(gpu, _)| !gpu.is_absent && layout_of(gpu) == *layout);
        self.coming.as_ref().map_or_else(is_present, |coming| coming == layout)
    }

    /// What it would cost to give a job devices of this type, their layout, and how many there would be.
    fn offer(&self, kind: &Option<String>) -> Option<(Cost, Layout, u32)> {
        let suits = |gpu: &Gpu| is_of_kind(kind, &gpu.kind) && (kind.is_some() || gpu.instance.is_none());
        let suitable = || self.devices.iter().filter(|(gpu, _)| suits(gpu));
        let layout = layout_of(&suitable().next()?.0);
        if let Some((claimed, left)) = &self.claim {
            return (*claimed == layout && *left > 0).then_some((Cost::Nothing, layout, *left));
        }
        let all = suitable().count() as u32;
        let free = suitable()
            .filter(|(gpu, held)| held.is_none() && (!gpu.is_absent || self.coming.is_some()))
            .count() as u32;
        let ends = || self.devices.iter().filter_map(|(_, held)| *held);
        Some(match (self.has(&layout), ends().min().zip(ends().max())) {
            (true, _) if free > 0 => (Cost::Nothing, layout, free),
            (true, Some((until, _))) => (Cost::Waiting { until, repartitions: false }, layout, all),
            (_, None) => (Cost::Repartitioning, layout, all),
            (false, Some((_, until))) => (Cost::Waiting { until, repartitions: true }, layout, all),
        })
    }
}

/// The cheapest way to take up to `most` devices of a node: its worst cost, and each card with its claim afterwards.
type Taking = (Cost, u32, Vec<(usize, (Layout, u32))>);

fn take(cards: &[Card], wish: &GpuWish, most: u32) -> Option<Taking> {
    let mut offers: Vec<_> =
        (0..).zip(cards).filter_map(|(at, card)| Some((card.offer(&wish.kind)?, at))).collect();
    offers.sort();
    let (mut worst, mut taken, mut claims) = (Cost::Nothing, 0, Vec::new());
    for ((cost, layout, count), at) in offers {
        if taken < most {
            let part = count.min(most - taken);
            (worst, taken) = (cost, taken + part);
            claims.push((at, (layout, count - part)));
        }
    }
    (taken >= wish.least_on_a_node).then_some((worst, taken, claims))
}

fn claim(nodes: &mut BTreeMap<NodeIndex, Vec<Card>>, wish: &GpuWish) {
    let (mut missing, mut untried) = (wish.total, wish.nodes.clone());
    while missing > 0 {
        let most = missing.min(wish.most_on_a_node).max(wish.least_on_a_node);
        let takings = untried.iter().filter_map(|node| Some((*node, take(nodes.get(node)?, wish, most)?)));
        let Some((node, (_, taken, claims))) = takings.min_by_key(|(_, taking)| taking.0) else { return };
        let cards = nodes.entry(node).or_default();
        claims.into_iter().for_each(|(at, claim)| cards[at].claim = Some(claim));
        untried.retain(|other| *other != node);
        missing = missing.saturating_sub(taken);
    }
}

impl Machine {
    fn cards_of(&self, node: &Node) -> Vec<Card> {
        let mut held = BTreeMap::new();
        for (job, share) in self.state.shares_on(node) {
            let until = job.running().map_or(self.now, |run| run.expected_end());
            held.extend(share.gpus.iter().map(|gpu| (gpu, until)));
        }
        let gpus = || (0..).zip(&node.record.gpus);
        let card = |(position, whole): (u32, &Gpu)| {
            let is_fixed = node.fixed_layouts.contains_key(&position);
            let own = gpus().filter(|(_, gpu)| gpu.card() == whole.card() && !(is_fixed && gpu.is_absent));
            let coming = node.repartitions.iter().find(|order| order.gpu == position);
            Card {
                position,
                devices: own.map(|(at, gpu)| (gpu.clone(), held.get(&at).copied())).collect(),
                coming: coming.map(|order| order.profile.clone()),
                claim: None,
            }
        };
        let wholes = gpus()
            .filter(|(at, gpu)| gpu.is_flexible && gpu.instance.is_none() && node.outage(*at, gpu).is_none());
        wholes.map(card).collect()
    }

    pub(super) fn leave_layout(&mut self, index: NodeIndex, gpu: u32, reason: NodeReason) {
        if self.state.nodes[index].record.gpus.get(gpu as usize).is_some_and(|gpu| gpu.is_flexible) {
            self.edit_node(index, |node| _ = node.fixed_layouts.insert(gpu, reason));
            self.timers.insert((self.now + RETRY_PAUSE, Timer::Layout(index, gpu)));
        }
    }

    pub(super) fn free_layout(&mut self, index: NodeIndex, gpu: u32) {
        self.edit_node(index, |node| _ = node.fixed_layouts.remove(&gpu));
    }

    fn flexible_nodes(&self) -> impl Iterator<Item = NodeIndex> {
        self.state.config.gpus.mig_nodes.iter().filter_map(|name| self.state.node_indexes.get(name).copied())
    }

    fn flexible_states(&self) -> Vec<Arc<Node>> {
        self.flexible_nodes().map(|index| self.state.nodes[index].clone()).collect()
    }

    /// Comes before the starts of a batch, or a GPU that has come free would go to a job behind one that waits for
    /// another layout.
    pub(super) fn claim_freed_gpus(&mut self) {
        let is_awaited = self.flexible_nodes().any(|index| !self.state.nodes[index].closing.is_empty());
        if is_awaited && !self.layout_grounds.has_nodes(&self.flexible_states()) {
            self.settle();
            self.repartition();
        }
    }

    /// Comes after the starts of a batch. True if a GPU was opened to jobs again.
    pub(super) fn repartition(&mut self) -> bool {
        if !self.scheduler.has_flexible_nodes() {
            return false;
        }
        let states = self.flexible_states();
        let are_the_same = self.layout_grounds.has_nodes(&states);
        if are_the_same && self.changes.is_empty() && self.effects.is_empty() {
            return false;
        }
        let wishes = self.scheduler.gpu_wishes();
        if are_the_same && wishes == self.layout_grounds.wishes {
            return false;
        }
        let is_whole = |node: &Arc<Node>| {
            let is_instance = |gpu: &Gpu| gpu.instance.is_some() && !gpu.is_absent;
            node.closing.is_empty() && !node.record.gpus.iter().any(is_instance)
        };
        let profiles = &self.state.config.gpus.mig_profiles;
        let wants_instances = |wish: &GpuWish| {
            profiles
                .iter()
                .any(|profile| wish.kind.as_ref().is_some_and(|kind| kind.eq_ignore_ascii_case(profile)))
        };
        let may_change = wishes.iter().any(wants_instances) || !states.iter().all(is_whole);
        let open = self
            .flexible_nodes()
            .filter(|index| may_change && self.state.nodes[*index].availability() == Availability::Open);
        let mut nodes: BTreeMap<_, _> =
            open.map(|index| (index, self.cards_of(&self.state.nodes[index]))).collect();
        wishes.iter().filter(|_| may_change).for_each(|wish| claim(&mut nodes, wish));
        self.layout_grounds = Grounds { wishes, nodes: states };
        nodes
            .into_iter()
            .fold(false, |has_opened, (index, cards)| self.follow_claims(index, &cards) | has_opened)
    }

    fn follow_claims(&mut self, index: NodeIndex, cards: &[Card]) -> bool {
        let node = self.state.nodes[index].clone();
        let (mut closing, mut orders) = (IndexSet::default(), Vec::new());
        for card in cards.iter().filter(|card| card.coming.is_none()) {
            match &card.claim {
                Some((layout, _)) if card.has(layout) => {}
                Some((layout, _)) if card.is_idle() => {
                    orders.push(Repartition { gpu: card.position, profile: layout.clone() })
                }
                Some(_) => closing = closing.union(&card.position.into()),
                None => {}
            }
        }
        let has_opened = !node.closing.difference(&closing).is_empty();
        if closing != node.closing || !orders.is_empty() {
            orders.iter().for_each(|order| self.order(&node.spec.name, Order::Repartition(order.clone())));
            self.edit_node(index, |node| {
                node.closing = closing;
                node.repartitions.extend(orders);
            });
        }
        has_opened
    }
}
