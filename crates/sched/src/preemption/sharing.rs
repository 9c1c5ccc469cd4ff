//! `OverSubscribe`: a job goes on cores that other jobs of its partition have too.

use sluice_model::index_set::IndexSet;

use super::Sketch;
use crate::cluster::{NodeSet, PartitionIndex};
use crate::demand::Pool;
use crate::node::{Holding, Node, NodeIndex};
use crate::pass::World;
use crate::placement::{Part, place};

/// Where the job fits with the fewest others on any one core. `open` are the nodes that it may try.
pub fn share(sketch: &Sketch<'_>, partition: PartitionIndex, open: &NodeSet) -> Option<Vec<Part>> {
    let (world, demand) = (sketch.world, sketch.demand);
    let own = &world.cluster.partitions[partition];
    let slices_gpus = world.policy.preemption.slices_gpus(&own.name) && demand.counts.wants_gpus();
    let in_pool = |pool: &Pool| {
        let mut order: Vec<_> = pool.nodes.intersection(open).collect();
        order.sort_by_key(|index| {
            let node = &world.cluster.nodes[*index];
            (node.setup.rank(), node.holdings.len())
        });
        // No core has more jobs than its node has.
        let crowd = order.iter().map(|index| world.cluster.nodes[*index].holdings.len()).max()?;
        let most = crowd.min(own.oversubscription?.jobs as usize - 1);
        let with = |on_core: usize, on_gpu: usize| {
            let offer = |index: NodeIndex| {
                let node = &world.cluster.nodes[index];
                sketch.offer(index, pool, thinned(node, partition, (on_core, on_gpu), world))
            };
            place(demand, pool, world.cluster, &order, demand.counts.min_nodes, offer)
        };
        // One try settles a job that fits at no depth.
        with(most, if slices_gpus { most } else { 0 })?;
        (1..=most).find_map(|depth| match slices_gpus {
            true => with(depth, 0).or_else(|| with(0, depth)).or_else(|| with(depth, depth)),
            false => with(depth, 0),
        })
    };
    demand.pools.iter().find_map(in_pool)
}

/// The node's holdings without the cores and GPUs that at most so many sharing jobs have.
fn thinned(node: &Node, partition: PartitionIndex, most: (usize, usize), world: World<'_>) -> Vec<Holding> {
    let own = &world.cluster.partitions[partition];
    let (mut sharers, mut others) = (Vec::new(), Vec::new());
    for holding in &node.holdings {
        let job = world.running.get(&holding.attempt.job).filter(|job| job.attempt == holding.attempt);
        let tier = |name| Some(world.cluster.partitions[world.cluster.partition_named(name)?].priority_tier);
        match job.filter(|job| job.het.is_none()) {
            Some(job)
                if job.partition == own.name
                    && own.oversubscription.is_some_and(|rule| rule.admits(job.resources.sharing)) =>
            {
                sharers.push(holding.clone())
            }
            // It is suspended for a job of a higher tier, and will stay so for this one.
            Some(job) if job.awaits_turn && tier(&job.partition) < Some(own.priority_tier) => {
                let taken = node.holdings.iter().filter(|other| other.attempt != holding.attempt);
                let cores = taken.fold(holding.cores.clone(), |cores, other| cores.difference(&other.cores));
                others.push(Holding { cores, ..holding.clone() });
            }
            _ => others.push(holding.clone()),
        }
    }
    let cores = crowded(sharers.iter().map(|holding| &holding.cores), most.0);
    let gpus = crowded(sharers.iter().map(|holding| &holding.gpus), most.1);
    for holding in &mut sharers {
        (holding.cores, holding.gpus) =
            (holding.cores.intersection(&cores), holding.gpus.intersection(&gpus));
    }
    [sharers, others].concat()
}

/// What is in more than `most` of the sets.
fn crowded<'a>(sets: impl Iterator<Item = &'a IndexSet>, most: usize) -> IndexSet {
    let mut all: Vec<_> = sets.flat_map(IndexSet::iter).collect();
    all.sort_unstable();
    all.chunk_by(u32::eq).filter(|same| same.len() > most).map(|same| same[0]).collect()
}
