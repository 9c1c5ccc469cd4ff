//! The record of how large each cluster was, and how much of it was down.

use std::collections::BTreeMap;

use prost::Message;
use sluice_model::report::{CapacityRecord, UsageQuery};
use sluice_model::time::Timestamp;
use sluice_rpc::{FromWire, ToWire, pb};
use sluice_store::{Store, Table, Transaction, Value};
use sqlx::Row;
use tokio_stream::StreamExt;

use super::sums::Sums;
use crate::history::Error;

const CAPACITIES: Table = Table { name: "capacities", key: &["cluster", "at_ms"], values: &["record"] };

pub async fn store(
    transaction: &mut Transaction<'_>,
    cluster: &str,
    records: &BTreeMap<Timestamp, CapacityRecord>,
) -> Result<(), sluice_store::Error> {
    let row = |record: &CapacityRecord| {
        vec![
            cluster.into(),
            record.at.0.into(),
            ToWire::<pb::CapacityRecord>::to_wire(record).encode_to_vec().into(),
        ]
    };
    transaction.upsert(&CAPACITIES, records.values().map(row).collect()).await
}

/// Adds each cluster's last record before the period, and those within it.
pub(super) async fn add_to(sums: &mut Sums<'_>, store: &Store, query: &UsageQuery) -> Result<(), Error> {
    let mut connection = store.read().await?;
    let clusters: Vec<String> =
        sqlx::query_scalar("SELECT DISTINCT cluster FROM cursors").fetch_all(&mut *connection).await?;
    let is_asked = |name: &&String| {
        query.clusters.is_empty() || query.clusters.iter().any(|asked| asked.eq_ignore_ascii_case(name))
    };
    let (from, until) = (query.from.0, query.until.0);
    for cluster in clusters.iter().filter(is_asked) {
        let sql = format!(
            "SELECT record FROM capacities WHERE cluster = $1 AND at_ms < {until} AND at_ms >= COALESCE(
                 (SELECT MAX(at_ms) FROM capacities WHERE cluster = $1 AND at_ms <= {from}), {from})
             ORDER BY at_ms"
        );
        let mut rows = Value::query(sql, [cluster.as_str().into()]).persistent(false).fetch(&mut *connection);
        let mut last: Option<CapacityRecord> = None;
        while let Some(row) = rows.try_next().await? {
            let record = decode(row.try_get(0)?).map_err(|cause| sqlx::Error::Decode(cause.into()))?;
            last.inspect(|last| sums.add_capacity(cluster, last, record.at));
            last = Some(record);
        }
        last.inspect(|last| sums.add_capacity(cluster, last, Timestamp::NEVER));
    }
    Ok(())
}

fn decode(bytes: &[u8]) -> Result<CapacityRecord, String> {
    let message = pb::CapacityRecord::decode(bytes).map_err(|error| error.to_string())?;
    CapacityRecord::from_wire(message).map_err(|error| error.0)
}
