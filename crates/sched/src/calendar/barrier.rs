//! The reservation that would keep a job from starting even if no other job were running.

use std::fmt;
use std::time::Duration;

use sluice_model::reservation::ReservationFlag::{AllNodes, Maintenance, PartitionNodes};
use sluice_model::time::{TimeLimit, Timestamp, long_form};

use super::Calendar;
use super::starts::floats;
use crate::cluster::{Cluster, NodeSet, PartitionIndex};
use crate::demand::{Demand, Pool};
use crate::node::{Availability, NodeIndex};
use crate::offer::Offer;
use crate::placement::place;

/// How many reservations that begin together are each tried as the cause.
const SUSPECTS: usize = 32;

/// A job cannot do without nodes that this reservation has, so it must end before it or start after it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Barrier {
    pub reservation: String,
    pub start: Timestamp,
    pub end: Timestamp,
    /// Set if it floats: it is always this far off, and its times are those of a moment ago.
    pub lead: Option<Duration>,
    /// It shuts the job's whole partition, or overrides the job's own reservation.
    pub is_maintenance: bool,
}

impl Barrier {
    /// The longest limit with which the job could start at `now`.
    pub fn longest_limit(&self, now: Timestamp) -> TimeLimit {
        let minutes = self.lead.unwrap_or(self.start.since(now)).as_secs() / 60;
        TimeLimit(u32::try_from(minutes).unwrap_or(u32::MAX - 1))
    }

    pub fn stops(&self, limit: TimeLimit, now: Timestamp) -> bool {
        limit > self.longest_limit(now)
    }

    /// What follows `ReqNodeNotAvail` in Slurm's reason.
    pub fn reason_suffix(&self) -> &'static str {
        if self.is_maintenance { ", Reserved for maintenance" } else { ", May be reserved for other job" }
    }
}

impl fmt::Display for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let purpose = if self.is_maintenance { "maintenance" } else { "other jobs" };
        write!(f, "it needs nodes that reservation {} keeps for {purpose}", self.reservation)?;
        self.lead.map_or(Ok(()), |lead| write!(f, ", always {} ahead", long_form(lead.as_secs())))
    }
}

impl Calendar {
    /// The first reservation that a job cannot run beside, however it is placed.
    pub fn barrier(&self, demand: &Demand, partition: PartitionIndex, cluster: &Cluster) -> Option<Barrier> {
        if self.is_empty() {
            return None;
        }
        let mut is_rival = vec![false; self.bookings.len()];
        for pool in &demand.pools {
            let stakes = pool.nodes.ones().flat_map(|index| self.rivals(pool.permit, index));
            stakes.for_each(|stake| is_rival[stake.booking] = true);
        }
        let rivals = (0..self.bookings.len()).filter(|booking| is_rival[*booking]);
        let barrier = |booking| Some((booking, self.as_barrier(booking, demand, partition, cluster)?));
        let mut barriers: Vec<_> = rivals.filter_map(barrier).collect();
        let from = |barrier: &Barrier| barrier.start.max(self.as_of);
        barriers.sort_by_key(|(_, barrier)| (from(barrier), !barrier.is_maintenance));
        let passed = barriers.partition_point(|(_, one)| self.fits_past(one.start, None, demand, cluster));
        let (_, first) = barriers.get(passed)?;
        // Of those that apply from the same moment, one that stops the job by itself is the cause.
        let tied = barriers[passed..].iter().take_while(|(_, other)| from(other) == from(first));
        let stops_it = |(booking, one): &&(usize, Barrier)| {
            !self.fits_past(one.start, Some(&self.nodes[*booking]), demand, cluster)
        };
        Some(tied.take(SUSPECTS).find(stops_it).map_or(first, |(_, cause)| cause).clone())
    }

    fn as_barrier(
        &self,
        position: usize,
        demand: &Demand,
        partition: PartitionIndex,
        cluster: &Cluster,
    ) -> Option<Barrier> {
        let booking = &self.bookings[position];
        let (reservation, window) = (&booking.reservation, booking.window_from(self.as_of)?);
        let is_inside = demand.pools.iter().all(|pool| pool.permit.inside.is_some());
        let has_partition = cluster.members[partition].is_subset(&self.nodes[position]);
        let is_its_partition = reservation.partition.as_ref() == Some(&cluster.partitions[partition].name);
        Some(Barrier {
            reservation: reservation.name.clone(),
            start: window.start,
            end: window.end,
            lead: floats(booking).then(|| window.start.since(self.as_of)),
            is_maintenance: reservation.has(AllNodes)
                || (reservation.has(PartitionNodes) && is_its_partition)
                || (reservation.has(Maintenance) && (is_inside || has_partition)),
        })
    }

    /// Whether a job that started now on an empty cluster could run until just after `time`. With `only`,
    /// the other nodes count as unreserved.
    fn fits_past(&self, time: Timestamp, only: Option<&NodeSet>, demand: &Demand, cluster: &Cluster) -> bool {
        let span = self.as_of..time.max(self.as_of) + Duration::from_millis(1);
        demand.pools.iter().any(|pool: &Pool| {
            let open = cluster.nodes_where(&pool.nodes, |node| node.availability != Availability::Closed);
            let offer = |index: NodeIndex| {
                let node = &cluster.nodes[index];
                let empty = |exact| Some(Offer::all_of(node, exact));
                if only.is_some_and(|only| !only.contains(index)) {
                    return empty(demand.counts.is_exact_on(node));
                }
                self.offer(pool.permit, (index, node), &span, demand.counts.is_exact_on(node), empty)
            };
            let order: Vec<_> = open.ones().collect();
            place(demand, pool, cluster, &order, demand.counts.min_nodes, offer).is_some()
        })
    }
}
