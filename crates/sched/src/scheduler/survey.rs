//! What keeps a job off each of a partition's nodes right now.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use sluice_model::resources::Resources;
use sluice_model::time::Timestamp;

use super::Scheduler;
use crate::demand::Pool;
use crate::node::{Availability, Node, NodeIndex};
use crate::obstacle::Unfit;
use crate::offer::Offer;
use crate::placement::place;
use crate::priority::Standing;
use crate::timeline::{Timeline, span};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeVerdict {
    /// For at least the smallest part of the job.
    HasRoom,
    /// Other jobs leave too little of this.
    Busy(Unfit),
    KeptForAnotherUser,
    Reserved,
    NotResponding,
    Closed,
    /// It would not do even if it were empty.
    Unsuited(Unfit),
    NotAskedFor,
    OutsideReservation,
}

#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub nodes: BTreeMap<NodeVerdict, Vec<NodeIndex>>,
    /// Whether the job would start if no other job were waiting.
    pub fits_now: bool,
    /// On the nodes with room.
    pub free_gpus: u64,
}

impl Scheduler {
    /// `None` if the job cannot run in the partition as things stand.
    pub fn survey(
        &mut self,
        job: &Standing,
        resources: &Arc<Resources>,
        partition: &str,
        now: Timestamp,
    ) -> Option<Survey> {
        self.refresh_classes();
        let shape = self.shape_of(resources, partition)?;
        let (demand, cluster) = (shape.demand.as_ref().ok()?, &self.cluster);
        let (counts, unplanned) = (&demand.counts, Timeline::default());
        let span = span(now, self.priorities.limit(job, shape.partition));
        let free = |index, exact| unplanned.offer_now(index, &cluster.nodes[index], &span, exact);
        let unreserved = |pool: &Pool, index, offer: &dyn Fn(bool) -> Offer| {
            let node = &cluster.nodes[index];
            cluster.calendar.offer(pool.permit, (index, node), &span, counts.is_exact_on(node), |exact| {
                Some(offer(exact))
            })
        };
        let lacks_features = |node: &Node| {
            resources.constraint.as_ref().is_some_and(|wanted| !wanted.each.passes(&node.setup.features))
        };
        // A job that names all its nodes has no use for any other.
        let may_use = |index| {
            (demand.required.len() as u64) < shape.size.tres.nodes || demand.required.contains(&index)
        };
        let verdict = |index: NodeIndex| {
            let node = &cluster.nodes[index];
            let Some(pool) = demand.pools.iter().find(|pool| pool.nodes.contains(index) && may_use(index))
            else {
                return match demand.suits(node, resources) {
                    _ if !may_use(index) => NodeVerdict::NotAskedFor,
                    Err(why) => NodeVerdict::Unsuited(why),
                    Ok(()) if resources.excluded_nodes.contains(&node.setup.name) => {
                        NodeVerdict::Unsuited(Unfit::Excluded)
                    }
                    Ok(()) if lacks_features(node) => NodeVerdict::Unsuited(Unfit::Features),
                    Ok(()) if shape.size.is_reserved => NodeVerdict::OutsideReservation,
                    Ok(()) => NodeVerdict::NotAskedFor,
                };
            };
            let has_room =
                |offer: Option<Offer>| offer.is_some_and(|offer| counts.room(node, &offer).is_ok());
            match (node.availability, counts.room(node, &free(index, counts.is_exact_on(node)))) {
                (Availability::Closed, _) => NodeVerdict::Closed,
                (Availability::Away, _) => NodeVerdict::NotResponding,
                _ if !has_room(unreserved(pool, index, &|exact| Offer::all_of(node, exact))) => {
                    NodeVerdict::Reserved
                }
                (_, Err(lacking)) => NodeVerdict::Busy(lacking),
                _ if node.barred_until(job.user, counts.exclusive_user).is_some() => {
                    NodeVerdict::KeptForAnotherUser
                }
                _ => match unreserved(pool, index, &|exact| free(index, exact))
                    .map(|left| counts.room(node, &left))
                {
                    Some(Ok(_)) => NodeVerdict::HasRoom,
                    // What the node has free is not in the job's part of it.
                    Some(Err(lacking)) if shape.size.is_reserved => NodeVerdict::Busy(lacking),
                    _ => NodeVerdict::Reserved,
                },
            }
        };
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        cluster.members[shape.partition]
            .ones()
            .for_each(|index| nodes.entry(verdict(index)).or_default().push(index));
        let fits_now = demand.pools.iter().any(|pool| {
            let with_room = nodes.get(&NodeVerdict::HasRoom).into_iter().flatten().copied();
            let order: Vec<_> = with_room.filter(|index| pool.nodes.contains(*index)).collect();
            let offer = |index| unreserved(pool, index, &|exact| free(index, exact));
            place(demand, pool, cluster, &order, counts.min_nodes, offer).is_some()
        });
        let with_room = nodes.get(&NodeVerdict::HasRoom).into_iter().flatten();
        let free_gpus = with_room.map(|index| u64::from(cluster.nodes[*index].free.gpu_count())).sum();
        Some(Survey { nodes, fits_now, free_gpus })
    }
}

/// Words that can follow a count of nodes.
impl fmt::Display for NodeVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HasRoom => "with room",
            Self::Busy(Unfit::Gpus) => "with too few GPUs free",
            Self::Busy(Unfit::Cpus) => "with too few CPUs free",
            Self::Busy(Unfit::Memory) => "with too little memory free",
            Self::Busy(Unfit::Shares) => "with too few shards or too little MPS free",
            Self::Busy(Unfit::Gres) => "with too little of a generic resource free",
            Self::Busy(_) => "with too little free on the right sockets",
            Self::KeptForAnotherUser => "kept for another user's jobs",
            Self::Reserved => "reserved before it would end",
            Self::NotResponding => "not responding",
            Self::Closed => "down or drained",
            Self::Unsuited(why) => return why.fmt(f),
            Self::NotAskedFor => "not among those that it asks for",
            Self::OutsideReservation => "outside its reservation",
        })
    }
}
