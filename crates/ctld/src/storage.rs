//! Reads and writes the controller's records, one transaction a batch.

pub mod rows;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use prost::Message;
use sluice_model::ids::StoreId;
use sluice_rpc::pb;
use sluice_store::{Location, Schema, Store, Table, Transaction, Value};
use sqlx::{AssertSqlSafe, Row};
use tokio_stream::StreamExt;

pub use self::rows::OutboxMarks;
use self::rows::{Commit, ENTRY_BYTES, HEADER, Key, Loader, MEMBERS};
use crate::machine::Changes;
use crate::record::{BlobId, Header, Records};
use crate::state::State;

pub const SCHEMA: Schema = Schema {
    owner: "ctld",
    migrations: &[
        include_str!("../../../migrations/ctld/0001_records.sql"),
        include_str!("../../../migrations/ctld/0002_steps.sql"),
        include_str!("../../../migrations/ctld/0003_reservations.sql"),
        include_str!("../../../migrations/ctld/0004_registry.sql"),
        include_str!("../../../migrations/ctld/0005_usage.sql"),
        include_str!("../../../migrations/ctld/0006_lease.sql"),
        include_str!("../../../migrations/ctld/0007_members.sql"),
        include_str!("../../../migrations/ctld/0008_completions.sql"),
    ],
};

/// A delivery is also closed at four times the size of an entry.
const ENTRIES_PER_DELIVERY: u32 = 1000;

/// Time for a server to sort the largest table.
const ROW_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(300);

/// A leader that froze or was cut off in a commit still holds the header's lock.
const END_OTHER_WRITERS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE relation = 'ctld_header'::regclass AND mode = 'RowExclusiveLock' AND pid <> pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND EXISTS (SELECT FROM ctld_lease WHERE token = $1)";

/// Another controller has opened the store, so this one must stop.
#[derive(Debug, thiserror::Error)]
#[error("another controller has taken over the store")]
pub struct Superseded;

pub struct Storage {
    store: Store,
}

impl Storage {
    pub async fn open(location: Location) -> Result<Self> {
        Ok(Self { store: Store::open(location, &SCHEMA).await? })
    }

    pub async fn check_moved(&self, folder: &std::path::Path) -> Result<()> {
        Ok(self.store.check_moved(&SCHEMA, folder).await?)
    }

    pub fn location(&self) -> &Location {
        self.store.location()
    }

    pub async fn close(&self) {
        self.store.close().await;
    }

    /// Begins a new epoch, which shuts out any controller that had the store before. With a `lease` token, it
    /// does so only while that is the lease's.
    pub async fn take_over(&self, cluster: &str, lease: Option<i64>) -> Result<u64> {
        let mut transaction = self.store.write().await?;
        if let Some(token) = lease {
            transaction.execute(sqlx::query(END_OTHER_WRITERS).bind(token)).await?;
        }
        // Takes the row's lock first, so that the header is read after the last commit of the old epoch.
        transaction.execute(sqlx::query("UPDATE ctld_header SET epoch = epoch + 1")).await?;
        if let Some(token) = lease {
            let held = sqlx::query("SELECT id FROM ctld_lease WHERE token = $1").bind(token);
            ensure!(held.fetch_optional(&mut *transaction).await?.is_some(), Superseded);
        }
        let mut header = match read_header(&mut transaction).await? {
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
                vec![vec![
                    1_i64.into(),
                    (header.epoch as i64).into(),
                    rows::encode::<pb::Header>(&header).into(),
                ]],
            )
            .await?;
        transaction.commit().await?;
        Ok(header.epoch)
    }

    pub async fn header(&self) -> Result<Option<Header>> {
        read_header(&mut self.store.write().await?).await
    }

