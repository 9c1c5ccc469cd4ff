//! Writes a delivery and its cursor in one transaction, so that each entry is applied exactly once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use prost::Message;
use sluice_model::accounting::LedgerEntry;
use sluice_model::ids::JobId;
use sluice_model::time::Timestamp;
use sluice_rpc::{FromWire, pb};
use sluice_store::{Error, Store, Table, Transaction, Value};
use sqlx::Row;
use tracing::{error, warn};

use crate::ledger::{self, AttemptKey, Plan};
use crate::report::capacity;
use crate::{orphans, rows};

const CURSORS: Table = Table { name: "cursors", key: &["cluster", "store_id"], values: &["sequence"] };
const UNREAD: Table = Table {
    name: "unread_records",
    key: &["cluster", "store_id", "sequence", "message_type", "ordinal"],
    values: &["cause", "record"],
};

/// A controller's ledger, as the tables name it. Its 64-bit numbers are stored bit for bit.
struct Origin {
    cluster: String,
    store: i64,
}

/// Returns the highest sequence number that is on disk.
pub async fn deliver(store: &Store, delivery: pb::Delivery) -> Result<u64, Error> {
    let origin = Origin { cluster: rows::key_text(&delivery.cluster), store: delivery.store.cast_signed() };
    let mut transaction = store.write().await?;
    let last_id = lock_last_id(&mut transaction).await?;
    let cursor = sqlx::query_scalar("SELECT sequence FROM cursors WHERE cluster = $1 AND store_id = $2")
        .bind(&origin.cluster)
        .bind(origin.store)
        .fetch_optional(&mut *transaction)
        .await?
        .map_or(0, i64::cast_unsigned);

    let mut reader = Reader { origin: &origin, unread: BTreeMap::new() };
    let fresh = delivery.entries.into_iter().filter(|entry| entry.sequence > cursor);
    let plan = ledger::plan(cursor, fresh.map(|entry| reader.entry(entry)).collect());
    if plan.missing > 0 {
        warn!(
            "{} entries of cluster {} are missing: was this database replaced?",
            plan.missing, origin.cluster
        );
    }
    if plan.cursor > cursor {
        if cursor == 0 {
            let orphans = orphans::ended(&mut transaction, &origin.cluster, SystemTime::now().into()).await?;
            if !orphans.attempts.is_empty() {
                let (count, cluster) = (orphans.attempts.len(), &origin.cluster);
                warn!(
                    "cluster {cluster} has a new store, so {count} unfinished jobs of the old one are ended"
                );
                apply(&mut transaction, cluster, &ledger::plan(0, vec![orphans]), last_id).await?;
            }
        }
        apply(&mut transaction, &origin.cluster, &plan, last_id).await?;
        capacity::store(&mut transaction, &origin.cluster, &plan.capacities).await?;
        crate::audit::append(&mut transaction, plan.audit).await?;
        transaction.upsert(&UNREAD, reader.unread.into_values().collect()).await?;
        let row = vec![origin.cluster.into(), origin.store.into(), plan.cursor.cast_signed().into()];
        transaction.upsert(&CURSORS, vec![row]).await?;
    }
    transaction.commit().await?;
    Ok(plan.cursor)
}

/// Stores records that come from no controller's ledger.
pub async fn import(store: &Store, cluster: &str, entry: LedgerEntry) -> Result<(), Error> {
    let mut transaction = store.write().await?;
    let last_id = lock_last_id(&mut transaction).await?;
    apply(&mut transaction, &rows::key_text(cluster), &ledger::plan(0, vec![entry]), last_id).await?;
    transaction.commit().await
}

