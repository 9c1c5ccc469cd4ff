//! Elastic jobs: the idle nodes that one may add, and the waiting job that its extra nodes would start.

use std::sync::Arc;

use sluice_model::allocation::{Allocation, NodeShare};
use sluice_model::ids::{AttemptId, JobId};
use sluice_model::preemption::Earmark;
use sluice_model::resources::Resources;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::Tres;

use super::{SLICE, Scheduler};
use crate::cluster::NodeSet;
use crate::limits::{Gauge, Request};
use crate::node::NodeIndex;
use crate::pass::{Decision, Pass};
use crate::preemption::Preemption;
use crate::running::Running;

/// The most work for one look at the queue as it would stand without the loans.
const PROBE_WORK: usize = 20 * SLICE;

/// A node that an elastic job has beyond its minimum.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Loan {
    pub attempt: AttemptId,
    pub node: NodeIndex,
}

/// The nodes that no waiting job could use.
pub struct Unwanted(NodeSet);

impl Scheduler {
    /// Changes whenever something is freed, or the queue gains or loses a job.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Those of the nodes that are `ready`. A job that a limit holds wants none.
    pub fn unwanted_nodes(&mut self, now: Timestamp, ready: impl Fn(NodeIndex) -> bool) -> Unwanted {
        self.current_pass(now);
        let mut nodes = self.cluster.no_nodes();
        nodes.extend(self.cluster.with_free_cores.ones().filter(|index| ready(*index)));
        for askers in self.queue.heads.shapes.values() {
            if nodes.is_clear() {
                break;
            }
            let mut classes = askers.classes.iter().map(|id| (*id, &self.queue.classes[id]));
            let waiting = classes
                .find(|(id, class)| class.jobs.first().is_some_and(|rank| !self.stands_aside(*rank, *id)));
            let Some(demand) = waiting.and_then(|(_, class)| class.demand.as_ref().ok()) else { continue };
            if demand.required.len() >= demand.counts.max_nodes as usize {
                demand.required.iter().for_each(|index| nodes.remove(*index));
            } else {
                demand.pools.iter().for_each(|pool| nodes.difference_with(&pool.nodes));
            }
        }
        Unwanted(nodes)
    }

    /// What a running job could add, as far as its range and limits allow. The caller must [`Self::hold`] it.
    pub fn growth(
        &mut self,
        id: JobId,
        reservation: Option<&str>,
        (among, barred): (&Unwanted, &[NodeIndex]),
        now: Timestamp,
    ) -> Option<Vec<NodeShare>> {
        let job = self.running.get(&id).filter(|_| !among.0.is_clear())?.clone();
        let one_node = Arc::new(Resources {
            min_nodes: Some(1),
            max_nodes: Some(1),
            waives_min_nodes: true,
            required_nodes: Vec::new(),
            licenses: None,
            reservations: reservation.into_iter().map(Into::into).collect(),
            ..Resources::clone(&job.resources)
        });
        let shape = self.shape_of(&one_node, &job.partition)?;
        let of_partition =
            self.cluster.partitions[shape.partition].max_nodes.filter(|_| !job.resources.waives_max_nodes);
        let most = job.resources.max_nodes.into_iter().chain(of_partition).min()? as usize;
        let mut others = among.0.clone();
        job.allocation
            .shares
            .iter()
            .filter_map(|share| self.node_named(&share.node))
            .chain(barred.iter().copied())
            .for_each(|own| others.remove(own));
        let minutes_left =
            TimeLimit(job.until.since(now).as_secs().div_ceil(60).try_into().unwrap_or(u32::MAX));
        let (pass, world) = self.current_pass(now);
        let count = most.saturating_sub(job.allocation.shares.len());
        let mut added =
            pass.single_nodes(shape.demand.as_ref().ok()?, &others, (job.user, minutes_left), count, world);
        let allowed = self.allowed_by_limits(id, &job, &added, now);
        added.truncate(allowed);
        (!added.is_empty()).then(|| {
            self.spoil_pass();
            added
        })
    }

