//! Keeps usage true as jobs start and stop and the accounts change.
//!
//! Only the usage of each bearer's own jobs is stored. The sums up the tree are derived, so an association
//! that is moved takes its usage along.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use sluice_model::accounts::{Accounts, Charge, QosFlag, UsageReset};
use sluice_model::ids::{AssociationId, JobId};
use sluice_model::partition::Partition;
use sluice_model::priority::{BillingRule, PriorityPolicy};
use sluice_model::time::Timestamp;
use sluice_model::usage::{Amounts, Bearer, TresAmount, UsageRecord};

use super::Usage;
use super::meter::Meter;
use crate::running::Running;

/// What a running job adds each second, and for whom.
#[derive(PartialEq)]
struct Flow {
    bearers: Vec<Bearer>,
    rate: Amounts,
}

#[derive(Default)]
struct Own {
    meter: Meter,
    reset_serial: u64,
    cleared_at: Timestamp,
}

impl Own {
    fn clear(&mut self, at: Timestamp) {
        self.meter.clear(at);
        self.cleared_at = at;
    }
}

pub struct Tally {
    pub usage: Usage,
    half_life: Option<Duration>,
    billing: BillingRule,
    accounts: Arc<Accounts>,
    own: HashMap<Bearer, Own>,
    flows: HashMap<JobId, Flow>,
    /// Those whose records have yet to be handed over for storing.
    changed: BTreeSet<Bearer>,
}

/// Whom a job's usage is counted for, besides the accounts above its association.
fn bearers(charge: Charge, partition: Option<&Partition>, accounts: &Accounts) -> Vec<Bearer> {
    let of_partition = partition.and_then(|partition| Some(accounts.qos_named(partition.qos.as_ref()?)?.id));
    let qos = charge.qos.into_iter().chain(of_partition.filter(|id| charge.qos != Some(*id)));
    charge.association.map(Bearer::Association).into_iter().chain(qos.map(Bearer::Qos)).collect()
}

/// A bearer, then each whose usage includes its own.
fn upwards(accounts: &Accounts, bearer: Bearer) -> impl Iterator<Item = Bearer> {
    let id = if let Bearer::Association(id) = bearer { Some(id) } else { None };
    let above = id.into_iter().flat_map(|id| accounts.lineage(id).skip(1));
    std::iter::once(bearer).chain(above.map(|association| Bearer::Association(association.id)))
}

fn exists(accounts: &Accounts, bearer: Bearer) -> bool {
    match bearer {
        Bearer::Association(id) => accounts.association(id).is_some(),
        Bearer::Qos(id) => accounts.qos(id).is_some(),
    }
}

impl Tally {
    pub fn new(policy: &PriorityPolicy) -> Self {
        Self {
            usage: Usage::default(),
            half_life: policy.half_life,
            billing: policy.billing,
            accounts: Arc::default(),
            own: HashMap::new(),
            flows: HashMap::new(),
            changed: BTreeSet::new(),
        }
    }

    fn half_life_of(&self, bearer: Bearer) -> Option<Duration> {
        let keeps = |id| self.accounts.qos(id).is_some_and(|qos| qos.has(QosFlag::NoDecay));
        self.half_life.filter(|_| !matches!(bearer, Bearer::Qos(id) if keeps(id)))
    }

    /// The bearer's own usage, which the caller is about to change.
    fn edit(&mut self, bearer: Bearer) -> &mut Own {
        let half_life = self.half_life_of(bearer);
        self.changed.insert(bearer);
        let fresh = || Own { meter: Meter { half_life, ..Meter::default() }, ..Own::default() };
        self.own.entry(bearer).or_insert_with(fresh)
    }

    fn each_meter(&mut self, bearer: Bearer, change: impl Fn(&mut Meter)) {
        let own = &mut self.edit(bearer).meter;
        change(own);
        let half_life = own.half_life;
        for above in upwards(&self.accounts, bearer) {
            let fresh = || Meter { half_life, ..Meter::default() }.into();
            change(Arc::make_mut(self.usage.meters.entry(above).or_insert_with(fresh)));
        }
    }