/// A write, so that another writer to the same database waits here.
async fn lock_last_id(transaction: &mut Transaction<'_>) -> Result<i64, Error> {
    let query = sqlx::query_scalar("UPDATE counters SET value = value WHERE name = 'jobs' RETURNING value");
    Ok(query.fetch_all(&mut **transaction).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
}

async fn apply(
    transaction: &mut Transaction<'_>,
    cluster: &str,
    plan: &Plan,
    last_id: i64,
) -> Result<(), Error> {
    let mut ids = stored_ids(transaction, cluster, plan).await?;
    let replaced: Vec<i64> = plan.attempts.keys().filter_map(|key| ids.get(key).copied()).collect();
    let (mut jobs, mut job_tres, mut newest) = (Vec::new(), Vec::new(), last_id);
    for (key, record) in &plan.attempts {
        let id = *ids.entry(*key).or_insert_with(|| {
            newest += 1;
            newest
        });
        jobs.push(rows::job(id, cluster, record));
        job_tres.extend(rows::job_tres(id, record));
    }
    let (mut steps, mut step_tres) = (Vec::new(), Vec::new());
    for ((key, step), record) in &plan.steps {
        let Some(&id) = ids.get(key) else {
            warn!(
                "step {}.{step} of cluster {cluster} is left out, as its job is not in the database",
                key.job
            );
            continue;
        };
        steps.push(rows::step(id, record));
        step_tres.extend(rows::step_tres(id, record));
    }

    if newest > last_id {
        let sql = "UPDATE counters SET value = $1 WHERE name = 'jobs'";
        sqlx::query(sql).bind(newest).execute(&mut **transaction).await?;
    }
    transaction.upsert(&rows::JOBS, jobs).await?;
    transaction.delete(rows::JOB_TRES.name, "job", &replaced).await?;
    transaction.upsert(&rows::JOB_TRES, job_tres).await?;
    transaction.upsert(&rows::STEPS, steps).await?;
    transaction.upsert(&rows::STEP_TRES, step_tres).await
}

/// The `jobs.id` of each stored attempt of the jobs that the plan touches.
async fn stored_ids(
    transaction: &mut Transaction<'_>,
    cluster: &str,
    plan: &Plan,
) -> Result<BTreeMap<AttemptKey, i64>, Error> {
    let keys = plan.attempts.keys().chain(plan.steps.keys().map(|(key, _)| key));
    let jobs = rows::number_list(keys.map(|key| key.job.0).collect::<BTreeSet<_>>());
    let sql =
        format!("SELECT job_id, created_ms, attempt, id FROM jobs WHERE job_id IN ({jobs}) AND cluster = $1");
    let mut ids = BTreeMap::new();
    for row in Value::query(sql, [cluster.into()]).persistent(false).fetch_all(&mut **transaction).await? {
        let number = |column: usize| row.try_get::<i64, _>(column);
        let key = AttemptKey {
            job: JobId(number(0)? as u32),
            created: Timestamp(number(1)?),
            number: number(2)? as u32,
        };
        ids.insert(key, number(3)?);
    }
    Ok(ids)
}

/// Reads records one at a time, so that one from a newer controller does not hold up the rest.
struct Reader<'a> {
    origin: &'a Origin,
    /// Rows of [`UNREAD`], by their key within the ledger.
    unread: BTreeMap<(u64, &'static str, i64), Vec<Value>>,
}

impl Reader<'_> {
    fn entry(&mut self, entry: pb::LedgerEntry) -> LedgerEntry {
        LedgerEntry {
            sequence: entry.sequence,
            audit: self.records(entry.sequence, "AuditEntry", entry.audit),
            attempts: self.records(entry.sequence, "AttemptRecord", entry.attempts),
            steps: self.records(entry.sequence, "StepRecord", entry.steps),
            capacities: self.records(entry.sequence, "CapacityRecord", entry.capacities),
        }
    }

    fn records<W: Message, T: FromWire<W>>(
        &mut self,
        sequence: u64,
        kind: &'static str,
        messages: Vec<W>,
    ) -> Vec<T> {
        let mut records = Vec::with_capacity(messages.len());
        for (ordinal, message) in (0..).zip(messages) {
            let bytes = message.encode_to_vec();
            match T::from_wire(message) {
                Ok(record) => records.push(record),
                Err(cause) => {
                    let Origin { cluster, store } = self.origin;
                    error!("a record of cluster {cluster} is set aside in {}: {cause}", UNREAD.name);
                    let row = vec![
                        cluster.as_str().into(),
                        (*store).into(),
                        sequence.cast_signed().into(),
                        kind.into(),
                        Value::Integer(Some(ordinal)),
                        rows::text(&cause.0).into(),
                        bytes.into(),
                    ];
                    self.unread.insert((sequence, kind, ordinal), row);
                }
            }
        }
        records
    }
}
