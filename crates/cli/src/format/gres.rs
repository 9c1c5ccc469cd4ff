//! The generic resources that a job holds.

use sluice_model::allocation::{Allocation, NodeShare};
use sluice_model::gres::{GPU, Gres, is_shared};
use sluice_model::index_set::IndexSet;

use super::joined;

/// Slurm shows a job's shards and MPS without their GPUs' types.
fn as_shown(gres: &Gres) -> Gres {
    Gres { kind: gres.kind.clone().filter(|_| !is_shared(&gres.name)), ..gres.clone() }
}

fn totals<'a>(shares: impl IntoIterator<Item = &'a NodeShare>) -> Vec<Gres> {
    Gres::sum(&shares.into_iter().flat_map(|share| &share.gres).map(as_shown).collect::<Vec<_>>())
}

/// `gpu:h100:16,scratch:2048`
pub fn of_job(allocation: &Allocation) -> String {
    joined(totals(&allocation.shares))
}

/// `gpu:h100:2(IDX:0-1),nic:1(IDX:0),scratch(CNT:1024)`, or `shard:3(0/4,3/4)`
pub fn of_share(share: &NodeShare) -> String {
    let mut devices = share.portions.iter().filter(|portion| !is_shared(&portion.name)).peekable();
    joined(totals([share]).into_iter().map(|gres| {
        if is_shared(&gres.name) {
            return format!("{gres}({})", fractions(share, &gres.name));
        }
        let own: IndexSet = if gres.name == GPU {
            share.gpus.iter().filter(|gpu| share.gpu_kind(*gpu) == gres.kind.as_deref()).collect()
        } else {
            let next = |_| Some(devices.next_if(|portion| portion.name == gres.name)?.device);
            (0..gres.count).map_while(next).collect()
        };
        if own.is_empty() {
            format!("{}(CNT:{})", gres.label(), gres.count)
        } else {
            format!("{gres}(IDX:{own})")
        }
    }))
}

fn fractions(share: &NodeShare, name: &str) -> String {
    let divisible = (0..).zip(&share.gpu_capacities).filter(|(_, capacity)| **capacity > 0);
    joined(divisible.map(|(gpu, capacity)| {
        let own = share.portions.iter().find(|portion| portion.name == name && portion.device == gpu);
        format!("{}/{capacity}", own.map_or(0, |own| own.count))
    }))
}
