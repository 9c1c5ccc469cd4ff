//! One node: what it has, and who holds what of it.

use sluice_model::allocation::NodeShare;
use sluice_model::gres::{Gres, MAX_GPU_KINDS_PER_NODE, MAX_GPUS_PER_NODE};
use sluice_model::ids::{AttemptId, Uid};
use sluice_model::index_set::IndexSet;
use sluice_model::node::{Gpu, Hardware};
use sluice_model::time::Timestamp;
use sluice_model::tres::Tres;

use crate::amount::Amount;

/// A node's position in the list that the scheduler was made with.
pub type NodeIndex = usize;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeSetup {
    pub name: String,
    pub hardware: Hardware,
    pub reserved_cores: IndexSet,
    pub reserved_memory_mb: u64,
    pub gpus: Vec<Gpu>,
    pub features: Vec<String>,
    pub weight: u32,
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
    gpus_by_kind: Vec<IndexSet>,
    pub total: Amount,
    pub free: Amount,
    free_cores: IndexSet,
    free_gpus: IndexSet,
    pub holdings: Vec<Holding>,
}

impl Node {
    pub fn new(setup: NodeSetup, availability: Availability, holdings: Vec<Holding>) -> Self {
        let gpus = &setup.gpus[..setup.gpus.len().min(MAX_GPUS_PER_NODE)];
        let counted = Gres::count_gpus(gpus.iter().map(|gpu| gpu.kind.as_deref()));
        let kinds: Vec<_> = counted.into_iter().take(MAX_GPU_KINDS_PER_NODE).map(|gres| gres.kind).collect();
        let of_kind =
            |kind| (0..).zip(gpus).filter(|(_, gpu)| &gpu.kind == kind).map(|(index, _)| index).collect();
        let mut node = Self {
            gpus_by_kind: kinds.iter().map(of_kind).collect(),
            kinds,
            setup,
            availability,
            total: Amount::default(),
            free: Amount::default(),
            free_cores: IndexSet::default(),
            free_gpus: IndexSet::default(),
            holdings: Vec::new(),
        };
        node.recount();
        node.total = node.free;
        node.holdings = holdings;
        node.recount();
        node
    }

    /// Works out what is free from the holdings, which may overlap once a suspended job resumes.
    pub fn recount(&mut self) {
        let held = |part: fn(&Holding) -> &IndexSet| {
            let bounds = self.holdings.iter().flat_map(|holding| part(holding).bounds()).copied();
            IndexSet::from_bounds(bounds.collect()).unwrap_or_default()
        };
        let setup = &self.setup;
        let usable_cores = IndexSet::below(setup.hardware.cores()).difference(&setup.reserved_cores);
        self.free_cores = usable_cores.difference(&held(|holding| &holding.cores));
        self.free_gpus = IndexSet::below(setup.gpus.len() as u32).difference(&held(|holding| &holding.gpus));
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
        for (kind, count) in self.kinds.iter().zip(self.total.gpus) {
            tres.add_gpus(kind.as_deref(), count.into());
        }
        tres
    }

    /// When the last holding ends that `--exclusive=user`, on either side, keeps apart from this user.
    pub fn barred_until(&self, user: Uid, exclusive_user: bool) -> Option<Timestamp> {
        let bars = |holding: &&Holding| holding.user != user && (exclusive_user || holding.exclusive_user);
        self.holdings.iter().filter(bars).map(|holding| holding.until).max()
    }

    /// Picks the cores and GPUs for an amount that is free: GPUs near each other, and cores near them.
    pub fn pick(&self, amount: &Amount, tasks: u32) -> NodeShare {
        let gpus =
            self.gpus_by_kind.iter().zip(amount.gpus).fold(IndexSet::default(), |gpus, (of_kind, count)| {
                gpus.union(&self.pick_gpus(&of_kind.intersection(&self.free_gpus), count.into()))
            });
        let gpu = |index: u32| &self.setup.gpus[index as usize];
        let near = gpus.iter().fold(IndexSet::default(), |near, index| near.union(&gpu(index).cores));
        let (near, far) = (self.free_cores.intersection(&near), self.free_cores.difference(&near));
        NodeShare {
            node: self.setup.name.clone(),
            cores: near.iter().chain(far.iter()).take(amount.cores as usize).collect(),
            cpus: amount.cores * self.setup.hardware.threads_per_core,
            tasks,
            memory_mb: amount.memory_mb,
            gres: Gres::gpu_runs(gpus.iter().map(|index| gpu(index).kind.as_deref())),
            portions: Vec::new(),
            gpus,
        }
    }

    /// The smallest group with the same near cores that has enough, else the lowest numbered.
    fn pick_gpus(&self, free: &IndexSet, count: usize) -> IndexSet {
        let near = |index: u32| &self.setup.gpus[index as usize].cores;
        let group = |index: u32| free.iter().filter(move |other| near(*other) == near(index));
        let tightest =
            free.iter().map(|index| (group(index).count(), index)).filter(|fit| fit.0 >= count).min();
        match tightest {
            Some((_, index)) => group(index).take(count).collect(),
            None => free.iter().take(count).collect(),
        }
    }
}