    /// The part of the past that a refund can reach begins at the bearer's last reset.
    fn since_reset(&self, bearer: Bearer, at: Timestamp) -> Timestamp {
        self.own.get(&bearer).map_or(at, |own| own.cleared_at.max(at))
    }

    fn flow(&self, job: &Running, partitions: &[Partition]) -> Option<Flow> {
        let partition = partitions.iter().find(|partition| partition.name == job.partition);
        let bearers = bearers(job.charge, partition, &self.accounts);
        if bearers.is_empty() || job.suspended_at.is_some() {
            return None;
        }
        let weights = partition.map_or(&[][..], |partition| &partition.billing_weights);
        let mut rate = Amounts {
            raw: self.billing.price(weights, &job.tres),
            wall: 1.0,
            tres: TresAmount::all_of(&job.tres),
        };
        rate.scale(job.charge.qos.and_then(|id| self.accounts.qos(id)).map_or(1.0, |qos| qos.usage_factor));
        Some(Flow { bearers, rate })
    }

    /// From `at` on the job is charged for what it now holds, or for nothing.
    pub fn set_running(&mut self, id: JobId, job: Option<&Running>, partitions: &[Partition], at: Timestamp) {
        let new = job.and_then(|job| self.flow(job, partitions));
        if self.flows.get(&id) == new.as_ref() {
            return;
        }
        if let Some(Flow { bearers, rate }) = self.flows.remove(&id) {
            for bearer in bearers {
                let at = self.since_reset(bearer, at);
                self.each_meter(bearer, |meter| meter.stop(&rate, at));
            }
        }
        if let Some(flow) = new {
            for bearer in &flow.bearers {
                self.each_meter(*bearer, |meter| meter.start(&flow.rate, at));
            }
            self.flows.insert(id, flow);
        }
    }

    pub fn refund(&mut self, job: &Running, partitions: &[Partition], stretch: &Range<Timestamp>) {
        let Some(Flow { bearers, rate }) = self.flow(job, partitions) else { return };
        for bearer in bearers {
            let stretch = self.since_reset(bearer, stretch.start)..self.since_reset(bearer, stretch.end);
            self.each_meter(bearer, |meter| meter.refund(&rate, &stretch));
        }
    }

    /// Takes up stored usage, before any job is said to run. Its jobs count as having run until `now`.
    pub fn restore(&mut self, records: Vec<UsageRecord>, now: Timestamp) {
        // A stored rate is replaced by that of the jobs that turn out to run.
        let flowing = records.iter().filter(|record| record.rate != Amounts::default());
        self.changed = flowing.map(|record| record.bearer).collect();
        let own =
            records.into_iter().map(|UsageRecord { bearer, as_of, used, rate, reset_serial, cleared_at }| {
                let mut meter = Meter { half_life: self.half_life_of(bearer), as_of, used, rate, jobs: 0 };
                meter.settle(now);
                meter.rate = Amounts::default();
                (bearer, Own { meter, reset_serial, cleared_at })
            });
        self.own = own.collect();
        self.apply_resets(now);
        self.sum_up(now);
    }

    /// The caller then says again which jobs run, since their price may have changed.
    pub fn set_accounts(&mut self, accounts: Arc<Accounts>, now: Timestamp) {
        let old = std::mem::replace(&mut self.accounts, accounts);
        let is_same_store = old.registry.store == self.accounts.registry.store;
        for bearer in self.own.keys().copied().collect::<Vec<_>>() {
            if exists(&old, bearer) && !(is_same_store && exists(&self.accounts, bearer)) {
                let heir =
                    upwards(&old, bearer).find(|above| is_same_store && exists(&self.accounts, *above));
                self.retire(bearer, heir, now);
            } else if self.own[&bearer].meter.half_life != self.half_life_of(bearer) {
                let half_life = self.half_life_of(bearer);
                let meter = &mut self.edit(bearer).meter;
                meter.settle(now);
                meter.half_life = half_life;
            }
        }
        self.flows.values_mut().for_each(|flow| flow.bearers.retain(|bearer| self.own.contains_key(bearer)));
        self.apply_resets(now);
        self.sum_up(now);
    }

