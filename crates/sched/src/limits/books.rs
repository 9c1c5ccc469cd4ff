//! Keeps the ledger true as jobs are submitted, start and end.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use sluice_model::accounts::{Charge, LimitName};
use sluice_model::ids::{AssociationId, JobId, QosId, Uid};
use sluice_model::licenses::License;
use sluice_model::resources::Resources;
use sluice_model::time::Timestamp;

use super::ledger::{Entry, Ledger};
use super::refusal::LimitRefusal;
use super::rules::{Rules, Scope, Subject, is_on_accrual};
use super::verdict::Gauge;
use crate::calendar::Booking;
use crate::running::{Running, RunningJobs};
use crate::usage::Usage;

/// The least time between two looks at the budgets of all running jobs.
const AUDIT_PAUSE: Duration = Duration::from_secs(1);

/// A job that has not ended, as the limits on submitting and on gaining age see it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Submitted {
    pub user: Uid,
    pub charge: Charge,
    /// That of each of its partitions.
    pub partition_qos: Vec<Option<QosId>>,
    pub tasks: u32,
    /// Whether it gains age, or else waits for its turn to; `None` unless it is eligible to start.
    pub accrues: Option<bool>,
}

/// The licences of one job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Lease {
    pub licenses: Vec<License>,
    resources: Arc<Resources>,
    pub until: Timestamp,
}

#[derive(Default)]
pub struct Books {
    ledger: Ledger,
    entries: HashMap<JobId, Entry>,
    /// When each entry stops adding to the minutes that are left.
    ends: BTreeSet<(Timestamp, JobId)>,
    submitted: HashMap<JobId, Arc<Submitted>>,
    /// One of each, since most of a user's jobs are alike in this.
    kinds: HashSet<Arc<Submitted>>,
    awaiting_accrual: BTreeMap<(Uid, Charge), BTreeSet<JobId>>,
    accrual_is_freed: bool,
    pub(super) leases: HashMap<JobId, Lease>,
    /// When a running job could first have exhausted a budget.
    next_audit: Option<Timestamp>,
}

impl Deref for Books {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}

impl Submitted {
    fn subjects(&self) -> impl Iterator<Item = Subject> {
        let each = self.partition_qos.iter().copied();
        each.map(|partition_qos| Subject { user: self.user, charge: self.charge, partition_qos })
    }

    fn scopes(&self, rules: &Rules) -> Vec<Scope> {
        let mut scopes: Vec<_> = self.subjects().flat_map(|subject| rules.scopes(&subject)).collect();
        scopes.sort_unstable();
        scopes.dedup();
        scopes
    }
}

impl Ledger {
    pub(super) fn post_submitted(&mut self, job: &Submitted, sign: i64) {
        for scope in job.scopes(&self.rules) {
            let held = self.edit(scope);
            held.submitted = held.submitted.saturating_add_signed(sign * i64::from(job.tasks));
            held.accruing = held.accruing.saturating_add_signed(sign * i64::from(job.accrues == Some(true)));
        }
    }

    fn has_room_to_accrue(&self, user: Uid, charge: Charge) -> bool {
        let bounds = self.rules.bounds(&Subject { user, charge, partition_qos: None });
        let mut bounds = bounds.iter().filter(|bound| is_on_accrual(bound.rule.name));
        bounds.all(|bound| self.held.get(&bound.scope).map_or(0, |held| held.accruing) < bound.value)
    }
}