    /// How many of the shares the job may add, tested as if it were starting at that size.
    fn allowed_by_limits(&mut self, id: JobId, job: &Running, added: &[NodeShare], now: Timestamp) -> usize {
        if added.is_empty() || !self.books.rules.are_in_force() {
            return added.len();
        }
        let weights = self
            .cluster
            .partition_named(&job.partition)
            .map_or(&[][..], |at| &self.cluster.partitions[at].billing_weights);
        let billed =
            |tres: Tres| Tres { billing: self.policy.priority.billing.billing(weights, &tres), ..tres };
        self.books.set_running(id, None);
        let gauge = Gauge { ledger: &self.books, usage: &self.tally.usage, now };
        let subject = self.books.rules.subject(job.user, job.charge, &job.partition);
        let (mut tres, mut nodes) = (job.tres.clone(), Vec::new());
        nodes.extend(job.allocation.shares.iter().map(|share| (share.node.as_str(), billed(share.tres()))));
        let mut allowed = 0;
        for share in added {
            tres.add(&share.tres());
            tres = billed(tres);
            nodes.push((&share.node, billed(share.tres())));
            if gauge
                .refusal(&Request { subject, tres: &tres, limit: job.limit, nodes: Some(&nodes) })
                .is_some()
            {
                break;
            }
            allowed += 1;
        }
        self.books.set_running(id, Some(job));
        allowed
    }

    /// What the queue would do next if the loans were free: a start, as a preemption without victims, or a
    /// preemption. `None` if that takes none of them.
    pub fn without_loans(&mut self, loans: &[Loan], now: Timestamp) -> Option<Preemption> {
        if loans.is_empty() || self.queue.jobs.is_empty() {
            return None;
        }
        let plans = self.current_pass(now).0.plans.clone();
        let mut lifted = Vec::new();
        for loan in loans {
            self.cluster.change(loan.node, |node| {
                // Nodes that really are free come first.
                lifted.push((
                    loan.node,
                    node.holdings.clone(),
                    std::mem::replace(&mut node.setup.reluctance, u32::MAX),
                ));
                node.holdings.retain(|holding| holding.attempt != loan.attempt);
            });
        }
        let mut lent = self.cluster.no_nodes();
        lent.extend(loans.iter().map(|loan| loan.node));
        let mut pass = Pass::new(&self.queue, &self.policy, plans);
        pass.room.keeps_to_earmarks = true;
        let found = match pass.next_start(world!(self, now), PROBE_WORK) {
            Some(decisions) => self.as_preemption(decisions, now),
            None => pass.room.found,
        };
        for (index, holdings, reluctance) in lifted.into_iter().rev() {
            self.cluster
                .change(index, |node| (node.holdings, node.setup.reluctance) = (holdings, reluctance));
        }
        found.filter(|found| {
            let mut shares = found.earmarks.iter().flat_map(|(_, earmark)| &earmark.allocation.shares);
            shares.any(|share| self.node_named(&share.node).is_some_and(|node| lent.contains(node)))
        })
    }

    fn as_preemption(&self, decisions: Vec<Decision>, now: Timestamp) -> Option<Preemption> {
        let earmark = |decision: Decision| {
            let class = &self.queue.classes[&decision.class];
            class.demand.as_ref().ok().filter(|_| !class.resources.is_immediate)?;
            let shares =
                decision.parts.iter().map(|part| part.pick(&self.cluster.nodes[part.node])).collect();
            let earmark = Earmark {
                partition: self.cluster.partitions[class.partition].name.clone(),
                allocation: Allocation { shares }.into(),
                awaited: Vec::new(),
                suspended: Vec::new(),
                until: now,
            };
            Some((decision.job, earmark))
        };
        Some(Preemption {
            victims: Vec::new(),
            earmarks: decisions.into_iter().map(earmark).collect::<Option<_>>()?,
        })
    }
}
