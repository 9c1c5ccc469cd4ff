//! Which GPUs the first waiting jobs want, for the nodes that can be repartitioned to suit them.

use std::collections::HashMap;

use super::Scheduler;
use crate::cluster::NodeSet;
use crate::demand::{Demand, GpuWant};
use crate::heads::Head;
use crate::node::NodeIndex;
use crate::obstacle::Obstacle;
use crate::queue::{Class, ShapeId};

/// Only so many jobs, lanes, and classes of a lane are looked at: more than could start on such nodes at once.
const MAX_JOBS: usize = 256;
const MAX_LANES: usize = 64;
const MAX_CLASSES: usize = 16;

/// The GPUs of one type that one job wants.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuWish {
    pub kind: Option<String>,
    pub total: u32,
    pub least_on_a_node: u32,
    pub most_on_a_node: u32,
    /// The flexible nodes that could hold it.
    pub nodes: Vec<NodeIndex>,
}

impl GpuWish {
    fn of(want: &GpuWant, demand: &Demand, nodes: Vec<NodeIndex>) -> Self {
        let counts = &demand.counts;
        let each = want.per_node.max(want.per_socket.saturating_mul(counts.sockets));
        let tasks = counts.tasks.unwrap_or(counts.min_nodes.saturating_mul(counts.least_tasks_per_node));
        let total =
            each.saturating_mul(counts.min_nodes).max(want.per_task.saturating_mul(tasks)).max(want.per_job);
        let least = each.max(want.per_task).max(total / counts.max_nodes.max(1)).max(1);
        let most = total.saturating_sub(least.saturating_mul(counts.min_nodes.saturating_sub(1))).max(least);
        Self { kind: want.kind.clone(), total, least_on_a_node: least, most_on_a_node: most, nodes }
    }
}

impl Scheduler {
    pub fn has_flexible_nodes(&self) -> bool {
        !self.cluster.flexible.is_clear()
    }

    /// In the order of the queue, without the jobs that a limit holds.
    pub fn gpu_wishes(&mut self) -> Vec<GpuWish> {
        self.refresh_classes();
        let heads = &self.queue.heads;
        let lanes = heads.firsts.iter().take(MAX_LANES).map(|(_, key)| &heads.lanes[key]);
        let mut of_shape: HashMap<ShapeId, Vec<GpuWish>> = HashMap::new();
        let mut jobs: Vec<Head> = Vec::new();
        for &(first, id) in lanes.flat_map(|lane| lane.heads.iter().take(MAX_CLASSES)) {
            let class = &self.queue.classes[&id];
            let wishes = of_shape.entry(class.shape_id).or_insert_with(|| self.wishes_of(class));
            if !wishes.is_empty() && !self.stands_aside(first, id) {
                jobs.extend(class.jobs.iter().take(MAX_JOBS).map(|rank| (*rank, id)));
            }
        }
        jobs.sort_unstable();
        let tasks = jobs.into_iter().flat_map(|(rank, id)| {
            std::iter::repeat_n(id, self.queue.jobs[&rank.job].standing.tasks.max(1) as usize)
        });
        tasks.take(MAX_JOBS).flat_map(|id| of_shape[&self.queue.classes[&id].shape_id].clone()).collect()
    }

    fn wishes_of(&self, class: &Class) -> Vec<GpuWish> {
        let of_demand = |demand: &Demand| {
            let mut nodes = NodeSet::with_capacity(self.cluster.nodes.len());
            demand.pools.iter().for_each(|pool| nodes.union_with(&pool.nodes));
            nodes.intersect_with(&self.cluster.flexible);
            let (required, others): (Vec<_>, Vec<_>) =
                nodes.ones().partition(|node| demand.required.contains(node));
            let nodes = if demand.required.len() >= demand.counts.max_nodes as usize {
                required
            } else {
                [required, others].concat()
            };
            let wants = demand.counts.wants.gpus.iter().filter(|_| !nodes.is_empty());
            wants.map(|want| GpuWish::of(want, demand, nodes.clone())).collect()
        };
        match &class.demand {
            Ok(demand) => of_demand(demand),
            Err(Obstacle::TooFewOpen { .. }) => {
                let (_, demand) =
                    Demand::as_if_open(&class.resources, class.partition, &self.cluster, &self.policy);
                demand.as_ref().map(of_demand).unwrap_or_default()
            }
            Err(_) => Vec::new(),
        }
    }
}
