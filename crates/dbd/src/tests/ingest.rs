use std::sync::Arc;

use sluice_model::accounting::{AttemptRecord, Delivery, HistoryEntry, HistoryQuery, LedgerEntry};
use sluice_model::ids::{StepId, StoreId, Uid};
use sluice_model::job::JobState;
use sluice_model::time::Timestamp;
use sluice_rpc::{ToWire, pb};

use super::build::{at, entry, everything, job, naming, ran, running, step};
use super::{Database, on_both_engines};

on_both_engines!(
    a_repeated_entry_does_not_undo_a_later_one,
    a_failed_delivery_leaves_nothing,
    each_cluster_and_store_has_its_own_cursor,
    gpu_time_is_a_sum_of_columns,
    no_record_holds_up_the_ledger,
);

fn delivery(entries: Vec<LedgerEntry>) -> pb::Delivery {
    Delivery { cluster: "alpha".into(), store: StoreId(1), entries }.to_wire()
}

async fn a_repeated_entry_does_not_undo_a_later_one(database: &Database) {
    let ended = ran(job(1, 0), 5, 9);
    let life = [entry(1, [job(1, 0)]), entry(2, [running(job(1, 0), 5)]), entry(3, [ended.clone()])];
    assert_eq!(database.deliver(life[..2].to_vec()).await, 2);
    assert_eq!(database.deliver(life[1..].to_vec()).await, 3);
    assert_eq!(database.deliver(life[..2].to_vec()).await, 3);
    assert_eq!(database.deliver(Vec::new()).await, 3);
    let steps = vec![step(&ended, StepId::Batch)];
    assert_eq!(
        database.history(everything()).await,
        [HistoryEntry { cluster: "alpha".into(), attempt: ended, steps, profiles: Vec::new() }]
    );
}

async fn a_failed_delivery_leaves_nothing(database: &Database) {
    let entries = vec![entry(1, [ran(job(1, 0), 5, 9)])];
    database.execute("ALTER TABLE steps RENAME TO away").await;
    assert!(crate::ingest::deliver(&database.store, delivery(entries.clone())).await.is_err());
    database.execute("ALTER TABLE away RENAME TO steps").await;
    assert_eq!(database.deliver(Vec::new()).await, 0);
    assert_eq!(database.history(everything()).await, []);
    assert_eq!(database.deliver(entries).await, 1);
    assert_eq!(database.history(everything()).await[0].steps.len(), 1);
}

async fn each_cluster_and_store_has_its_own_cursor(database: &Database) {
    database.deliver_from("alpha", 1, vec![entry(1, [job(1, 0)])]).await;
    database.deliver_from("beta", 1, vec![entry(1, [job(1, 0)])]).await;
    database.deliver_from("alpha", u64::MAX, vec![entry(1, [job(1, 100)])]).await;
    let alpha = |query| HistoryQuery { clusters: vec!["Alpha".into()], ..query };
    assert_eq!(database.ids(everything()).await, [1, 1, 1]);
    let both = database.attempts(alpha(everything())).await;
    // No record of its end can come from a store that was replaced.
    assert_eq!((both[0].created, both[0].state), (at(0), JobState::Cancelled));
    assert_eq!(both[1..], [job(1, 100)]);
    let beta = HistoryQuery { clusters: vec!["beta".into()], ..everything() };
    assert_eq!(database.attempts(beta).await, [job(1, 0)]);
    assert_eq!(database.attempts(alpha(naming("1"))).await, [job(1, 100)]);
}

async fn gpu_time_is_a_sum_of_columns(database: &Database) {
    let mut changed_its_mind = job(1, 0);
    changed_its_mind.requested.add_gpus(Some("a100"), 1);
    database.deliver(vec![entry(1, [changed_its_mind])]).await;
    let paused = AttemptRecord { suspended_ms: 20_000, ..ran(job(2, 0), 0, 50) };
    database.deliver(vec![entry(2, [ran(job(1, 0), 10, 110), paused, running(job(3, 0), 0)])]).await;
    assert_eq!(database.number("SELECT SUM(allocated_gpus * run_seconds) FROM jobs").await, 260);
    let by_type = "SELECT SUM(allocated * run_seconds) FROM jobs JOIN job_tres ON job = id WHERE tres = 'gres/gpu:h100'";
    assert_eq!(database.number(by_type).await, 260);
    assert_eq!(database.number("SELECT COUNT(*) FROM job_tres WHERE tres = 'gres/gpu:a100'").await, 0);

    database.execute("DELETE FROM jobs WHERE ended_ms IS NOT NULL").await;
    for (table, left) in [("steps", 1), ("job_tres", 2), ("step_tres", 2)] {
        assert_eq!(database.number(&format!("SELECT COUNT(*) FROM {table}")).await, left, "{table}");
    }
}

async fn no_record_holds_up_the_ledger(database: &Database) {
    let mut odd = ran(job(u32::MAX, 0), 0, 0);
    Arc::make_mut(&mut odd.spec).name = "a\0'; DROP TABLE jobs; --\u{1f680}".into();
    (odd.owner.uid, odd.allocated.cpus, odd.end) = (Uid(u32::MAX), u64::MAX, Some(Timestamp::NEVER));
    let long: String = (0..4000).map(|number| (number * 7919 % 10_007).to_string()).collect();
    ["\0a", "\0b"].iter().for_each(|end| odd.allocated.add_named(&format!("{long}{end}"), u64::MAX));
    let mut first = entry(1, [odd.clone(), job(2, 1), job(3, 1)]);
    first.steps.push(step(&running(job(9, 0), 0), StepId::Batch));
    let mut delivery = delivery(vec![first]);
    delivery.entries[0].attempts[1].state = 999;

    assert_eq!(crate::ingest::deliver(&database.store, delivery).await.unwrap(), 1);
    assert_eq!(database.attempts(everything()).await, [odd.clone(), job(3, 1)]);
    assert_eq!(database.number("SELECT ordinal FROM unread_records").await, 1);
    let mut by_name = everything();
    by_name.filter.names = vec![odd.spec.name.clone()];
    assert_eq!(database.attempts(by_name).await, [odd]);
}
