//! One node: what it has, and who holds what of it.

use std::sync::Arc;

use sluice_model::dataset::VersionId;
use sluice_model::gres::{
    Gres, GresRule, MAX_GPU_KINDS_PER_NODE, MAX_GPUS_PER_NODE, MPS, Portion, SHARD, is_of_kind,
};
use sluice_model::ids::{AttemptId, Uid};
use sluice_model::index_set::IndexSet;
use sluice_model::node::{Gpu, Hardware};
use sluice_model::time::Timestamp;
use sluice_model::tres::Tres;

use crate::amount::Amount;
use crate::demand::GpuWant;
use crate::offer::{shared_gpus, united};

/// A node's position in the list that the scheduler was made with.
pub type NodeIndex = usize;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeSetup {
    pub name: String,
    pub hardware: Hardware,
    pub reserved_cores: IndexSet,
    pub reserved_memory_mb: u64,
    pub gpus: Vec<Gpu>,
    /// Those that no job may be given for now. A job that needs them waits, and is not refused.
    pub withheld_gpus: IndexSet,
    /// Its generic resources that are neither GPUs nor parts of them.
    pub counted: Vec<Gres>,
    pub gres_rules: Vec<GresRule>,
    pub features: Vec<String>,
    pub weight: u32,
    /// Orders the nodes of one weight, lowest first: for those that must be started, or cost money.
    pub reluctance: u32,
}

impl NodeSetup {
    /// A lower one is taken first.
    pub(crate) fn rank(&self) -> u64 {
        u64::from(self.weight) << 32 | u64::from(self.reluctance)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Availability {
    Open,
    /// Expected back in a moment: jobs are planned on it, but none starts.
    Away,
    /// Down or drained.
    Closed,
}

/// An attempt's hold on part of a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holding {
    pub attempt: AttemptId,
    pub user: Uid,
    /// Keeps other users off the node.
    pub exclusive_user: bool,
    pub cores: IndexSet,
    pub gpus: IndexSet,
    pub counted: Vec<Gres>,
    pub portions: Vec<Portion>,
    pub memory_mb: u64,
    /// When it is expected to end. It lasts until it is released.
    pub until: Timestamp,
}

#[derive(Debug)]
pub struct Node {
    pub setup: NodeSetup,
    pub availability: Availability,
    /// The GPU types, in the order that an [`Amount`] counts them.
    pub kinds: Vec<Option<String>>,
    pub gpus_by_kind: Vec<IndexSet>,
    /// Whether some GPU is nearer to some cores, and whether some GPUs are better linked than others.
    pub has_locality: bool,
    pub has_uneven_links: bool,
    /// The types that a job gets only if it names them.
    pub on_demand: [bool; MAX_GPU_KINDS_PER_NODE],
    /// With the GPUs that are withheld, and without.
    pub built: Amount,
    pub total: Amount,
    pub free: Amount,
    pub free_cores: IndexSet,
    /// Those that no job has, whole or in part.
    pub free_gpus: IndexSet,
    pub holdings: Vec<Holding>,
    /// Whether some core or whole GPU is in two of them.
    pub is_oversubscribed: bool,
    /// The datasets that it has, in order.
    pub cached: Arc<[VersionId]>,
}

impl Node {
    pub fn new(setup: NodeSetup, availability: Availability, holdings: Vec<Holding>) -> Self {
        let gpus = &setup.gpus[..setup.gpus.len().min(MAX_GPUS_PER_NODE)];
        let counted = Gres::count_gpus(gpus.iter().map(|gpu| gpu.kind.as_deref()));
        let kinds: Vec<_> = counted.into_iter().take(MAX_GPU_KINDS_PER_NODE).map(|gres| gres.kind).collect();
        let of_kind =
            |kind| (0..).zip(gpus).filter(|(_, gpu)| &gpu.kind == kind).map(|(index, _)| index).collect();
        let is_on_demand = |kind| gpus.iter().any(|gpu| &gpu.kind == kind && gpu.is_made_on_demand());
        let mut node = Self {
            on_demand: std::array::from_fn(|slot| kinds.get(slot).is_some_and(is_on_demand)),
            built: Amount::default(),
            gpus_by_kind: kinds.iter().map(of_kind).collect(),
            kinds,
            has_locality: gpus.iter().any(|gpu| !gpu.cores.is_empty()),
            has_uneven_links: has_uneven_links(gpus),
            setup,
            availability,
            total: Amount::default(),
            free: Amount::default(),
            free_cores: IndexSet::default(),
            free_gpus: IndexSet::default(),
            holdings: Vec::new(),
            is_oversubscribed: false,
            cached: Arc::default(),
        };
        node.recount();
        node.total = node.free;
        let all = IndexSet::below(node.setup.gpus.len() as u32);
        node.built = node.amount(&node.free_cores, &all, node.free.memory_mb);
        node.holdings = holdings;
        node.recount();
        node
    }

    /// A node that repartitions its GPUs lists each in every layout, but can give it in only one at a time.
    pub(crate) fn has_cards_for(&self, wants: &[GpuWant], most_nodes: u32) -> bool {
        if wants.len() < 2 || !self.on_demand.contains(&true) {
            return true;
        }
        let cards = self.setup.gpus.iter().filter(|gpu| !gpu.is_made_on_demand()).count() as u64;
        let needed = |want: &GpuWant| {
            let least =
                want.per_node.max(want.per_socket).max(want.per_task).max(want.per_job / most_nodes.max(1));
            let is_its = |gpu: &&Gpu| {
                gpu.is_made_on_demand() && want.kind.is_some() && is_of_kind(&want.kind, &gpu.kind)
            };
            let instances = || self.setup.gpus.iter().filter(is_its);
            let first = instances().next().and_then(Gpu::card);
            u64::from(least).div_ceil(instances().filter(|gpu| gpu.card() == first).count().max(1) as u64)
        };
        wants.iter().map(needed).sum::<u64>() <= cards
    }

