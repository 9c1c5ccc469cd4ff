//! What one node has for a job over some stretch of time.
//!
//! For most jobs counts are enough, and cost next to nothing. Only a job that needs particular cores,
//! GPUs, shards or other resources is also shown which are vacant, and so is any job that could take
//! those planned for such a job.

use std::ops::Range;

use sluice_model::allocation::NodeShare;
use sluice_model::gres::{Gres, Portion, is_shared};
use sluice_model::index_set::IndexSet;
use sluice_model::time::Timestamp;

use crate::amount::Amount;
use crate::node::{Holding, Node};

#[derive(Debug, Clone, Default)]
pub struct Offer {
    pub amount: Amount,
    pub vacancy: Option<Box<Vacancy>>,
}

impl From<Amount> for Offer {
    fn from(amount: Amount) -> Self {
        Self { amount, vacancy: None }
    }
}

impl Offer {
    pub fn exact(node: &Node, amount: Amount, vacancy: Vacancy) -> Self {
        let amount = amount.least(&node.amount(&vacancy.cores, &vacancy.gpus, amount.memory_mb));
        Self { amount, vacancy: Some(vacancy.into()) }
    }

    /// The node with no job on it.
    pub fn all_of(node: &Node, exact: bool) -> Self {
        Self { amount: node.total, vacancy: exact.then(|| Vacancy::around(node, &[]).into()) }
    }

    /// The same, with the GPUs that are withheld.
    pub fn as_built(node: &Node, exact: bool) -> Self {
        Self {
            amount: node.built,
            vacancy: exact.then(|| Vacancy::without(node, &IndexSet::default()).into()),
        }
    }

    /// What is left of an exact offer beside a share that was picked from the same node.
    pub fn without(self, node: &Node, share: &NodeShare) -> Self {
        let Some(mut vacancy) = self.vacancy else { return Self::default() };
        let whole = share.visible_gpus().intersection(&vacancy.gpus);
        vacancy.take(node, &[Claim::of_share(Timestamp(0)..Timestamp::NEVER, share)]);
        Self::exact(node, self.amount.less(&node.amount(&share.cores, &whole, share.memory_mb)), *vacancy)
    }
}

/// What a running or planned job has of a node, and when.
pub struct Claim<'a> {
    during: Range<Timestamp>,
    cores: &'a IndexSet,
    gpus: &'a IndexSet,
    gres: &'a [Gres],
    portions: &'a [Portion],
}

impl<'a> Claim<'a> {
    pub fn of_share(during: Range<Timestamp>, share: &'a NodeShare) -> Self {
        Self { during, cores: &share.cores, gpus: &share.gpus, gres: &share.gres, portions: &share.portions }
    }

    pub fn of_holding(during: Range<Timestamp>, holding: &'a Holding) -> Self {
        let Holding { cores, gpus, counted: gres, portions, .. } = holding;
        Self { during, cores, gpus, gres, portions }
    }
}

/// A GPU's shards or MPS.
#[derive(Debug, Clone, Copy)]
pub struct Divisible {
    pub gpu: u32,
    pub used: u64,
    pub left: u64,
}

/// Exactly what is free throughout some stretch of time.
#[derive(Debug, Clone)]
pub struct Vacancy {
    pub cores: IndexSet,
    /// Those that no job has, whole or in part.
    pub gpus: IndexSet,
    pub divisible: Vec<Divisible>,
    /// What is left of each of the node's counted resources.
    pub counted: Vec<u64>,
    /// The devices of counted resources that are not free.
    pub taken_devices: Vec<Portion>,
}

impl Vacancy {
    /// `claims` are those that overlap the stretch of time.
    pub fn around(node: &Node, claims: &[Claim<'_>]) -> Self {
        let mut vacancy = Self::without(node, &node.setup.withheld_gpus);
        vacancy.take(node, claims);
        vacancy
    }

    fn without(node: &Node, withheld: &IndexSet) -> Self {
        let divisible = (0..).zip(&node.setup.gpus).filter_map(|(gpu, found)| {
            let left = u64::from(found.shards.max(found.mps));
            (left > 0 && !withheld.contains(gpu)).then_some(Divisible { gpu, used: 0, left })
        });
        Self {
            cores: node.usable_cores(),
            gpus: IndexSet::below(node.setup.gpus.len() as u32).difference(withheld),
            divisible: divisible.collect(),
            counted: node.setup.counted.iter().map(|gres| gres.count).collect(),
            taken_devices: Vec::new(),
        }
    }

    fn take(&mut self, node: &Node, claims: &[Claim<'_>]) {
        let whole = united(claims.iter().map(|claim| claim.gpus));
        let portions = || claims.iter().flat_map(|claim| claim.portions);
        self.cores = self.cores.difference(&united(claims.iter().map(|claim| claim.cores)));
        self.gpus = self.gpus.difference(&whole).difference(&shared_gpus(portions()).collect());
        self.taken_devices.extend(portions().filter(|portion| !is_shared(&portion.name)).cloned());
        for divisible in &mut self.divisible {
            let of_it = |portion: &&Portion| portion.device == divisible.gpu && is_shared(&portion.name);
            let used = peak(claims, |claim| claim.portions.iter().find(of_it).map_or(0, |own| own.count));
            divisible.used = divisible.used.saturating_add(used);
            divisible.left =
                if whole.contains(divisible.gpu) { 0 } else { divisible.left.saturating_sub(used) };
        }
        for (left, pool) in self.counted.iter_mut().zip(&node.setup.counted) {
            let of_it = |gres: &&Gres| gres.name == pool.name && gres.kind == pool.kind;
            let used = peak(claims, |claim| claim.gres.iter().find(of_it).map_or(0, |own| own.count));
            *left = left.saturating_sub(used);
        }
    }
}

/// The GPUs that any of these portions are of.
pub fn shared_gpus<'a>(portions: impl IntoIterator<Item = &'a Portion>) -> impl Iterator<Item = u32> {
    portions.into_iter().filter(|portion| is_shared(&portion.name)).map(|portion| portion.device)
}

pub fn united<'a>(sets: impl Iterator<Item = &'a IndexSet>) -> IndexSet {
    IndexSet::from_bounds(sets.flat_map(IndexSet::bounds).copied().collect()).unwrap_or_default()
}

/// The most that the claims use at any one time.
fn peak(claims: &[Claim<'_>], uses: impl Fn(&Claim<'_>) -> u64) -> u64 {
    let users = claims.iter().map(|claim| (&claim.during, i128::from(uses(claim)))).filter(|user| user.1 > 0);
    let mut changes: Vec<_> =
        users.flat_map(|(during, count)| [(during.start, count), (during.end, -count)]).collect();
    changes.sort_unstable();
    let (_, most) = changes
        .iter()
        .fold((0, 0), |(level, most), (_, change)| (level + change, i128::max(most, level + change)));
    most.try_into().unwrap_or(u64::MAX)
}
