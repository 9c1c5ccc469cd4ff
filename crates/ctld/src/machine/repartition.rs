//! Chooses the MIG layout of each flexible GPU for the jobs that wait, in their order.
//!
//! A GPU that is wanted in another layout takes no new job, and is repartitioned once it is idle. The choice is
//! made afresh after every change, so nothing of it is stored.

use std::collections::BTreeMap;

use sluice_model::agent::Order;
use sluice_model::gpu::Repartition;
use sluice_model::gres::is_of_kind;
use sluice_model::index_set::IndexSet;
use sluice_model::node::Gpu;
use sluice_sched::{Availability, GpuWish, NodeIndex};

use super::Machine;
use crate::state::Node;

/// A MIG profile, or with `None` the whole GPU.
type Layout = Option<String>;

/// What it takes to have a GPU for a job, cheapest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cost {
    Nothing,
    Repartitioning,
    Waiting,
    WaitingAndRepartitioning,
}

/// A physical GPU.
struct Card {
    position: u32,
    /// It and every instance that it could have, each with whether a job holds it.
    devices: Vec<(Gpu, bool)>,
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
        self.devices.iter().all(|(_, is_held)| !is_held)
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
            .filter(|(gpu, is_held)| !is_held && (!gpu.is_absent || self.coming.is_some()))
            .count() as u32;
        Some(match (self.has(&layout), self.is_idle()) {
            (true, _) if free > 0 => (Cost::Nothing, layout, free),
            (true, _) => (Cost::Waiting, layout, all),
            (false, true) => (Cost::Repartitioning, layout, all),
            (false, false) => (Cost::WaitingAndRepartitioning, layout, all),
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
        let jobs = node.jobs.iter().filter_map(|id| self.state.jobs.get(id));
        let shares = jobs.flat_map(|job| job.shares()).filter(|(_, share)| share.node == node.spec.name);
        let held: IndexSet = shares.flat_map(|(_, share)| share.gpus.iter()).collect();
        let gpus = || (0..).zip(&node.record.gpus);
        let card = |(position, whole): (u32, &Gpu)| {
            let own = gpus().filter(|(_, gpu)| gpu.card() == whole.card());
            let coming = node.repartitions.iter().find(|order| order.gpu == position);
            Card {
                position,
                devices: own.map(|(at, gpu)| (gpu.clone(), held.contains(at))).collect(),
                coming: coming.map(|order| order.profile.clone()),
                claim: None,
            }
        };
        let wholes = gpus()
            .filter(|(at, gpu)| gpu.is_flexible && gpu.instance.is_none() && node.outage(*at, gpu).is_none());
        wholes.map(card).collect()
    }

    /// Comes after the starts of a batch. True if a GPU was opened to jobs again.
    pub(super) fn repartition(&mut self) -> bool {
        if !self.scheduler.has_flexible_nodes() || (self.changes.is_empty() && self.effects.is_empty()) {
            return false;
        }
        let named =
            self.state.config.gpus.mig_nodes.iter().filter_map(|name| self.state.node_indexes.get(name));
        let open = named.filter(|index| self.state.nodes[**index].availability() == Availability::Open);
        let mut nodes: BTreeMap<_, _> =
            open.map(|index| (*index, self.cards_of(&self.state.nodes[*index]))).collect();
        self.scheduler.gpu_wishes().iter().for_each(|wish| claim(&mut nodes, wish));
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
