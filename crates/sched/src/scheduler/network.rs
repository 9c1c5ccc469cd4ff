//! The scheduler's knowledge of switches and blocks.

use std::sync::Arc;

use sluice_model::resources::Resources;
use sluice_model::topology::Topology;

use super::Scheduler;
use crate::offer::Offer;
use crate::topology::{Network, Scattered};
use crate::{packing, placement};

impl Scheduler {
    /// For a scheduler that has no jobs yet.
    pub fn with_topology(mut self, topology: &Topology) -> Self {
        self.cluster.network = Network::new(topology, &self.cluster);
        self
    }

    /// The numbers, if what is free now would hold the request but for where it is in the network.
    pub fn scattered(&mut self, resources: &Arc<Resources>, partition: &str) -> Option<Scattered> {
        self.refresh_classes();
        let shape = self.shape_of(resources, partition)?;
        let (demand, cluster) = (shape.demand.as_ref().ok()?, &self.cluster);
        let offer = |index: usize| Some(Offer::from(cluster.nodes[index].free));
        let mut cause = None;
        for pool in demand.rule.iter().flat_map(|_| &demand.pools) {
            let order =
                packing::order_now(&demand.counts, &(&pool.nodes & &cluster.with_free_cores), cluster);
            if placement::place(demand, pool, cluster, &order, demand.counts.min_nodes, offer).is_some() {
                return None;
            }
            cause = cause.or_else(|| placement::scattered(demand, pool, cluster, &order, offer));
        }
        cause
    }
}
