//! Jobs' profiles: taken from their nodes, and read by `sluice profile`.

use prost::Message;
use sluice_model::accounting::AttemptRecord;
use sluice_model::hostlist;
use sluice_model::profile::{NodeProfile, ProfileDelivery, ProfileQuery};
use sluice_rpc::{ToWire, pb};
use sluice_store::{Store, Table, Value};
use sqlx::Row;

use crate::history::{Error, record};
use crate::rows;

const PROFILES: Table = Table { name: "profiles", key: &["job", "node"], values: &["summary", "record"] };
/// A node with 128 GPUs, each with every series and idle spell that it can have, sends about half of this.
pub const MAX_PROFILE_BYTES: usize = 8 << 20;
const NODES_AT_ONCE: i64 = 32;

/// The row and the record of the attempt whose `column` has this time.
async fn find(
    store: &Store,
    cluster: &str,
    attempt: sluice_model::ids::AttemptId,
    (column, time): (&str, i64),
) -> Result<Option<(i64, AttemptRecord)>, Error> {
    let sql = format!(
        "SELECT id, record FROM jobs WHERE job_id = $1 AND cluster = $2 AND attempt = $3 AND {column} = $4"
    );
    let values = [attempt.job.0.into(), rows::key_text(cluster).into(), attempt.number.into(), time.into()];
    let Some(row) = Value::query(sql, values).fetch_optional(&mut *store.read().await?).await? else {
        return Ok(None);
    };
    let id = row.try_get(0)?;
    Ok(Some((id, record::<pb::AttemptRecord, _>(id, row.try_get(1)?)?)))
}

/// False, and nothing is stored, unless the history has the attempt on that node.
pub async fn deliver(
    store: &Store,
    ProfileDelivery { cluster, profile }: ProfileDelivery,
) -> Result<bool, Error> {
    let found = find(store, &cluster, profile.attempt, ("started_ms", profile.start.0)).await?;
    let ran_there = |(_, job): &(i64, AttemptRecord)| {
        let mut lists = job.earlier_sizes.iter().map(|size| &size.node_list).chain([&job.node_list]);
        lists.any(|list| hostlist::expand(list).is_ok_and(|names| names.contains(&profile.node)))
    };
    let Some((id, _)) = found.filter(ran_there) else { return Ok(false) };
    let encode =
        |profile: &NodeProfile| Value::from(ToWire::<pb::NodeProfile>::to_wire(profile).encode_to_vec());
    let (node, whole) = (profile.node.clone(), encode(&profile));
    let mut transaction = store.write().await?;
    transaction
        .upsert(&PROFILES, vec![vec![id.into(), node.into(), encode(&profile.summary()), whole]])
        .await?;
    transaction.commit().await?;
    Ok(true)
}

/// Reads one attempt's profiles a few nodes at a time.
pub struct Profiles {
    pub attempt: AttemptRecord,
    id: i64,
    last_node: String,
}

impl Profiles {
    pub async fn open(store: &Store, query: &ProfileQuery) -> Result<Option<Self>, Error> {
        let found = find(store, &query.cluster, query.attempt, ("created_ms", query.created.0)).await?;
        Ok(found.map(|(id, attempt)| Self { attempt, id, last_node: String::new() }))
    }

    /// Empty at the end.
    pub async fn next_batch(&mut self, store: &Store) -> Result<Vec<pb::NodeProfile>, Error> {
        let sql = "SELECT node, record FROM profiles WHERE job = $1 AND node > $2 ORDER BY node LIMIT $3";
        let query = sqlx::query(sql).bind(self.id).bind(self.last_node.clone()).bind(NODES_AT_ONCE);
        let mut batch = Vec::new();
        for row in query.fetch_all(&mut *store.read().await?).await? {
            self.last_node = row.try_get(0)?;
            let decoded = pb::NodeProfile::decode(row.try_get::<&[u8], _>(1)?);
            batch.push(decoded.map_err(|error| Error::Damaged { id: self.id, cause: error.to_string() })?);
        }
        Ok(batch)
    }
}
