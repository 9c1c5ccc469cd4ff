//! Decides what a delivery changes. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use sluice_model::accounting::{AttemptRecord, LedgerEntry, StepRecord};
use sluice_model::identity::AuditEntry;
use sluice_model::ids::{AttemptId, JobId, StepId, Uid};
use sluice_model::report::CapacityRecord;
use sluice_model::time::Timestamp;

/// Names an attempt within a cluster for good, though job ids are used again. A job's later attempts
/// sort later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptKey {
    pub job: JobId,
    pub created: Timestamp,
    pub number: u32,
}

impl AttemptKey {
    fn new(attempt: AttemptId, created: Timestamp) -> Self {
        Self { job: attempt.job, created, number: attempt.number }
    }
}

/// What to write in one transaction: the last record of each attempt and step, and the cursor.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub cursor: u64,
    /// How many entries were passed over without ever arriving, as after a restore of the database.
    pub missing: u64,
    pub attempts: BTreeMap<AttemptKey, AttemptRecord>,
    pub steps: BTreeMap<(AttemptKey, StepId), StepRecord>,
    pub capacities: BTreeMap<Timestamp, CapacityRecord>,
    pub audit: Vec<AuditEntry>,
}

/// Applies the entries above `cursor`. A gap is counted and not refused: the controller has forgotten
/// those entries, so waiting for them would stop all history.
pub fn plan(cursor: u64, entries: Vec<LedgerEntry>) -> Plan {
    let mut plan = Plan { cursor, ..Plan::default() };
    for entry in entries {
        if entry.sequence <= plan.cursor {
            continue;
        }
        plan.missing += entry.sequence - plan.cursor - 1;
        plan.cursor = entry.sequence;
        for record in entry.attempts {
            plan.attempts.insert(AttemptKey::new(record.attempt, record.created), record);
        }
        plan.audit.extend(entry.audit);
        plan.capacities.extend(entry.capacities.into_iter().map(|record| (record.at, record)));
        for record in entry.steps {
            plan.steps.insert((AttemptKey::new(record.attempt, record.created), record.step), record);
        }
    }
    plan.attempts.values_mut().for_each(fill_defaults);
    plan
}

/// Slurm's accounting starts out with the QOS `normal`, and with root in the account `root`.
fn fill_defaults(record: &mut AttemptRecord) {
    let spec = Arc::make_mut(&mut record.spec);
    spec.qos.get_or_insert_with(|| "normal".into());
    if record.owner.uid == Uid::ROOT {
        spec.account.get_or_insert_with(|| "root".into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::build::{entry, job, ran};

    #[test]
    fn only_the_last_record_of_an_attempt_is_written() {
        let ended = ran(job(1, 0), 1, 2);
        let plan = plan(0, vec![entry(1, [job(1, 0), job(2, 0)]), entry(2, [ended.clone()])]);
        assert_eq!((plan.cursor, plan.missing), (2, 0));
        assert_eq!(Vec::from_iter(plan.attempts.into_values()), [ended, job(2, 0)]);
    }

    #[test]
    fn repeated_entries_change_nothing() {
        let entries = vec![entry(1, [job(1, 0)]), entry(2, [job(2, 0)])];
        assert_eq!(plan(5, entries), Plan { cursor: 5, ..Plan::default() });
    }

    #[test]
    fn a_gap_is_counted_and_passed() {
        let plan = plan(2, vec![entry(6, [job(1, 0)])]);
        assert_eq!((plan.cursor, plan.missing, plan.attempts.len()), (6, 3, 1));
    }
}
