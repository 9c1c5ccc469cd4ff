//! Further nodes for a job that is running.

use sluice_model::allocation::NodeShare;
use sluice_model::ids::Uid;
use sluice_model::time::TimeLimit;

use super::{Pass, World};
use crate::cluster::NodeSet;
use crate::demand::Demand;
use crate::placement::place;

impl Pass {
    /// Up to `count` of the nodes in `among`, each of which holds a `demand` for one node from now on.
    pub fn single_nodes(
        &self,
        demand: &Demand,
        among: &NodeSet,
        (user, limit): (Uid, TimeLimit),
        count: usize,
        world: World<'_>,
    ) -> Vec<NodeShare> {
        let (cluster, mut left) = (world.cluster, among.clone());
        let mut shares = Vec::new();
        for pool in &demand.pools {
            let mut order = self.free_nodes(demand, &pool.nodes, cluster);
            order.retain(|index| left.contains(*index));
            crate::placement::sort_by_data(&mut order, demand, cluster);
            let offer = |index| self.offer_now(index, (demand, pool), Some(user), limit, false, world);
            let parts =
                order.into_iter().filter_map(|index| place(demand, pool, cluster, &[index], 1, offer)?.pop());
            for part in parts.take(count - shares.len()) {
                left.remove(part.node);
                shares.push(part.pick(&cluster.nodes[part.node]));
            }
        }
        shares
    }
}
