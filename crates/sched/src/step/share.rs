//! Takes a step's share out of the stock of each of its nodes.

use std::collections::{BTreeMap, VecDeque};

use sluice_model::allocation::NodeShare;
use sluice_model::distribution::{CpuOrder, NodeOrder};
use sluice_model::gres::{GPU, Gres, Portion, is_shared};
use sluice_model::index_set::IndexSet;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::MemoryUnit;

use super::held::Source;
use super::stock::{Item, Stock};
use super::want::{Per, Want};

/// `tasks` has a count for each of `chosen`.
pub(super) fn take(
    want: &Want<'_>,
    mut chosen: Vec<Stock<'_>>,
    tasks: &[u32],
) -> Result<Vec<NodeShare>, Rejection> {
    if want.takes_all() {
        return Ok(chosen.iter().map(|stock| NodeShare { tasks: 1, ..stock.whole.clone() }).collect());
    }
    let mut taken = vec![Vec::new(); chosen.len()];
    for (gres, per) in &want.gres {
        let amounts = match per {
            Per::Node => vec![gres.count; chosen.len()],
            Per::Task => tasks.iter().map(|tasks| gres.count.saturating_mul((*tasks).into())).collect(),
            Per::Step => divide(want, gres, &chosen, tasks),
        };
        for ((stock, amount), taken) in chosen.iter_mut().zip(amounts).zip(&mut taken) {
            take_gres(stock, gres, amount, taken)?;
        }
    }
    chosen
        .iter()
        .zip(tasks)
        .zip(taken)
        .map(|((stock, tasks), taken)| share(want, stock, *tasks, taken))
        .collect()
}

/// Each node gets enough for its tasks while that lasts, and the first nodes get the rest.
fn divide(want: &Want<'_>, gres: &Gres, chosen: &[Stock<'_>], tasks: &[u32]) -> Vec<u64> {
    let tasks_each = want.tasks_per_gpu.filter(|_| gres.name == GPU).unwrap_or(u32::MAX);
    let (mut amounts, mut left) = (vec![0; chosen.len()], gres.count);
    for is_last_round in [false, true] {
        for ((amount, stock), tasks) in amounts.iter_mut().zip(chosen).zip(tasks) {
            let wanted = if is_last_round { left } else { left.min(tasks.div_ceil(tasks_each).into()) };
            let more = wanted.min(stock.count(gres) - *amount);
            (*amount, left) = (*amount + more, left - more);
        }
    }
    // What no node has is asked of the first, which then refuses.
    amounts.iter_mut().take(1).for_each(|amount| *amount += left);
    amounts
}

fn take_gres(
    stock: &mut Stock<'_>,
    gres: &Gres,
    amount: u64,
    taken: &mut Vec<Item>,
) -> Result<(), Rejection> {
    let has = stock.count(gres);
    if has < amount {
        let (asked, node) = (Gres { count: amount, ..gres.clone() }, &stock.whole.node);
        let detail = format!("the step needs {asked} on {node}, where the job has {has} for it");
        return Err(RejectionKind::InvalidGres.because(detail));
    }
    let is_endless = stock.is_endless(gres);
    let is_far = |item: &Item| {
        let near = gpu_of(item).and_then(|gpu| stock.node.gpus.get(gpu as usize)).map(|gpu| &gpu.cores);
        near.is_some_and(|near| !near.is_empty() && near.intersection(&stock.cores).is_empty())
    };
    let mut order: Vec<_> = (0..stock.items.len()).filter(|at| stock.items[*at].serves(gres)).collect();
    // Parts of one GPU serve better than as many parts of several.
    order.sort_by_key(|at| (stock.items[*at].count < amount, is_far(&stock.items[*at])));
    let mut left = amount;
    for at in order {
        let item = &mut stock.items[at];
        let count = if is_endless { 0 } else { item.count.min(left) };
        (item.count, left) = (item.count - count, left - count);
        if count > 0 || is_endless {
            taken.push(Item { count, ..item.clone() });
        }
    }
    Ok(())
}

/// The GPU that an item is, or is part of.
fn gpu_of(item: &Item) -> Option<u32> {
    match &item.source {
        Source::Device { name, position } if name == GPU || is_shared(name) => Some(*position),
        _ => None,
    }
}

