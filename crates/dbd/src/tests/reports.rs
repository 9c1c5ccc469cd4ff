use sluice_model::access::{Concerned, Private};
use sluice_model::accounting::{AttemptRecord, LedgerEntry};
use sluice_model::report::{CapacityRecord, UsagePage, UsageQuery};
use sluice_model::time::Timestamp;
use sluice_model::tres::{GPU, Tres};
use sluice_rpc::FromWire;
use tokio::sync::mpsc;

use super::build::{entry, job, ran};
use super::{Database, on_both_engines};
use crate::report;

on_both_engines!(a_period_has_its_part_of_jobs_and_capacity_as_far_as_they_may_be_seen);

/// Reports stop at the present, so these times are in the past.
fn past(seconds: i64) -> Timestamp {
    Timestamp::from_seconds(1_000_000_000 + seconds)
}

async fn a_period_has_its_part_of_jobs_and_capacity_as_far_as_they_may_be_seen(database: &Database) {
    let (created, end) = (past(0), Some(past(150)));
    let (submitted, eligible, start) = (created, Some(created), Some(past(50)));
    let attempt = AttemptRecord { created, submitted, eligible, start, end, ..ran(job(1, 0), 0, 0) };
    let capacity = |(at, cpus)| CapacityRecord {
        at: past(at),
        configured: Tres { cpus, ..Tres::default() },
        ..CapacityRecord::default()
    };
    let capacities = [(0, 1), (90, 8), (160, 16), (200, 32)].map(capacity).into();
    database.deliver(vec![LedgerEntry { capacities, steps: Vec::new(), ..entry(1, [attempt]) }]).await;

    let report = async |by_cpus, hidden| {
        let query = UsageQuery { from: past(100), until: past(200), by_cpus, ..UsageQuery::default() };
        let (sender, mut pages) = mpsc::channel(64);
        report::send(&database.store, query, |kind, _: Concerned<'_>| kind != hidden, &sender).await.unwrap();
        let last = std::iter::from_fn(|| pages.try_recv().ok()).last().unwrap().unwrap();
        let UsagePage { rows, clusters } = UsagePage::from_wire(last).unwrap();
        (rows.iter().map(|row| row.used.get(GPU)).sum::<u64>(), clusters[0].reported.cpus)
    };
    assert_eq!(report(false, Private::Jobs).await, (2 * 50, 8 * 60 + 16 * 40));
    assert_eq!([report(true, Private::Jobs).await.0, report(false, Private::Usage).await.0], [0, 0]);
}