    /// For a restore: empties the outbox, so that the next commit, in this epoch, numbers it from 1.
    pub async fn begin_afresh(&self, epoch: u64) -> Result<()> {
        let mut transaction = self.store.write().await?;
        sqlx::query("UPDATE ctld_header SET epoch = $1")
            .bind(epoch as i64)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("DELETE FROM ctld_outbox").execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn load(&self) -> Result<Records> {
        // On the writer's connection, so that a commit whose fate is unknown has been settled.
        let transaction = &mut self.store.write().await?;
        let mut loader = Loader::default();
        for table in rows::LOADED {
            read_rows(transaction, table, |body| loader.take(table, body)).await?;
        }
        loader.finish()
    }

    /// Returns once the changes are on disk. Entries of the outbox up to `delivered` are dropped on the way.
    pub async fn commit(
        &self,
        changes: &Changes,
        state: &State,
        marks: &mut OutboxMarks,
        delivered: u64,
    ) -> Result<()> {
        let commit = Commit::new(changes, state, *marks, delivered);
        let mut transaction = self.store.write().await?;
        let fenced = Value::query(
            "UPDATE ctld_header SET body = $1 WHERE epoch = $2".into(),
            [commit.header.into(), (commit.epoch as i64).into()],
        );
        if transaction.execute(fenced).await? != 1 {
            bail!(Superseded);
        }
        for (table, rows) in commit.writes {
            write_rows(&mut transaction, table, rows).await?;
        }
        for (table, last) in commit.expiries {
            let expiry =
                Value::query(format!("DELETE FROM {} WHERE id <= $1", table.name), [(last as i64).into()]);
            transaction.execute(expiry).await?;
        }
        transaction.commit().await?;
        *marks = commit.marks;
        Ok(())
    }

    pub async fn members(&self) -> Result<Vec<pb::MemberRecord>> {
        let (mut transaction, mut members) = (self.store.write().await?, Vec::new());
        read_rows(&mut transaction, &MEMBERS, |body| {
            members.push(pb::MemberRecord::decode(body)?);
            Ok(())
        })
        .await?;
        transaction.commit().await?;
        Ok(members)
    }

    pub async fn put_members(&self, epoch: u64, members: Vec<pb::MemberRecord>) -> Result<()> {
        let mut transaction = self.store.write().await?;
        let fence = sqlx::query("UPDATE ctld_header SET epoch = epoch WHERE epoch = $1").bind(epoch as i64);
        ensure!(transaction.execute(fence).await? == 1, Superseded);
        let row = |record: &pb::MemberRecord| {
            Some((Key::Name(member_key(record.member.as_ref()?)), Some(record.encode_to_vec())))
        };
        let rows = members.iter().filter_map(row);
        write_rows(&mut transaction, &MEMBERS, rows.collect()).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn blob(&self, id: BlobId) -> Result<Option<Bytes>> {
        let query = sqlx::query("SELECT body FROM ctld_blobs WHERE hash = $1").bind(id.0.to_vec());
        let row = query.fetch_optional(&mut *self.store.read().await?).await?;
        Ok(row.map(|row| row.try_get::<Vec<u8>, _>(0)).transpose()?.map(Bytes::from))
    }

    /// The next documents for Elasticsearch, with their ids.
    pub async fn completions_after(&self, id: &str, count: u32) -> Result<Vec<(String, Vec<u8>)>> {
        let query =
            sqlx::query_as("SELECT name, body FROM ctld_completions WHERE name > $1 ORDER BY name LIMIT $2");
        Ok(query.bind(id).bind(i64::from(count)).fetch_all(&mut *self.store.read().await?).await?)
    }

    pub async fn put_completions(&self, documents: Vec<(String, Vec<u8>)>) -> Result<()> {
        let mut transaction = self.store.write().await?;
        let rows = documents.into_iter().map(|(id, body)| vec![id.into(), body.into()]);
        transaction.upsert(&rows::COMPLETIONS, rows.collect()).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn forget_completions(&self, ids: Vec<String>) -> Result<()> {
        let mut transaction = self.store.write().await?;
        transaction.delete_keys(&rows::COMPLETIONS, ids.into_iter().map(Value::from).collect()).await?;
        Ok(transaction.commit().await?)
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

pub fn member_key(member: &pb::Member) -> String {
    member.identity.as_ref().map(|own| format!("{} {}", own.role, own.host)).unwrap_or_default()
}

async fn read_header(transaction: &mut Transaction<'_>) -> Result<Option<Header>> {
    let mut stored = None;
    read_rows(transaction, &HEADER, |body| {
        stored = Some(rows::decode::<Header, pb::Header>(body)?);
        Ok(())
    })
    .await?;
    Ok(stored)
}

async fn read_rows(
    transaction: &mut Transaction<'_>,
    table: &Table,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let sql = format!("SELECT body FROM {} ORDER BY {}", table.name, table.key[0]);
    let mut rows = sqlx::query(AssertSqlSafe(sql)).fetch(&mut **transaction);
    let mut number = 0_u64;
    while let Some(row) = sluice_store::within(ROW_TIMEOUT, rows.try_next()).await? {
        number += 1;
        let taken = row.try_get::<Vec<u8>, _>(0).map_err(Into::into).and_then(|body| take(&body));
        taken.with_context(|| format!("row {number} of {} is damaged", table.name))?;
    }
    Ok(())
}

/// Writes each row that has a body, and deletes the others.
async fn write_rows(transaction: &mut Transaction<'_>, table: &Table, rows: Vec<rows::Row>) -> Result<()> {
    let (mut kept, mut gone) = (Vec::new(), Vec::new());
    for (key, body) in rows {
        let key = match key {
            Key::Number(number) => Value::from(number),
            Key::Name(name) => name.into(),
            Key::Hash(hash) => hash.to_vec().into(),
        };
        match body {
            Some(body) => kept.push(vec![key, body.into()]),
            None => gone.push(key),
        }
    }
    transaction.delete_keys(table, gone).await?;
    Ok(transaction.upsert(table, kept).await?)
}
