//! How many tasks each of a step's nodes gets, and which.

use sluice_model::distribution::{Distribution, NodeOrder};
use sluice_model::index_set::IndexSet;

use super::nodes::Room;
use super::stock::Stock;
use super::want::Want;

/// The tasks of each of `chosen`, which have room for `tasks` between them.
pub(super) fn count(
    want: &Want<'_>,
    chosen: &[Stock<'_>],
    tasks: u32,
    distribution: Distribution,
) -> Vec<u32> {
    match distribution.nodes {
        _ if !want.task_nodes.is_empty() => {
            let mut counts = vec![0; chosen.len()];
            let index = |position: &usize| chosen.partition_point(|stock| stock.position < *position);
            want.task_nodes.iter().for_each(|position| counts[index(position)] += 1);
            counts
        }
        Some(NodeOrder::Plane) => spread(want, chosen, tasks, distribution.plane_size.max(1)),
        Some(NodeOrder::Cyclic) => spread(want, chosen, tasks, 1),
        _ => spread(want, chosen, tasks, if want.packs() { u32::MAX } else { 1 }),
    }
}

/// The ranks of the nodes at these positions in the job, given the tasks of each.
pub(super) fn deal(
    want: &Want<'_>,
    positions: &[usize],
    counts: &[u32],
    distribution: Distribution,
    first_rank: u32,
) -> Vec<IndexSet> {
    let owners = match distribution.nodes {
        _ if !want.task_nodes.is_empty() => {
            want.task_nodes.iter().map(|named| positions.partition_point(|at| at < named)).collect()
        }
        Some(NodeOrder::Plane) => in_rounds(counts, distribution.plane_size.max(1)),
        Some(NodeOrder::Cyclic) => in_rounds(counts, 1),
        _ => in_rounds(counts, u32::MAX),
    };
    let mut ranks = vec![Vec::new(); counts.len()];
    owners.into_iter().zip(first_rank..u32::MAX).for_each(|(owner, rank)| ranks[owner].push(rank));
    ranks.into_iter().map(IndexSet::from_iter).collect()
}

/// Every node gets a task. The rest go round `each` at a time to the nodes that have CPUs left, and
/// only then to those that may be overcommitted.
fn spread(want: &Want<'_>, chosen: &[Stock<'_>], tasks: u32, each: u32) -> Vec<u32> {
    if want.tasks.is_none() {
        return chosen.iter().map(|stock| want.tasks_on(stock)).collect();
    }
    let rooms: Vec<_> = chosen.iter().map(|stock| Room::of(want, stock).tasks).collect();
    let with_cpus =
        chosen.iter().zip(&rooms).map(|(stock, room)| want.tasks_in(stock.cores.len(), stock).min(*room));
    let mut counts = vec![1; chosen.len()];
    let mut left = tasks.saturating_sub(chosen.len() as u32);
    for (limits, each) in [(with_cpus.collect(), each), (rooms, 1)] {
        let mut open: Vec<_> = (0..chosen.len()).collect();
        // A node's first task is part of its first turn.
        let mut turn = each.saturating_sub(1).max(1);
        while left > 0 && !open.is_empty() {
            open.retain(|&node| {
                let more = turn.min(left).min(limits[node].saturating_sub(counts[node]));
                (counts[node], left) = (counts[node] + more, left - more);
                counts[node] < limits[node]
            });
            // As many rounds at once as every open node could take in full.
            turn = each * (left / each / open.len().max(1) as u32).max(1);
        }
    }
    counts
}

/// The node of each rank, when the nodes take `each` ranks in turn until they have their counts.
fn in_rounds(counts: &[u32], each: u32) -> Vec<usize> {
    let mut open: Vec<_> = counts.iter().copied().enumerate().collect();
    let mut owners = Vec::new();
    while !open.is_empty() {
        open.retain_mut(|(node, left)| {
            let taken = each.min(*left);
            owners.extend(std::iter::repeat_n(*node, taken as usize));
            *left -= taken;
            *left > 0
        });
    }
    owners
}
