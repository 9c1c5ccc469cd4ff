//! What is in use in each scope.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::allocation::Allocation;
use sluice_model::ids::AssociationId;
use sluice_model::licenses::License;
use sluice_model::time::Timestamp;
use sluice_model::tres::Tres;

use super::rules::{Rules, Scope, Subject};
use crate::calendar::Booking;
use crate::running::Running;

/// Usage factors are kept in thousandths, so that what is taken away equals what was added.
const FACTOR_UNIT: f64 = 1000.0;
const MINUTE_MS: f64 = 60_000.0;

/// One column of one scope, over its running jobs.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Total {
    pub amount: u64,
    /// The sum of amount times usage factor, of the jobs whose time is running down.
    rate: i128,
    /// The sum of each job's rate times its end; for a suspended job, times what it has left.
    ends: i128,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Held {
    pub submitted: u64,
    pub accruing: u64,
    totals: Vec<Total>,
    /// How many of its jobs are on each node, if some limit needs that.
    pub nodes: imbl::HashMap<String, u32>,
}

/// What one running job adds to its scopes.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    scopes: Vec<Scope>,
    amounts: Vec<u64>,
    allocation: Arc<Allocation>,
    /// Zero once it is past its limit.
    pub factor: i128,
    pub until: Timestamp,
    pub suspended_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pub rules: Arc<Rules>,
    pub(super) held: imbl::HashMap<Scope, Arc<Held>>,
    /// All that the cluster has.
    pub(super) licenses: Arc<[License]>,
    /// By licence: in all, and by the jobs that ask for each reservation.
    pub(super) licenses_used: imbl::HashMap<(String, Option<String>), u32>,
    /// The reservations that have licences.
    pub(super) bookings: Arc<[Booking]>,
    /// Each association's factor, if some QOS enforces a `UsageThreshold`.
    pub(super) fair_shares: Arc<HashMap<AssociationId, f64>>,
}

fn milliseconds(at: Timestamp) -> i128 {
    at.since(Timestamp::default()).as_millis() as i128
}

impl Total {
    /// The minutes that its jobs have left to their limits, scaled by their usage factors.
    pub fn minutes_left(&self, now: Timestamp) -> f64 {
        self.ends.wrapping_sub(self.rate.wrapping_mul(milliseconds(now))).max(0) as f64
            / FACTOR_UNIT
            / MINUTE_MS
    }

    /// The minutes that are charged each minute.
    pub fn rate(&self) -> f64 {
        self.rate as f64 / FACTOR_UNIT
    }
}

impl Entry {
    pub fn new(job: &Running, rules: &Rules) -> Self {
        let subject = rules.subject(job.user, job.charge, &job.partition);
        Self {
            suspended_at: job.suspended_at,
            ..Self::of(&subject, &job.tres, job.allocation.clone(), job.until, rules)
        }
    }

    fn of(
        subject: &Subject,
        tres: &Tres,
        allocation: Arc<Allocation>,
        until: Timestamp,
        rules: &Rules,
    ) -> Self {
        let factor = ((rules.usage_factor(subject) * FACTOR_UNIT).round() as u32).into();
        Self {
            scopes: rules.scopes(subject),
            amounts: rules.amounts(tres),
            allocation,
            factor,
            until,
            suspended_at: None,
        }
    }
}

impl Rules {
    pub(super) fn usage_factor(&self, subject: &Subject) -> f64 {
        self.own_qos(subject).map_or(1.0, |qos| qos.usage_factor)
    }
}

impl Ledger {
    pub(super) fn total(&self, scope: Scope, column: usize) -> Total {
        self.held.get(&scope).and_then(|held| held.totals.get(column)).copied().unwrap_or_default()
    }

    pub(super) fn edit(&mut self, scope: Scope) -> &mut Held {
        Arc::make_mut(self.held.entry(scope).or_default())
    }

    /// Counts a job that is about to start, to see what room is left beside it.
    pub(crate) fn suppose(
        &mut self,
        subject: &Subject,
        tres: &Tres,
        allocation: Arc<Allocation>,
        until: Timestamp,
    ) {
        self.post(&Entry::of(subject, tres, allocation, until, &self.rules), 1);
    }

    /// Adds an entry with `sign` 1, and takes it away again with -1.
    pub(super) fn post(&mut self, entry: &Entry, sign: i8) {
        let (counts_nodes, end) = (self.rules.counts_nodes, milliseconds(entry.until));
        for scope in &entry.scopes {
            let held = self.edit(*scope);
            held.totals.resize(entry.amounts.len(), Total::default());
            for (total, amount) in held.totals.iter_mut().zip(&entry.amounts) {
                total.amount = total.amount.wrapping_add(amount.wrapping_mul(i64::from(sign) as u64));
                let rate = i128::from(*amount) * entry.factor * i128::from(sign);
                let paused = entry.suspended_at.map(|at| (end - milliseconds(at)).max(0));
                total.rate += if paused.is_some() { 0 } else { rate };
                total.ends = total.ends.wrapping_add(rate.wrapping_mul(paused.unwrap_or(end)));
            }
            for node in entry.allocation.nodes().take(if counts_nodes { usize::MAX } else { 0 }) {
                match held.nodes.get(node).copied().unwrap_or(0).saturating_add_signed(sign.into()) {
                    0 => held.nodes.remove(node),
                    jobs => held.nodes.insert(node.into(), jobs),
                };
            }
        }
    }
}