impl Books {
    pub fn new(licenses: &[License]) -> Self {
        let ledger = Ledger { licenses: licenses.into(), ..Ledger::default() };
        Self { ledger, ..Self::default() }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Goes over to other rules. Submitted jobs are counted again only if an association has moved or gone.
    pub fn set_rules(&mut self, rules: Rules, running: &RunningJobs, now: Timestamp) {
        let counts_stand = rules.are_in_force() && rules.keeps_scopes_of(&self.rules);
        let ledger = Ledger { rules: rules.into(), held: Default::default(), ..self.ledger.clone() };
        let old = std::mem::replace(self, Self { ledger, ..Self::default() });
        self.leases = old.leases;
        running.iter().for_each(|(id, job)| self.set_running(*id, Some(job)));
        if counts_stand {
            for (scope, counted) in old.ledger.held.iter().filter(|(_, held)| held.submitted > 0) {
                let held = self.ledger.edit(*scope);
                (held.submitted, held.accruing) = (counted.submitted, counted.accruing);
            }
            (self.submitted, self.kinds, self.awaiting_accrual) =
                (old.submitted, old.kinds, old.awaiting_accrual);
        } else {
            old.submitted
                .into_iter()
                .for_each(|(id, job)| self.set_submitted(id, Some(Arc::unwrap_or_clone(job))));
        }
        self.accrual_is_freed = true;
        self.next_audit = self.ends_jobs().then_some(now);
    }

    pub fn set_running(&mut self, id: JobId, job: Option<&Running>) {
        if self.rules.are_in_force() {
            self.set_entry(id, job.map(|job| Entry::new(job, &self.rules)));
        }
    }

    fn set_entry(&mut self, id: JobId, entry: Option<Entry>) {
        if let Some(old) = self.entries.remove(&id) {
            self.ends.remove(&(old.until, id));
            self.ledger.post(&old, -1);
        }
        if let Some(entry) = entry {
            if self.rules.counts_minutes && entry.factor > 0 && entry.suspended_at.is_none() {
                self.ends.insert((entry.until, id));
            }
            self.ledger.post(&entry, 1);
            self.entries.insert(id, entry);
        }
    }

    /// A job that runs past its limit has no minutes left, rather than fewer than none.
    pub fn advance(&mut self, now: Timestamp) {
        while let Some(&(_, id)) = self.ends.first().filter(|(until, _)| *until < now) {
            let mut entry = self.entries[&id].clone();
            entry.factor = 0;
            self.set_entry(id, Some(entry));
        }
    }

    pub fn set_submitted(&mut self, id: JobId, job: Option<Submitted>) {
        if !self.rules.are_in_force() || self.submitted.get(&id).map(Arc::as_ref) == job.as_ref() {
            return;
        }
        if let Some(old) = self.submitted.remove(&id) {
            self.ledger.post_submitted(&old, -1);
            self.accrual_is_freed |= old.accrues == Some(true);
            let group = (old.user, old.charge);
            if self.awaiting_accrual.get_mut(&group).is_some_and(|jobs| jobs.remove(&id) && jobs.is_empty()) {
                self.awaiting_accrual.remove(&group);
            }
            if Arc::strong_count(&old) == 2 {
                self.kinds.remove(&old);
            }
        }
        if let Some(job) = job {
            self.ledger.post_submitted(&job, 1);
            if job.accrues == Some(false) {
                self.awaiting_accrual.entry((job.user, job.charge)).or_default().insert(id);
            }
            let kind = self.kinds.get(&job).cloned().unwrap_or_else(|| job.into());
            self.kinds.insert(kind.clone());
            self.submitted.insert(id, kind);
        }
    }

    /// The limit on submitted jobs that these would pass together, in place of job `replaced`.
    pub fn refusal_to_submit(&self, jobs: &[Submitted], replaced: Option<JobId>) -> Option<LimitRefusal> {
        use LimitName::*;
        let rules = &self.rules;
        let old = replaced.and_then(|id| self.submitted.get(&id)).map(Arc::as_ref);
        let old_bounds =
            old.into_iter().flat_map(Submitted::subjects).flat_map(|subject| rules.bounds(&subject));
        let passed: Vec<_> = old_bounds.map(|bound| (bound.rule.name, bound.scope)).collect();
        let bounds = jobs.iter().flat_map(Submitted::subjects).flat_map(|subject| rules.bounds(&subject));
        let mut bounds = bounds.filter(|bound| {
            matches!(
                bound.rule.name,
                GrpSubmitJobs | MaxSubmitJobs | MaxSubmitJobsPerAccount | MaxSubmitJobsPerUser
            ) && !passed.contains(&(bound.rule.name, bound.scope))
        });
        bounds.find_map(|bound| {
            let within = jobs.iter().filter(|job| job.scopes(rules).contains(&bound.scope));
            let asked = within.map(|job| u64::from(job.tasks)).sum();
            let own = old.filter(|old| old.scopes(rules).contains(&bound.scope)).map_or(0, |old| old.tasks);
            let in_use =
                self.held.get(&bound.scope).map_or(0, |held| held.submitted).saturating_sub(own.into());
            (in_use + asked > bound.value).then(|| self.refusal(&bound, in_use, asked))
        })
    }

    /// Whether a job that is eligible to start gains age. One that does goes on doing so.
    pub fn may_accrue(&self, id: JobId, user: Uid, charge: Charge) -> bool {
        self.submitted.get(&id).is_some_and(|job| job.accrues == Some(true) && job.charge == charge)
            || self.has_room_to_accrue(user, charge)
    }

    /// The oldest job whose turn to gain age has come. The caller must then say that it does.
    pub fn next_to_accrue(&mut self) -> Option<JobId> {
        if !self.accrual_is_freed {
            return None;
        }
        let groups = self
            .awaiting_accrual
            .iter()
            .filter(|((user, charge), _)| self.has_room_to_accrue(*user, *charge));
        let next = groups.filter_map(|(_, jobs)| jobs.first().copied()).min();
        self.accrual_is_freed = next.is_some();
        next
    }

    /// Records the licences that a job holds. True if that may let another start sooner.
    pub fn set_lease(&mut self, id: JobId, job: Option<&Running>) -> bool {
        let lease = |job: &Running| {
            let until = if job.suspended_at.is_some() { Timestamp::NEVER } else { job.until };
            Lease { licenses: License::all_in(&job.tres).collect(), resources: job.resources.clone(), until }
        };
        self.put_lease(id, job.map(lease))
    }

    /// Records the licences of a job that is being cleaned up, unless they are known from its run.
    pub fn restore_lease(
        &mut self,
        id: JobId,
        licenses: Vec<License>,
        resources: &Arc<Resources>,
        now: Timestamp,
    ) {
        if !self.leases.contains_key(&id) {
            self.put_lease(id, Some(Lease { licenses, resources: resources.clone(), until: now }));
        }
    }

    fn put_lease(&mut self, id: JobId, new: Option<Lease>) -> bool {
        let new = new.filter(|lease| !lease.licenses.is_empty());
        if self.leases.get(&id) == new.as_ref() {
            return false;
        }
        let old = self.leases.remove(&id);
        old.iter().for_each(|old| self.ledger.post_licenses(&old.licenses, &old.resources.reservations, -1));
        if let Some(new) = new {
            self.ledger.post_licenses(&new.licenses, &new.resources.reservations, 1);
            self.leases.insert(id, new);
        }
        old.is_some()
    }

    /// Each job that holds licences, with those and its request.
    pub fn leases(&self) -> impl Iterator<Item = (JobId, &[License], &Resources)> {
        self.leases.iter().map(|(id, lease)| (*id, &lease.licenses[..], &*lease.resources))
    }

    pub fn set_bookings(&mut self, bookings: &[Booking]) {
        self.ledger.bookings =
            bookings.iter().filter(|one| !one.reservation.licenses.is_empty()).cloned().collect();
    }

    pub fn set_fair_shares(&mut self, factors: HashMap<AssociationId, f64>) {
        self.ledger.fair_shares = factors.into();
    }

    fn ends_jobs(&self) -> bool {
        self.rules.counts_minutes && !self.rules.enforcement.safe
    }

    pub fn next_audit(&self) -> Option<Timestamp> {
        self.next_audit
    }

    /// Makes sure that a job is looked at when its budgets could first be spent, and within `period`.
    /// The error is the one that is spent already.
    pub fn watch(
        &mut self,
        job: &Running,
        usage: &Usage,
        now: Timestamp,
        period: Duration,
    ) -> Result<(), LimitRefusal> {
        if !self.ends_jobs() {
            return Ok(());
        }
        let runway = Gauge { ledger: &self.ledger, usage, now }.runway(job);
        let wait = runway.as_ref().map_or(Some(Duration::ZERO), |runway| *runway);
        let due = wait.map(|wait| now + wait.min(period).max(AUDIT_PAUSE));
        self.next_audit = self.next_audit.into_iter().chain(due).min();
        runway.map(drop)
    }

    /// The running jobs that have exhausted a budget, which only `safe` would have prevented.
    pub fn audit(
        &mut self,
        running: &RunningJobs,
        usage: &Usage,
        now: Timestamp,
        period: Duration,
    ) -> Vec<(JobId, LimitRefusal)> {
        if self.next_audit.take_if(|due| *due <= now).is_none() {
            return Vec::new();
        }
        self.advance(now);
        let overdrawn =
            |(id, job): (&JobId, &Running)| Some((*id, self.watch(job, usage, now, period).err()?));
        let mut jobs: Vec<_> = running.iter().filter_map(overdrawn).collect();
        jobs.sort_unstable_by_key(|(id, _)| *id);
        jobs
    }
}