fn share(
    want: &Want<'_>,
    stock: &Stock<'_>,
    tasks: u32,
    mut items: Vec<Item>,
) -> Result<NodeShare, Rejection> {
    let mut share = NodeShare { node: stock.whole.node.clone(), tasks, ..NodeShare::default() };
    items.sort_by_key(gpu_of);
    let (gpus, others): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.source.name() == GPU);
    share.gpus = gpus.iter().filter_map(|item| gpu_of(item)).collect();
    share.gres = Gres::gpu_runs(gpus.iter().map(|item| item.kind.as_deref()));
    let counted =
        |item: &&Item| Gres { name: item.source.name().into(), kind: item.kind.clone(), count: item.count };
    share.gres.extend(Gres::sum(&others.iter().map(counted).collect::<Vec<_>>()));
    for Item { source, count, .. } in others {
        if let Source::Device { name, position } = source {
            share.portions.push(Portion { name: name.clone(), device: *position, count: *count });
        }
    }
    share.cores = if want.exact { cores(want, stock, &share)? } else { stock.cores.clone() };
    share.cpus = share.cores.len() * stock.threads();
    share.memory_mb = memory(want, stock, &share)?;
    Ok(share)
}

/// Cores near the step's GPUs come first, and then as the distribution spreads tasks over sockets.
fn cores(want: &Want<'_>, stock: &Stock<'_>, share: &NodeShare) -> Result<IndexSet, Rejection> {
    let (threads, width) = (want.threads(stock), want.task_width(stock));
    let for_gpus = want.cpus_per_gpu.map_or(0, |cpus| cpus.saturating_mul(share.gpus.len()));
    let cpus = share.tasks.saturating_mul(width).max(for_gpus);
    let count = cpus.div_ceil(threads);
    if count > stock.cores.len() && !want.asked.overcommit {
        let detail =
            format!("the step needs {cpus} CPUs on {}, where the job has {}", share.node, stock.whole.cpus);
        return Err(RejectionKind::TooManyCpus.because(detail));
    }
    let distribution = want.shape.distribution;
    let in_a_row = match distribution.socket_order() {
        _ if distribution.nodes == Some(NodeOrder::Plane) => u32::MAX,
        CpuOrder::Block => u32::MAX,
        CpuOrder::Cyclic => width.div_ceil(threads),
        CpuOrder::FullyCyclic => 1,
    };
    let gpus = share.visible_gpus();
    let near = gpus.iter().filter_map(|gpu| stock.node.gpus.get(gpu as usize));
    let near = near.fold(IndexSet::default(), |near, gpu| near.union(&gpu.cores));
    let per_socket = stock.node.spec.hardware.cores_per_socket.max(1);
    let groups = [stock.cores.intersection(&near), stock.cores.difference(&near)];
    Ok(groups
        .iter()
        .flat_map(|cores| over_sockets(cores, per_socket, in_a_row))
        .take(count as usize)
        .collect())
}

/// `cores`, with `in_a_row` from each socket in turn.
fn over_sockets(cores: &IndexSet, per_socket: u32, in_a_row: u32) -> Vec<u32> {
    let mut sockets: BTreeMap<u32, VecDeque<u32>> = BTreeMap::new();
    cores.iter().for_each(|core| sockets.entry(core / per_socket).or_default().push_back(core));
    let mut order = Vec::new();
    while !sockets.is_empty() {
        sockets.retain(|_, cores| {
            order.extend(cores.drain(..cores.len().min(in_a_row as usize)));
            !cores.is_empty()
        });
    }
    order
}

fn memory(want: &Want<'_>, stock: &Stock<'_>, share: &NodeShare) -> Result<u64, Rejection> {
    let Some(memory) = want.memory else { return Ok(stock.whole.memory_mb) };
    let megabytes = match memory.per {
        MemoryUnit::Node => memory.megabytes,
        // Its tasks' own CPUs have been checked. Those that it gets beyond them need not all have memory.
        MemoryUnit::Cpu => {
            let cpus = share.cores.len() * want.threads(stock);
            memory.megabytes.saturating_mul(cpus.into()).min(stock.whole.memory_mb)
        }
        // With none, it would have no limit at all.
        MemoryUnit::Gpu => memory.megabytes.saturating_mul(share.gpus.len().max(1).into()),
    };
    if megabytes > stock.memory_mb {
        let detail =
            format!("the step needs {megabytes} MB on {}, where the job has {}", share.node, stock.memory_mb);
        return Err(RejectionKind::InvalidMemory.because(detail));
    }
    Ok(megabytes)
}
