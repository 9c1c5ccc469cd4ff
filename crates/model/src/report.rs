//! Usage summed over a period, for sreport.

use crate::ids::{Gid, Uid};
use crate::time::Timestamp;
use crate::tres::Tres;
use crate::view::JobFilter;

/// What a cluster has from this moment until its next record.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CapacityRecord {
    pub at: Timestamp,
    pub configured: Tres,
    /// Of the nodes that are down, or drained and empty.
    pub down: Tres,
    /// Of the other nodes that are powered down, or kept for maintenance and empty.
    pub planned_down: Tres,
    /// In nodes, cheapest first.
    pub rents: Vec<Rent>,
}

/// So much of the running nodes that have one hourly price.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rent {
    pub price_millionths: u64,
    pub amount: u64,
}

impl Rent {
    /// Keeps a list in order of price, with each price once.
    pub fn add_to(self, all: &mut Vec<Self>) {
        match all.binary_search_by_key(&self.price_millionths, |own| own.price_millionths) {
            Ok(at) => all[at].amount = all[at].amount.saturating_add(self.amount),
            Err(at) => all.insert(at, self),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct UsageQuery {
    /// Empty is every cluster.
    pub clusters: Vec<String>,
    /// Whole seconds. The period includes `from`, and not `until`.
    pub from: Timestamp,
    pub until: Timestamp,
    pub filter: JobFilter,
    pub groups: Vec<Gid>,
    /// Usage is always told apart by cluster, user and account, and by these if they are set.
    pub by_qos: bool,
    pub by_wckey: bool,
    pub by_cpus: bool,
    /// Fill in [`ClusterUsage::planned`] and [`ClusterUsage::overcommitted`].
    pub with_waiting: bool,
}

/// Whose usage a row sums. What the query does not tell apart is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UsageKey {
    pub cluster: String,
    pub uid: Uid,
    pub user: String,
    pub account: String,
    pub qos: String,
    pub wckey: String,
    /// The size of the jobs.
    pub cpus: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct UsageRow {
    pub key: UsageKey,
    /// The attempts that ran in the period.
    pub jobs: u64,
    /// Each resource multiplied by the seconds that it was held.
    pub used: Tres,
}

/// A cluster's resources multiplied by seconds, over the part of the period that it has records for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClusterUsage {
    pub cluster: String,
    /// What it had at the end.
    pub size: Tres,
    pub reported: Tres,
    pub down: Tres,
    pub planned_down: Tres,
    /// CPU seconds that waiting jobs asked for: as far as they were idle in that hour, and beyond.
    pub planned: u64,
    pub overcommitted: u64,
    /// In node-seconds, cheapest first.
    pub rents: Vec<Rent>,
}

/// Part of the answer to a [`UsageQuery`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct UsagePage {
    pub rows: Vec<UsageRow>,
    pub clusters: Vec<ClusterUsage>,
}

impl Tres {
    /// Adds `amounts` held for this many seconds.
    pub fn add_held(&mut self, amounts: &Self, seconds: u64) {
        let add = |sum: &mut u64, amount: u64| *sum = sum.saturating_add(amount.saturating_mul(seconds));
        add(&mut self.cpus, amounts.cpus);
        add(&mut self.memory_mb, amounts.memory_mb);
        add(&mut self.nodes, amounts.nodes);
        add(&mut self.billing, amounts.billing);
        amounts
            .named
            .iter()
            .for_each(|entry| self.add_named(&entry.name, entry.count.saturating_mul(seconds)));
    }
}
