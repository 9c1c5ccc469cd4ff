//! The catalogue's rows.

use std::collections::BTreeMap;

use prost::Message;
use sluice_model::dataset::{Dataset, Quota, VersionId};
use sluice_model::rejection::RejectionKind;
use sluice_rpc::{FromWire, ToWire, pb};
use sluice_store::{Store, Table, Value};
use sqlx::Row;

use crate::keeper::Error;

const DATASETS: Table = Table { name: "datasets", key: &["id"], values: &["name", "record"] };
const PAGES: Table =
    Table { name: "dataset_pages", key: &["dataset", "version", "page"], values: &["record"] };
const QUOTAS: Table = Table { name: "dataset_quotas", key: &["account"], values: &["limit_bytes"] };

fn damaged(cause: impl std::fmt::Display) -> Error {
    RejectionKind::InvalidDataset.because(format!("a record of the catalogue is damaged: {cause}")).into()
}

fn key_of(version: VersionId) -> Vec<Value> {
    vec![version.dataset.cast_signed().into(), version.number.into()]
}

async fn rows(
    store: &Store,
    sql: &str,
    values: Vec<Value>,
) -> Result<Vec<sqlx::any::AnyRow>, sluice_store::Error> {
    Ok(Value::query(sql.into(), values).fetch_all(&mut *store.read().await?).await?)
}

async fn records<M: Message + Default>(
    store: &Store,
    sql: &str,
    values: Vec<Value>,
) -> Result<Vec<M>, Error> {
    let decode =
        |row: &sqlx::any::AnyRow| M::decode(row.try_get::<&[u8], _>(0).map_err(damaged)?).map_err(damaged);
    rows(store, sql, values).await?.iter().map(decode).collect()
}

async fn datasets(store: &Store, sql: &str, values: Vec<Value>) -> Result<Vec<Dataset>, Error> {
    Vec::from_wire(records::<pb::Dataset>(store, sql, values).await?).map_err(damaged)
}

async fn upsert(store: &Store, table: &Table, row: Vec<Value>) -> Result<(), Error> {
    let mut transaction = store.write().await?;
    transaction.upsert(table, vec![row]).await?;
    Ok(transaction.commit().await?)
}

async fn execute(store: &Store, statements: &[&str], values: Vec<Value>) -> Result<(), Error> {
    let mut transaction = store.write().await?;
    for sql in statements {
        transaction.execute(Value::query((*sql).into(), values.clone())).await?;
    }
    Ok(transaction.commit().await?)
}

pub async fn all(store: &Store) -> Result<Vec<Dataset>, Error> {
    datasets(store, "SELECT record FROM datasets ORDER BY name", Vec::new()).await
}

pub async fn named(store: &Store, name: &str) -> Result<Option<Dataset>, Error> {
    Ok(datasets(store, "SELECT record FROM datasets WHERE name = $1", vec![name.into()]).await?.pop())
}

pub async fn with_id(store: &Store, id: u64) -> Result<Option<Dataset>, Error> {
    Ok(datasets(store, "SELECT record FROM datasets WHERE id = $1", vec![id.cast_signed().into()])
        .await?
        .pop())
}

/// Call it only while nothing is being uploaded.
pub async fn remove_unlisted_pages(store: &Store) -> Result<(), Error> {
    execute(store, &["DELETE FROM dataset_pages WHERE dataset NOT IN (SELECT id FROM datasets)"], Vec::new())
        .await
}

pub async fn save(store: &Store, dataset: &Dataset) -> Result<(), Error> {
    let record: pb::Dataset = dataset.to_wire();
    let row =
        vec![dataset.id.cast_signed().into(), dataset.name.as_str().into(), record.encode_to_vec().into()];
    upsert(store, &DATASETS, row).await
}

pub async fn remove(store: &Store, id: u64) -> Result<(), Error> {
    let statements = ["DELETE FROM datasets WHERE id = $1", "DELETE FROM dataset_pages WHERE dataset = $1"];
    execute(store, &statements, vec![id.cast_signed().into()]).await
}

pub async fn page(store: &Store, version: VersionId, page: u32) -> Result<Option<pb::ManifestPage>, Error> {
    let sql = "SELECT record FROM dataset_pages WHERE dataset = $1 AND version = $2 AND page = $3";
    Ok(records(store, sql, [key_of(version), vec![page.into()]].concat()).await?.pop())
}

pub async fn save_page(
    store: &Store,
    version: VersionId,
    number: u32,
    page: &pb::ManifestPage,
) -> Result<(), Error> {
    upsert(store, &PAGES, [key_of(version), vec![number.into(), page.encode_to_vec().into()]].concat()).await
}

pub async fn remove_pages(store: &Store, version: VersionId) -> Result<(), Error> {
    execute(store, &["DELETE FROM dataset_pages WHERE dataset = $1 AND version = $2"], key_of(version)).await
}

/// Without what is used.
pub async fn quotas(store: &Store) -> Result<BTreeMap<String, Quota>, Error> {
    let quota = |row: &sqlx::any::AnyRow| {
        let (account, limit): (String, i64) = (row.try_get(0)?, row.try_get(1)?);
        Ok((account.clone(), Quota { account, limit_bytes: Some(limit.unsigned_abs()), used_bytes: 0 }))
    };
    let found = rows(store, "SELECT account, limit_bytes FROM dataset_quotas", Vec::new()).await?;
    found.iter().map(quota).collect::<Result<_, sqlx::Error>>().map_err(damaged)
}

pub async fn set_quota(store: &Store, account: &str, limit_bytes: Option<u64>) -> Result<(), Error> {
    match limit_bytes.map(|bytes| i64::try_from(bytes).unwrap_or(i64::MAX)) {
        Some(limit) => upsert(store, &QUOTAS, vec![account.into(), limit.into()]).await,
        None => {
            execute(store, &["DELETE FROM dataset_quotas WHERE account = $1"], vec![account.into()]).await
        }
    }
}
