//! Which whole GPUs: the best linked, then those of one NUMA domain that has the cores too.

use std::cmp::Reverse;

use sluice_model::index_set::IndexSet;

use crate::node::Node;

/// So many out of a set of GPUs, free or not.
pub struct Need {
    pub among: IndexSet,
    pub count: u32,
}

/// `None` if too few are free. The job will have `core_count` of `cores`.
pub fn pick(
    node: &Node,
    free: &IndexSet,
    needs: &[Need],
    cores: &IndexSet,
    core_count: u32,
) -> Option<IndexSet> {
    needs.iter().filter(|need| need.count > 0).try_fold(IndexSet::default(), |picked, need| {
        let free = need.among.intersection(free).difference(&picked);
        let lacks_cores = |gpus: &IndexSet| node.cores_near(gpus).intersection(cores).len() < core_count;
        (free.len() >= need.count).then(|| picked.union(&best(node, &free, need.count, lacks_cores)))
    })
}

/// `count` of `free`, which has that many.
pub fn best(node: &Node, free: &IndexSet, count: u32, lacks_cores: impl Fn(&IndexSet) -> bool) -> IndexSet {
    let found = if free.len() == count {
        None
    } else if node.has_uneven_links {
        free.iter().map(|seed| grown(node, free, seed, count)).min_by_key(|gpus| {
            // Fewest links to those left over, which keeps linked GPUs together for the next job.
            let cut = links_between(node, gpus, &free.difference(gpus));
            (Reverse(links_between(node, gpus, gpus)), domains(node, gpus).count(), lacks_cores(gpus), cut)
        })
    } else {
        domains(node, free)
            .filter(|domain| domain.len() >= count)
            .map(|domain| (domain.len(), domain.iter().take(count as usize).collect::<IndexSet>()))
            .min_by_key(|(size, gpus)| (lacks_cores(gpus), *size))
            .map(|(_, gpus)| gpus)
    };
    found.unwrap_or_else(|| free.iter().take(count as usize).collect())
}

/// `seed`, and one after another the GPUs best linked to those before.
fn grown(node: &Node, free: &IndexSet, seed: u32, count: u32) -> IndexSet {
    let mut chosen = vec![seed];
    let mut others: Vec<(u32, u64)> = free.iter().filter(|gpu| *gpu != seed).map(|gpu| (gpu, 0)).collect();
    while let Some(&last) = chosen.last().filter(|_| chosen.len() < count as usize) {
        others.iter_mut().for_each(|(gpu, links)| *links += u64::from(node.links(last, *gpu)));
        let rank =
            |at: &usize| (Reverse(others[*at].1), node.gpu(others[*at].0).cores != node.gpu(seed).cores);
        let Some(next) = (0..others.len()).min_by_key(rank) else { break };
        chosen.push(others.remove(next).0);
    }
    chosen.into_iter().collect()
}

fn links_between(node: &Node, these: &IndexSet, those: &IndexSet) -> u64 {
    these.iter().flat_map(|one| those.iter().map(move |other| u64::from(node.links(one, other)))).sum()
}

/// The GPUs in groups that have the same cores near them.
pub fn domains<'a>(node: &'a Node, gpus: &'a IndexSet) -> impl Iterator<Item = IndexSet> + 'a {
    let like = move |gpu: u32| gpus.iter().filter(move |other| node.gpu(*other).cores == node.gpu(gpu).cores);
    gpus.iter().filter(move |gpu| like(*gpu).next() == Some(*gpu)).map(move |gpu| like(gpu).collect())
}

/// How far apart the best `count` of a node's free GPUs are: the pairs with no link, then the domains.
pub fn scatter(node: &Node, count: u32) -> (usize, usize) {
    if node.free_gpus.len() < count {
        return (usize::MAX, 0);
    }
    let gpus = best(node, &node.free_gpus, count, |_| false);
    let pairs = gpus
        .iter()
        .flat_map(|one| gpus.iter().filter(move |other| one < *other).map(move |other| (one, other)));
    (pairs.filter(|(one, other)| node.links(*one, *other) == 0).count(), domains(node, &gpus).count())
}