    /// Works out what is free from the holdings, which may overlap.
    pub fn recount(&mut self) {
        let (setup, holdings) = (&self.setup, || self.holdings.iter());
        let cores = united(holdings().map(|holding| &holding.cores));
        let gpus = united(holdings().map(|holding| &holding.gpus));
        let held: u32 = holdings().map(|holding| holding.cores.len() + holding.gpus.len()).sum();
        self.is_oversubscribed = held > cores.len() + gpus.len();
        self.free_cores = self.usable_cores().difference(&cores);
        self.free_gpus = self
            .usable_gpus()
            .difference(&gpus)
            .difference(&shared_gpus(holdings().flat_map(|holding| &holding.portions)).collect());
        let held_memory: u64 = self.holdings.iter().map(|holding| holding.memory_mb).sum();
        let memory_mb = setup.hardware.memory_mb.saturating_sub(setup.reserved_memory_mb + held_memory);
        self.free = self.amount(&self.free_cores, &self.free_gpus, memory_mb);
    }

    pub fn amount(&self, cores: &IndexSet, gpus: &IndexSet, memory_mb: u64) -> Amount {
        let mut amount = Amount { cores: cores.len(), memory_mb, ..Amount::default() };
        for (count, of_kind) in amount.gpus.iter_mut().zip(&self.gpus_by_kind) {
            *count = gpus.iter().filter(|gpu| of_kind.contains(*gpu)).count() as u8;
        }
        amount
    }

    pub fn tres(&self) -> Tres {
        let cpus = u64::from(self.total.cores * self.setup.hardware.threads_per_core);
        let mut tres = Tres { cpus, memory_mb: self.setup.hardware.memory_mb, nodes: 1, ..Tres::default() };
        for slot in (0..self.kinds.len()).filter(|slot| !self.on_demand[*slot]) {
            tres.add_gpus(self.kinds[slot].as_deref(), self.built.gpus[slot].into());
        }
        let shared = [SHARD, MPS].map(|name| Gpu::count_shared(&self.setup.gpus, name));
        shared.iter().flatten().chain(&self.setup.counted).for_each(|gres| tres.add_gres(gres));
        tres
    }

    /// When the last holding ends that `--exclusive=user`, on either side, keeps apart from this user.
    pub fn barred_until(&self, user: Uid, exclusive_user: bool) -> Option<Timestamp> {
        let bars = |holding: &&Holding| holding.user != user && (exclusive_user || holding.exclusive_user);
        self.holdings.iter().filter(bars).map(|holding| holding.until).max()
    }

    pub fn usable_cores(&self) -> IndexSet {
        IndexSet::below(self.setup.hardware.cores()).difference(&self.setup.reserved_cores)
    }

    pub fn usable_gpus(&self) -> IndexSet {
        IndexSet::below(self.setup.gpus.len() as u32).difference(&self.setup.withheld_gpus)
    }

    /// Whether the GPUs that an [`Amount`] counts here are what a job means by this type, or by none.
    pub fn suits(&self, slot: usize, wanted: &Option<String>) -> bool {
        is_of_kind(wanted, &self.kinds[slot]) && (wanted.is_some() || !self.on_demand[slot])
    }

    pub fn gpu(&self, index: u32) -> &Gpu {
        &self.setup.gpus[index as usize]
    }

    /// Where an [`Amount`] counts this GPU.
    pub fn slot_of(&self, gpu: u32) -> Option<usize> {
        self.gpus_by_kind.iter().position(|of_kind| of_kind.contains(gpu))
    }

    /// A GPU that names no cores is near them all.
    pub fn cores_near(&self, gpus: &IndexSet) -> IndexSet {
        let all = IndexSet::below(self.setup.hardware.cores());
        united(
            gpus.iter()
                .map(|gpu| &self.gpu(gpu).cores)
                .map(|cores| if cores.is_empty() { &all } else { cores }),
        )
    }

    pub fn links(&self, from: u32, to: u32) -> u32 {
        self.gpu(from).links.get(to as usize).copied().filter(|_| from != to).unwrap_or(0)
    }

    pub fn rule(&self, name: &str) -> Option<&GresRule> {
        self.setup.gres_rules.iter().find(|rule| rule.name == name)
    }

    pub fn is_explicit(&self, name: &str) -> bool {
        self.rule(name).is_some_and(|rule| rule.explicit)
    }
}

/// Behind an NVSwitch, or with no NVLink at all, every pair is as good as any other.
fn has_uneven_links(gpus: &[Gpu]) -> bool {
    let of_gpu = |(from, gpu): (usize, &Gpu)| {
        let others = (0..gpus.len()).filter(move |to| *to != from);
        others.map(|to| gpu.links.get(to).copied().unwrap_or(0)).collect::<Vec<_>>()
    };
    let mut links = gpus.iter().enumerate().flat_map(of_gpu);
    links.next().is_some_and(|first| links.any(|other| other != first))
}
