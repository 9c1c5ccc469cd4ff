//! What the running steps of one job hold against each other.

use std::collections::HashMap;

use sluice_model::allocation::NodeShare;
use sluice_model::gres::GPU;
use sluice_model::hostlist::sort_key;
use sluice_model::index_set::IndexSet;
use sluice_model::resources::Resources;
use sluice_model::step::{StepKind, StepShape, StepShare};

use super::Job;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Held {
    /// Only those on which something is held.
    nodes: HashMap<String, HeldOnNode>,
    /// Steps that leave the choice open get the job's nodes in turn, starting after this one.
    latest: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct HeldOnNode {
    pub cores: IndexSet,
    pub memory_mb: u64,
    pub gres: HashMap<Source, u64>,
}

/// Where some of a generic resource comes from: a device, or else the node's count of a type.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Device { name: String, position: u32 },
    Count { name: String, kind: Option<String> },
}

impl Source {
    pub fn name(&self) -> &str {
        let (Self::Device { name, .. } | Self::Count { name, .. }) = self;
        name
    }

    /// A share's generic resources, GPUs first.
    pub fn all_in(share: &NodeShare) -> impl Iterator<Item = (Self, u64)> {
        let gpus = share.gpus.iter().map(|position| (Self::Device { name: GPU.into(), position }, 1));
        let portions = share.portions.iter();
        let portions =
            portions.map(|it| (Self::Device { name: it.name.clone(), position: it.device }, it.count));
        let has_devices =
            |name: &str| name == GPU || share.portions.iter().any(|portion| portion.name == name);
        let counted = share.gres.iter().filter(move |gres| !has_devices(&gres.name));
        let counted =
            counted.map(|it| (Self::Count { name: it.name.clone(), kind: it.kind.clone() }, it.count));
        gpus.chain(portions).chain(counted)
    }
}

/// A step that names no amount may use all of its job's memory, and keeps none from the others.
fn memory_held(asked: &Resources, share: &NodeShare) -> u64 {
    if asked.memory.is_some_and(|memory| memory.megabytes > 0) { share.memory_mb } else { 0 }
}

impl Held {
    /// `kind` and `asked` are those of the shape that was given `shares`.
    pub fn add(&mut self, kind: StepKind, asked: &Resources, shares: &[StepShare]) {
        if kind != StepKind::Interactive && asked.excluded_nodes.is_empty() {
            self.take_turn(asked, shares);
        }
        for StepShare { share, .. } in shares.iter().filter(|_| kind == StepKind::Ordinary) {
            let held = self.nodes.entry(share.node.clone()).or_default();
            held.cores = held.cores.union(&share.cores);
            held.memory_mb += memory_held(asked, share);
            for (source, count) in Source::all_in(share).filter(|(_, count)| *count > 0) {
                *held.gres.entry(source).or_default() += count;
            }
        }
    }

    /// Frees what [`Self::add`] took.
    pub fn remove(&mut self, kind: StepKind, asked: &Resources, shares: &[StepShare]) {
        for StepShare { share, .. } in shares.iter().filter(|_| kind == StepKind::Ordinary) {
            let Some(held) = self.nodes.get_mut(&share.node) else { continue };
            held.cores = held.cores.difference(&share.cores);
            held.memory_mb = held.memory_mb.saturating_sub(memory_held(asked, share));
            for (source, count) in Source::all_in(share) {
                held.gres.entry(source).and_modify(|held| *held = held.saturating_sub(count));
            }
            held.gres.retain(|_, count| *count > 0);
            if *held == HeldOnNode::default() {
                self.nodes.remove(&share.node);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(super) fn on(&self, node: &str) -> Option<&HeldOnNode> {
        self.nodes.get(node)
    }

    fn has_had_turn(&self, node: &str) -> bool {
        self.latest.as_deref().is_some_and(|latest| sort_key(node) <= sort_key(latest))
    }

    /// Nodes that had had their turn were reached last, by wrapping around.
    fn take_turn(&mut self, asked: &Resources, shares: &[StepShare]) {
        let nodes = shares.iter().map(|share| &share.share.node);
        let picked = nodes.filter(|node| !asked.required_nodes.contains(node));
        if let Some(last) = picked.max_by_key(|node| (self.has_had_turn(node), sort_key(node))) {
            self.latest = Some(last.clone());
        }
    }

    /// The position in the job at which the search for a step's nodes begins.
    pub(super) fn turn(&self, job: &Job<'_>, shape: &StepShape) -> usize {
        let is_open = shape.first_node.is_none()
            && shape.resources.excluded_nodes.is_empty()
            && shape.kind != StepKind::Interactive;
        job.allocation.nodes().position(|node| !is_open || !self.has_had_turn(node)).unwrap_or(0)
    }
}
