//! The scheduler's side of usage, and of priorities that change with time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use sluice_model::accounts::Accounts;
use sluice_model::ids::JobId;
use sluice_model::time::Timestamp;
use sluice_model::usage::{Bearer, UsageRecord};

use super::Scheduler;
use crate::priority::Priorities;
use crate::running::Running;
use crate::usage::Usage;

/// With a single job waiting there is no order to upset, so fair-share is kept this fresh.
const FRESH: Duration = Duration::from_secs(1);

impl Scheduler {
    pub fn usage(&self) -> &Usage {
        &self.tally.usage
    }

    /// Takes up stored usage: after [`Self::set_accounts`], and before any job is said to run.
    pub fn restore_usage(&mut self, records: Vec<UsageRecord>, now: Timestamp) {
        self.tally.restore(records, now);
        self.totals_are_stale = true;
    }

    pub fn usage_records(&mut self, now: Timestamp) -> Vec<UsageRecord> {
        self.tally.records(now)
    }

    /// The records that have changed since the last call. `None` is one that is gone.
    pub fn take_usage_changes(&mut self) -> Vec<(Bearer, Option<UsageRecord>)> {
        self.tally.take_changes()
    }

    /// Ends a job's charges as of a time that may be past, ahead of the news that it no longer runs.
    pub fn stop_charging(&mut self, job: JobId, at: Timestamp) {
        self.tally.set_running(job, None, &[], at);
    }

    /// Takes back the charges for a time in which a job turns out not to have run.
    pub fn refund(&mut self, job: &Running, stretch: &Range<Timestamp>) {
        self.tally.refund(job, &self.cluster.partitions, stretch);
        self.spoil_pass();
    }

    /// Forgets all that was used before `at`. No job may have started or stopped since.
    pub fn clear_usage(&mut self, at: Timestamp) {
        self.tally.clear(at);
        self.factors_are_stale = true;
        self.spoil_pass();
    }

    pub fn set_priority_cuts(&mut self, cuts: HashMap<String, f64>) {
        if std::mem::replace(&mut self.priority_cuts, cuts) != self.priority_cuts {
            self.factors_are_stale = true;
            self.spoil_pass();
        }
    }

    pub(super) fn charge_under(&mut self, accounts: Arc<Accounts>, now: Timestamp) {
        self.tally.set_accounts(accounts, now);
        for (id, job) in &self.running {
            self.tally.set_running(*id, Some(job), &self.cluster.partitions, now);
        }
    }

    /// Ranks the queue again, as far as priorities have changed.
    pub(super) fn refresh_priorities(&mut self, now: Timestamp) {
        let is_stale = std::mem::take(&mut self.totals_are_stale);
        let is_lone = self.queue.jobs.len() == 1 && self.priorities.weighs_fair_share();
        let is_due = std::mem::take(&mut self.factors_are_stale)
            || (!self.queue.jobs.is_empty()
                && self.priorities.next_calculation().is_some_and(|due| due <= now));
        if !(is_stale || is_due || (is_lone && self.priorities.as_of + FRESH <= now)) {
            return;
        }
        let mut fresh = match is_stale {
            true => Priorities::new(&self.policy.priority, &self.cluster, now),
            false => Priorities::clone(&self.priorities),
        };
        fresh.recalculate(&self.accounts, &self.tally.usage, now);
        fresh.cut(&self.accounts, &self.priority_cuts);
        let old = std::mem::replace(&mut self.priorities, fresh.into());
        if is_stale {
            self.queue.rank_again(&self.priorities);
        }
        if is_stale || self.queue.move_classes(&old, &self.priorities) {
            self.spoil_pass();
        }
    }
}