    /// An account keeps what a deleted member used, or deleting users would refill its budget.
    fn retire(&mut self, bearer: Bearer, heir: Option<Bearer>, now: Timestamp) {
        self.changed.insert(bearer);
        if let (Some(Own { mut meter, .. }), Some(heir)) = (self.own.remove(&bearer), heir) {
            meter.settle(now);
            let inherited = &mut self.edit(heir).meter;
            inherited.settle(now);
            inherited.used.add(&meter.used, 1.0);
        }
    }

    /// Acts on each `RawUsage=` that is new. That of an account clears all beneath it.
    fn apply_resets(&mut self, now: Timestamp) {
        let accounts = self.accounts.clone();
        let associations =
            accounts.associations().map(|found| (Bearer::Association(found.id), found.usage_reset));
        let qos = accounts.registry.qos.iter().map(|found| (Bearer::Qos(found.id), found.usage_reset));
        for (bearer, reset) in associations.chain(qos) {
            let known = self.own.get(&bearer).map_or(0, |own| own.reset_serial);
            let Some(UsageReset { serial, raw_usage }) = reset.filter(|reset| reset.serial != known) else {
                continue;
            };
            if let Bearer::Association(id) = bearer {
                self.clear_beneath(id, now);
            }
            let own = self.edit(bearer);
            own.clear(now);
            (own.meter.used.raw, own.reset_serial) = (raw_usage, serial);
        }
    }

    fn clear_beneath(&mut self, id: AssociationId, now: Timestamp) {
        for (bearer, own) in &mut self.own {
            if upwards(&self.accounts, *bearer).any(|above| above == Bearer::Association(id)) {
                own.clear(now);
                self.changed.insert(*bearer);
            }
        }
    }

    /// Forgets all that was used before `at`. No job may have started or stopped since.
    pub fn clear(&mut self, at: Timestamp) {
        self.own.values_mut().for_each(|own| own.clear(at));
        self.changed.extend(self.own.keys());
        self.sum_up(at);
    }

    fn sum_up(&mut self, now: Timestamp) {
        let mut sums = HashMap::new();
        for (bearer, own) in &self.own {
            let mut meter = own.meter.clone();
            meter.settle(now);
            for above in upwards(&self.accounts, *bearer) {
                let fresh = || Meter { half_life: meter.half_life, as_of: now, ..Meter::default() };
                let sum: &mut Meter = sums.entry(above).or_insert_with(fresh);
                sum.used.add(&meter.used, 1.0);
                sum.rate.add(&meter.rate, 1.0);
                sum.jobs += meter.jobs;
            }
        }
        self.usage.meters = sums.into_iter().map(|(bearer, sum)| (bearer, Arc::new(sum))).collect();
    }

    fn record(&self, bearer: Bearer) -> Option<UsageRecord> {
        let &Own { ref meter, reset_serial, cleared_at } = self.own.get(&bearer)?;
        let (used, rate) = (meter.used.clone(), meter.rate.clone());
        Some(UsageRecord { bearer, as_of: meter.as_of, used, rate, reset_serial, cleared_at })
    }

    /// All of it, brought up to `now`.
    pub fn records(&mut self, now: Timestamp) -> Vec<UsageRecord> {
        self.own.values_mut().for_each(|own| own.meter.settle(now));
        self.own.keys().filter_map(|bearer| self.record(*bearer)).collect()
    }

    pub fn take_changes(&mut self) -> Vec<(Bearer, Option<UsageRecord>)> {
        std::mem::take(&mut self.changed).into_iter().map(|bearer| (bearer, self.record(bearer))).collect()
    }
}
