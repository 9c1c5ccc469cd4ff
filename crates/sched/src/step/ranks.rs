//! How many tasks each of a step's nodes gets, and which.

use sluice_model::distribution::{Distribution, NodeOrder};
use sluice_model::index_set::IndexSet;

use super::nodes::Room;
use super::stock::Stock;
use super::want::Want;

/// The ranks of each of `chosen`, which have room for `tasks` between them.
pub(super) fn deal(
    want: &Want<'_>,
    chosen: &[Stock<'_>],
    tasks: u32,
    distribution: Distribution,
    first_rank: u32,
) -> Vec<IndexSet> {
    let plane = distribution.plane_size.max(1);
    let owners = match distribution.nodes {
        _ if !want.task_nodes.is_empty() => {
            let index = |position: &usize| chosen.partition_point(|stock| stock.position < *position);
            want.task_nodes.iter().map(index).collect()
        }
        Some(NodeOrder::Plane) => in_rounds(&counts(want, chosen, tasks, plane), plane),
        Some(NodeOrder::Cyclic) => in_rounds(&counts(want, chosen, tasks, 1), 1),
        _ => in_rounds(&counts(want, chosen, tasks, if want.packs() { u32::MAX } else { 1 }), u32::MAX),
    };
    let mut ranks = vec![Vec::new(); chosen.len()];
    owners.into_iter().zip(first_rank..u32::MAX).for_each(|(owner, rank)| ranks[owner].push(rank));
    ranks.into_iter().map(IndexSet::from_iter).collect()
}

/// Every node gets a task. The rest go round `each` at a time to the nodes that have CPUs left, and
/// only then to those that may be overcommitted.
fn counts(want: &Want<'_>, chosen: &[Stock<'_>], tasks: u32, each: u32) -> Vec<u32> {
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
            turn = each;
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
