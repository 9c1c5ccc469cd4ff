//! Reads and writes the controller's records, one transaction a batch.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use prost::Message;
use sluice_model::agent::StepOfAttempt;
use sluice_model::ids::{JobId, StepId, StoreId};
use sluice_model::usage::Bearer;
use sluice_rpc::{FromWire, ToWire, pb};
use sluice_store::{Location, Schema, Store, Table, Transaction, Value};
use sqlx::{AssertSqlSafe, Row};
use tokio_stream::StreamExt;

use crate::machine::Changes;
use crate::record::{BlobId, Header, Records};
use crate::state::State;

const SCHEMA: Schema = Schema {
    owner: "ctld",
    migrations: &[
        include_str!("../../../migrations/ctld/0001_records.sql"),
        include_str!("../../../migrations/ctld/0002_steps.sql"),
        include_str!("../../../migrations/ctld/0003_reservations.sql"),
        include_str!("../../../migrations/ctld/0004_registry.sql"),
        include_str!("../../../migrations/ctld/0005_usage.sql"),
    ],
};

const fn table(name: &'static str, key: &'static [&'static str]) -> Table {
    Table { name, key, values: &["body"] }
}

const HEADER: Table = Table { name: "ctld_header", key: &["id"], values: &["epoch", "body"] };
const JOBS: Table = table("ctld_jobs", &["id"]);
const STEPS: Table = table("ctld_steps", &["id"]);
const LATEST_STEPS: Table = table("ctld_latest_steps", &["id"]);
const ARRAYS: Table = table("ctld_arrays", &["id"]);
const NODES: Table = table("ctld_nodes", &["name"]);
const RESERVATIONS: Table = table("ctld_reservations", &["name"]);
const USAGE: Table = table("ctld_usage", &["id"]);
const BLOBS: Table = table("ctld_blobs", &["hash"]);
const RECEIPTS: Table = table("ctld_receipts", &["id"]);
const REGISTRY: Table = table("ctld_registry", &["id"]);
const OUTBOX: Table = table("ctld_outbox", &["id"]);

/// An entry of the outbox is closed at this size, and a delivery at four times as much.
const ENTRY_BYTES: usize = 1 << 20;
const ENTRIES_PER_DELIVERY: u32 = 1000;

/// Another controller has opened the store, so this one must stop.
#[derive(Debug, thiserror::Error)]
#[error("another controller has taken over the store")]
pub struct Superseded;

pub struct Storage {
    store: Store,
}

/// Where the outbox stands. Only the writer keeps it.
#[derive(Debug, Clone, Copy, Default)]
pub struct OutboxMarks {
    pub written: u64,
    pub deleted: u64,
}

fn encode<W: Message>(record: &impl ToWire<W>) -> Value {
    record.to_wire().encode_to_vec().into()
}

/// A job has steps in one attempt at a time, and its batch and extern steps are in its own record.
fn step_row(id: &StepOfAttempt) -> i64 {
    let step = if let StepId::Numbered(number) = id.step { number } else { u32::MAX };
    i64::from(id.attempt.job.0) << 32 | i64::from(step)
}

fn usage_row(bearer: Bearer) -> i64 {
    match bearer {
        Bearer::Association(id) => id.0.into(),
        Bearer::Qos(id) => -i64::from(id.0),
    }
}

impl Storage {
    pub async fn open(location: Location) -> Result<Self> {
        Ok(Self { store: Store::open(location, &SCHEMA).await? })
    }

    pub fn location(&self) -> &Location {
        self.store.location()
    }

    pub async fn close(&self) {
        self.store.close().await;
    }

    /// Begins a new epoch, which shuts out any controller that had the store before.
    pub async fn take_over(&self, cluster: &str) -> Result<()> {
        let mut transaction = self.store.write().await?;
        // Takes the row's lock first, so that the header is read after the last commit of the old epoch.
        sqlx::query("UPDATE ctld_header SET epoch = epoch + 1").execute(&mut *transaction).await?;
        let mut header = match read_all::<Header, pb::Header>(&mut transaction, &HEADER).await?.pop() {
            Some(header) => header,
            None => {
                Header { cluster: cluster.into(), store: StoreId(getrandom::u64()?), ..Header::default() }
            }
        };
        let location = self.location();
        ensure!(
            header.cluster == cluster,
            "{location} holds the jobs of cluster {}, but ClusterName is {cluster}",
            header.cluster
        );
        header.epoch += 1;
        transaction
            .upsert(
                &HEADER,
                vec![vec![1_i64.into(), (header.epoch as i64).into(), encode::<pb::Header>(&header)]],
            )
            .await?;
        Ok(transaction.commit().await?)
    }

    pub async fn load(&self) -> Result<Records> {
        // On the writer's connection, so that a commit whose fate is unknown has been settled.
        let transaction = &mut self.store.write().await?;
        let records = Records {
            header: read_all::<_, pb::Header>(transaction, &HEADER)
                .await?
                .pop()
                .context("the store has no header")?,
            jobs: read_all::<_, pb::JobRecord>(transaction, &JOBS).await?,
            steps: read_all::<_, pb::LiveStep>(transaction, &STEPS).await?,
            arrays: read_all::<_, pb::ArrayRecord>(transaction, &ARRAYS).await?,
            nodes: read_all::<_, pb::NodeRecord>(transaction, &NODES).await?,
            reservations: read_all::<_, pb::Reservation>(transaction, &RESERVATIONS).await?,
            registry: read_all::<_, pb::Registry>(transaction, &REGISTRY).await?.pop().map(Arc::new),
            usage: read_all::<_, pb::UsageRecord>(transaction, &USAGE).await?,
            receipts: read_all::<_, pb::Receipt>(transaction, &RECEIPTS).await?,
        };
        Ok(records
            .count_steps(read_all::<StepOfAttempt, pb::StepOfAttempt>(transaction, &LATEST_STEPS).await?))
    }

    /// Returns once the changes are on disk. Entries of the outbox up to `delivered` are dropped on the way.
    pub async fn commit(
        &self,
        changes: &Changes,
        state: &State,
        marks: &mut OutboxMarks,
        delivered: u64,
    ) -> Result<()> {
        let entries = ledger_entries(changes, marks.written);
        let header = Header { ledger_sequence: marks.written + entries.len() as u64, ..state.header.clone() };
        let mut transaction = self.store.write().await?;
        let fenced = Value::query(
            "UPDATE ctld_header SET body = $1 WHERE epoch = $2".into(),
            [encode::<pb::Header>(&header), (header.epoch as i64).into()],
        );
        if fenced.execute(&mut *transaction).await?.rows_affected() != 1 {
            bail!(Superseded);
        }

        let job =
            |id: &JobId| (id.0.into(), state.jobs.get(id).map(|job| encode::<pb::JobRecord>(&job.record)));
        write_numbered(&mut transaction, &JOBS, changes.jobs.iter().map(job).collect()).await?;
        let step = |id| (step_row(id), state.steps.get(id).map(|step| encode::<pb::LiveStep>(&step.live)));
        write_numbered(&mut transaction, &STEPS, changes.live_steps.iter().map(step).collect()).await?;
        let latest = changes.latest_steps.iter();
        let latest = latest.map(|(id, step)| (id.0.into(), step.as_ref().map(encode::<pb::StepOfAttempt>)));
        write_numbered(&mut transaction, &LATEST_STEPS, latest.collect()).await?;
        let array = |id: &JobId| {
            (id.0.into(), state.arrays.get(id).map(|array| encode::<pb::ArrayRecord>(&*array.record)))
        };
        write_numbered(&mut transaction, &ARRAYS, changes.arrays.iter().map(array).collect()).await?;
        let node = |name: &String| {
            (name.as_str().into(), state.node_named(name).map(|node| encode::<pb::NodeRecord>(&*node.record)))
        };
        write_named(&mut transaction, &NODES, changes.nodes.iter().map(node).collect()).await?;
        let reservation = |name: &String| {
            (
                name.as_str().into(),
                state.reservations.get(name).map(|known| encode::<pb::Reservation>(&**known)),
            )
        };
        write_named(&mut transaction, &RESERVATIONS, changes.reservations.iter().map(reservation).collect())
            .await?;
        let registry = changes.registry.then(|| (1, Some(encode::<pb::Registry>(&*state.accounts.registry))));
        write_numbered(&mut transaction, &REGISTRY, registry.into_iter().collect()).await?;
        let usage = changes.usage.iter();
        let usage = usage
            .map(|(bearer, record)| (usage_row(*bearer), record.as_ref().map(encode::<pb::UsageRecord>)));
        write_numbered(&mut transaction, &USAGE, usage.collect()).await?;
        let blobs = changes
            .blobs
            .iter()
            .map(|(id, bytes)| (id.0.to_vec().into(), bytes.as_ref().map(|bytes| bytes.to_vec().into())));
        write_named(&mut transaction, &BLOBS, blobs.collect()).await?;
        let receipts = changes
            .receipts
            .iter()
            .map(|receipt| (receipt.number as i64, Some(encode::<pb::Receipt>(receipt))));
        write_numbered(&mut transaction, &RECEIPTS, receipts.collect()).await?;
        let entries = entries.iter().map(|entry| (entry.sequence as i64, Some(entry.encode_to_vec().into())));
        write_numbered(&mut transaction, &OUTBOX, entries.collect()).await?;

        let expiries = [
            (&RECEIPTS, changes.expired_receipts),
            (&OUTBOX, Some(delivered).filter(|last| *last > marks.deleted)),
        ];
        for (table, last) in expiries {
            let Some(last) = last else { continue };
            Value::query(format!("DELETE FROM {} WHERE id <= $1", table.name), [(last as i64).into()])
                .execute(&mut *transaction)
                .await?;
        }
        transaction.commit().await?;
        *marks = OutboxMarks { written: header.ledger_sequence, deleted: delivered };
        Ok(())
    }

    pub async fn blob(&self, id: BlobId) -> Result<Option<Bytes>> {
        let query = sqlx::query("SELECT body FROM ctld_blobs WHERE hash = $1").bind(id.0.to_vec());
        let row = query.fetch_optional(&mut *self.store.read().await?).await?;
        Ok(row.map(|row| row.try_get::<Vec<u8>, _>(0)).transpose()?.map(Bytes::from))
    }

    /// The next entries of the outbox, as many as make one delivery.
    pub async fn outbox_after(&self, sequence: u64) -> Result<Vec<pb::LedgerEntry>> {
        let mut connection = self.store.read().await?;
        let query = sqlx::query("SELECT body FROM ctld_outbox WHERE id > $1 ORDER BY id LIMIT $2");
        let mut rows =
            query.bind(sequence as i64).bind(i64::from(ENTRIES_PER_DELIVERY)).fetch(&mut *connection);
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.try_next().await?.filter(|_| bytes < 4 * ENTRY_BYTES) {
            let body: Vec<u8> = row.try_get(0)?;
            bytes += body.len();
            entries.push(pb::LedgerEntry::decode(Bytes::from(body))?);
        }
        Ok(entries)
    }
}

async fn read_all<T: FromWire<W>, W: Message + Default>(
    transaction: &mut Transaction<'_>,
    table: &Table,
) -> Result<Vec<T>> {
    let sql = format!("SELECT body FROM {} ORDER BY {}", table.name, table.key[0]);
    let mut rows = sqlx::query(AssertSqlSafe(sql)).fetch(&mut **transaction);
    let mut records = Vec::new();
    while let Some(row) = rows.try_next().await? {
        let decode = || anyhow::Ok(T::from_wire(W::decode(row.try_get::<Vec<u8>, _>(0)?.as_slice())?)?);
        records.push(
            decode().with_context(|| format!("row {} of {} is damaged", records.len() + 1, table.name))?,
        );
    }
    Ok(records)
}

/// Writes each row that has a body, and deletes the others.
async fn write_numbered(
    transaction: &mut Transaction<'_>,
    table: &Table,
    rows: Vec<(i64, Option<Value>)>,
) -> Result<()> {
    let gone: Vec<_> = rows.iter().filter(|row| row.1.is_none()).map(|row| row.0).collect();
    transaction.delete(table.name, table.key[0], &gone).await?;
    let kept = rows.into_iter().filter_map(|(id, body)| Some(vec![id.into(), body?]));
    Ok(transaction.upsert(table, kept.collect()).await?)
}

async fn write_named(
    transaction: &mut Transaction<'_>,
    table: &Table,
    rows: Vec<(Value, Option<Value>)>,
) -> Result<()> {
    let mut kept = Vec::new();
    for (key, body) in rows {
        match body {
            Some(body) => kept.push(vec![key, body]),
            None => {
                let sql = format!("DELETE FROM {} WHERE {} = $1", table.name, table.key[0]);
                Value::query(sql, [key]).execute(&mut **transaction).await?;
            }
        }
    }
    Ok(transaction.upsert(table, kept).await?)
}

/// A batch's accounting records as entries that follow `last`, attempts before their steps.
fn ledger_entries(changes: &Changes, last: u64) -> Vec<pb::LedgerEntry> {
    let mut entries: Vec<pb::LedgerEntry> = Vec::new();
    let mut room = 0_usize;
    let mut add = |bytes: usize, push: &mut dyn FnMut(&mut pb::LedgerEntry)| {
        if room == 0 {
            entries.push(pb::LedgerEntry { sequence: last + 1 + entries.len() as u64, ..Default::default() });
            room = ENTRY_BYTES;
        }
        room = room.saturating_sub(bytes);
        entries.last_mut().map(push);
    };
    for record in &changes.attempts {
        let mut wire: pb::AttemptRecord = record.to_wire();
        add(wire.encoded_len(), &mut |entry| entry.attempts.push(std::mem::take(&mut wire)));
    }
    if let Some(record) = &changes.capacity {
        add(0, &mut |entry| entry.capacities.push(record.to_wire()));
    }
    for record in &changes.steps {
        let mut wire: pb::StepRecord = record.to_wire();
        add(wire.encoded_len(), &mut |entry| entry.steps.push(std::mem::take(&mut wire)));
    }
    entries
}
