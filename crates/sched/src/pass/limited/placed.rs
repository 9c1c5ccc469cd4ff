//! Limits on what a job would really get, which may be more than it asks.

use sluice_model::gres::GPU;
use sluice_model::licenses::License;
use sluice_model::time::TimeLimit;
use sluice_model::tres::Tres;

use crate::limits::{LimitRefusal, Request};
use crate::node::Node;
use crate::offer::Offer;
use crate::pass::{Decision, Pass, World};
use crate::placement::{Part, place};
use crate::queue::{Class, ClassId, least_limit};

impl<'a> World<'a> {
    /// What a job would get on these nodes: in all, and on each.
    pub(super) fn given(
        self,
        class: &Class,
        parts: &[Part],
        licenses: &[License],
    ) -> (Tres, Vec<(&'a str, Tres)>) {
        let weights = &self.cluster.partitions[class.partition].billing_weights;
        let billing = |tres: &Tres| self.policy.priority.billing.billing(weights, tres);
        let on_node = |part: &Part| {
            let node = &self.cluster.nodes[part.node];
            let mut tres = part.share.as_ref().map_or_else(|| counted(part, node), |share| share.tres());
            tres.billing = billing(&tres);
            (node.setup.name.as_str(), tres)
        };
        let (mut total, nodes) = (Tres::default(), parts.iter().map(on_node).collect::<Vec<_>>());
        nodes.iter().for_each(|(_, tres)| total.add(tres));
        licenses.iter().for_each(|license| license.add_to(&mut total));
        total.billing = billing(&total);
        (total, nodes)
    }
}

fn counted(part: &Part, node: &Node) -> Tres {
    let cpus = u64::from(part.amount.cores) * u64::from(node.setup.hardware.threads_per_core.max(1));
    let mut tres = Tres { cpus, memory_mb: part.amount.memory_mb, nodes: 1, ..Tres::default() };
    node.kinds
        .iter()
        .zip(part.amount.gpus)
        .for_each(|(kind, count)| tres.add_gpus(kind.as_deref(), count.into()));
    tres
}

/// Cuts an offer down to the room that limits leave in each TRES.
fn capped(mut offer: Offer, node: &Node, room: &[(&str, u64)]) -> Offer {
    let amount = &mut offer.amount;
    for &(tres, room) in room {
        let gpu_kind = tres.strip_prefix("gres/").and_then(|rest| rest.strip_prefix(GPU));
        if tres == "cpu" {
            let cores = room / u64::from(node.setup.hardware.threads_per_core.max(1));
            amount.cores = u64::from(amount.cores).min(cores) as u32;
        } else if let Some(wanted) = gpu_kind {
            let is_meant = |kind: Option<&str>| {
                wanted.is_empty()
                    || kind
                        .zip(wanted.strip_prefix(':'))
                        .is_some_and(|(one, other)| one.eq_ignore_ascii_case(other))
            };
            for (count, _) in
                amount.gpus.iter_mut().zip(&node.kinds).filter(|(_, kind)| is_meant(kind.as_deref()))
            {
                *count = u64::from(*count).min(room) as u8;
            }
        }
    }
    offer
}

impl Pass {
    pub(in crate::pass) fn refusal_on(
        &self,
        id: ClassId,
        parts: &[Part],
        limit: TimeLimit,
        world: World<'_>,
    ) -> Option<LimitRefusal> {
        let class = &world.queue.classes[&id];
        let (tres, nodes) =
            world.given(class, parts, self.licenses_in(world.books, class, limit, world).unwrap_or_default());
        world.gauge().refusal(&Request { tres: &tres, nodes: Some(&nodes), ..world.request(class, limit) })
    }

    pub(in crate::pass) fn note_refusal(&mut self, class: ClassId, limit: TimeLimit, refusal: LimitRefusal) {
        self.limited.once_placed.insert(class, (limit, refusal));
        self.limited.has_held_a_job = true;
    }

    /// Tests what a job would really get, which may be more than it asks, and places it afresh if need be.
    pub(in crate::pass) fn within_limits(
        &mut self,
        decision: Decision,
        world: World<'_>,
    ) -> Option<Decision> {
        let Decision { job, class, limit, .. } = decision;
        let is_bound = world.books.rules.are_in_force();
        let Some(refusal) = is_bound.then(|| self.refusal_on(class, &decision.parts, limit, world)).flatten()
        else {
            return Some(decision);
        };
        let least = least_limit(
            &world.queue.jobs[&job].standing,
            world.queue.classes[&class].partition,
            world.priorities,
        );
        let mut limits = std::iter::once(limit).chain((least < limit).then_some(least));
        let found = limits.find_map(|limit| Some((self.place_sparingly(class, limit, world)?, limit)));
        self.work += world.cluster.nodes.len();
        if found.is_none() {
            self.note_refusal(class, least, refusal);
        }
        found.map(|(parts, limit)| Decision { parts, limit, ..decision })
    }

    /// Takes nodes that count against the limits already, then the smallest, and of a range as many as are allowed.
    fn place_sparingly(&self, id: ClassId, limit: TimeLimit, world: World<'_>) -> Option<Vec<Part>> {
        let (class, cluster) = (&world.queue.classes[&id], world.cluster);
        let (demand, subject) = (class.demand.as_ref().ok()?, world.subject(class));
        let (room, novelty) = (world.books.room_on_a_node(&subject), world.books.novelty(&subject));
        let on_so_many = |wanted: u32| {
            demand.pools.iter().find_map(|pool| {
                let mut order = self.free_nodes(demand, &pool.nodes, cluster);
                order.sort_by_cached_key(|index| {
                    let Node { setup, total, .. } = &cluster.nodes[*index];
                    (novelty(&setup.name), total.gpu_count(), total.cores, total.memory_mb)
                });
                let offer = |index| {
                    let whole =
                        self.offer_now(index, (demand, pool), Some(class.user), limit, false, world)?;
                    Some(capped(whole, &cluster.nodes[index], &room))
                };
                place(demand, pool, cluster, &order, wanted, offer)
                    .filter(|parts| self.refusal_on(id, parts, limit, world).is_none())
            })
        };
        let (mut low, mut high) =
            (demand.counts.min_nodes, demand.counts.wanted_nodes.min(cluster.nodes.len() as u32));
        let mut best = on_so_many(low)?;
        while low < high {
            let middle = high - (high - low) / 2;
            match on_so_many(middle) {
                Some(parts) => (best, low) = (parts, middle),
                None => high = middle - 1,
            }
        }
        Some(best)
    }
}
