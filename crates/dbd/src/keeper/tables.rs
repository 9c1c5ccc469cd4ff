//! The registry's rows. A change writes only those that differ.

use std::collections::BTreeMap;

use prost::Message;
use sluice_model::accounts::edit::{RegistryOutcome, Transaction as Line};
use sluice_model::accounts::{Association, Registry};
use sluice_model::ids::{RequestId, Uid};
use sluice_model::time::Timestamp;
use sluice_rpc::{FromWire, ToWire, pb};
use sluice_store::{Error, Table, Transaction, Value};
use sqlx::{AnyConnection, Row};

use crate::rows;

/// Far longer than a client goes on trying.
const RECEIPT_LIFE_MS: i64 = 3_600_000;

const fn table(name: &'static str, key: &'static [&'static str], values: &'static [&'static str]) -> Table {
    Table { name, key, values }
}

const HEADER: Table = table("registry", &["id"], &["version", "record"]);
const CLUSTERS: Table = table("registry_clusters", &["name"], &["record"]);
const ACCOUNTS: Table = table("registry_accounts", &["name"], &["record"]);
const USERS: Table = table("registry_users", &["name"], &["record"]);
const QOS: Table = table("registry_qos", &["id"], &["name", "record"]);
const WCKEYS: Table = table("registry_wckeys", &["id"], &["record"]);
const ASSOCIATIONS: Table = table(
    "registry_associations",
    &["id"],
    &["cluster", "account", "user_name", "partition_name", "parent", "record"],
);
const LOG: Table = table("registry_log", &["id"], &["at_ms", "action", "actor", "record"]);
const RECEIPTS: Table = table("registry_receipts", &["uid", "request"], &["at_ms", "record"]);

fn encode<W: Message>(record: &impl ToWire<W>) -> Value {
    record.to_wire().encode_to_vec().into()
}

/// The records that a query selects.
pub async fn select<T: FromWire<W>, W: Message + Default>(
    connection: &mut AnyConnection,
    sql: String,
    parameters: Vec<Value>,
) -> Result<Vec<T>, Error> {
    let decode = |bytes: Vec<u8>| Ok(T::from_wire(W::decode(bytes.as_slice())?)?);
    let rows = Value::query(sql, parameters).fetch_all(connection).await?;
    rows.iter().map(|row| Ok(decode(row.try_get(0)?).map_err(sqlx::Error::Decode)?)).collect()
}

async fn all<T: FromWire<W>, W: Message + Default>(
    connection: &mut AnyConnection,
    table: &Table,
) -> Result<Vec<T>, Error> {
    select(connection, format!("SELECT record FROM {} ORDER BY {}", table.name, table.key[0]), Vec::new())
        .await
}

/// Waits for any other dbd that is changing this database. Returns the stored version, if there is one.
pub async fn lock(transaction: &mut Transaction<'_>) -> Result<Option<u64>, Error> {
    let query = sqlx::query_scalar("UPDATE registry SET version = version RETURNING version");
    Ok(query.fetch_all(&mut **transaction).await?.pop().map(i64::cast_unsigned))
}

pub async fn load(connection: &mut AnyConnection) -> Result<Registry, Error> {
    let mut registry = Registry {
        clusters: all::<_, pb::Cluster>(connection, &CLUSTERS).await?,
        accounts: all::<_, pb::Account>(connection, &ACCOUNTS).await?,
        users: all::<_, pb::User>(connection, &USERS).await?,
        qos: all::<_, pb::Qos>(connection, &QOS).await?,
        wckeys: all::<_, pb::WcKey>(connection, &WCKEYS).await?,
        associations: all::<_, pb::Association>(connection, &ASSOCIATIONS).await?,
        ..all::<Registry, pb::Registry>(connection, &HEADER).await?.pop().ok_or(sqlx::Error::RowNotFound)?
    };
    // PostgreSQL orders text by its locale.
    registry.clusters.sort_by(|one, other| one.name.cmp(&other.name));
    registry.accounts.sort_by(|one, other| one.name.cmp(&other.name));
    registry.users.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(registry)
}

/// The keys of the records that are gone, and the rows of those that are new or changed.
struct Difference {
    gone: Vec<Value>,
    rows: Vec<Vec<Value>>,
}

fn difference<'a, T: PartialEq, K: Ord + Copy + Into<Value>>(
    [old, new]: [&'a [T]; 2],
    key: fn(&'a T) -> K,
    values: fn(&T) -> Vec<Value>,
) -> Difference {
    let mut left: BTreeMap<_, _> = old.iter().map(|record| (key(record), record)).collect();
    let changed = new.iter().filter(|record| left.remove(&key(record)) != Some(record));
    let rows =
        changed.map(|record| [key(record).into()].into_iter().chain(values(record)).collect()).collect();
    Difference { gone: left.into_keys().map(Into::into).collect(), rows }
}

fn association_values(association: &Association) -> Vec<Value> {
    vec![
        association.cluster.as_str().into(),
        association.account.as_str().into(),
        association.user.clone().into(),
        association.partition.clone().into(),
        association.parent.map(|parent| parent.0).into(),
        encode::<pb::Association>(association),
    ]
}

pub async fn save(transaction: &mut Transaction<'_>, old: &Registry, new: &Registry) -> Result<(), Error> {
    let Registry { version, last_ids, store, .. } = *new;
    let header = Registry {
        version,
        last_ids,
        store,
        tres: new.tres.clone(),
        offboarded: new.offboarded.clone(),
        ..Registry::default()
    };
    let row = vec![1_i64.into(), version.cast_signed().into(), encode::<pb::Registry>(&header)];
    transaction.upsert(&HEADER, vec![row]).await?;
    let differences = [
        (
            CLUSTERS,
            difference([&old.clusters, &new.clusters], |it| &*it.name, |it| vec![encode::<pb::Cluster>(it)]),
        ),
        (
            ACCOUNTS,
            difference([&old.accounts, &new.accounts], |it| &*it.name, |it| vec![encode::<pb::Account>(it)]),
        ),
        (USERS, difference([&old.users, &new.users], |it| &*it.name, |it| vec![encode::<pb::User>(it)])),
        (
            QOS,
            difference(
                [&old.qos, &new.qos],
                |it| it.id.0,
                |it| vec![(&*it.name).into(), encode::<pb::Qos>(it)],
            ),
        ),
        (WCKEYS, difference([&old.wckeys, &new.wckeys], |it| it.id, |it| vec![encode::<pb::WcKey>(it)])),
        (ASSOCIATIONS, difference([&old.associations, &new.associations], |it| it.id.0, association_values)),
    ];
    for (table, Difference { gone, rows }) in differences {
        transaction.delete_keys(&table, gone).await?;
        transaction.upsert(&table, rows).await?;
    }
    Ok(())
}

/// Gives the lines their ids and their time.
pub async fn append(transaction: &mut Transaction<'_>, lines: Vec<Line>, at: Timestamp) -> Result<(), Error> {
    let last = sqlx::query_scalar("SELECT COALESCE(MAX(id), 0) FROM registry_log");
    let last: i64 = last.fetch_one(&mut **transaction).await?;
    let rows = lines.into_iter().zip(last + 1..).map(|(line, id)| {
        let line = Line { id: id.cast_unsigned(), at, ..line };
        let record = encode::<pb::Transaction>(&line);
        vec![id.into(), at.0.into(), line.action.into(), rows::text(&line.actor).into(), record]
    });
    transaction.upsert(&LOG, rows.collect()).await
}

pub async fn receipt(
    connection: &mut AnyConnection,
    uid: Uid,
    request: RequestId,
) -> Result<Option<RegistryOutcome>, Error> {
    let sql = "SELECT record FROM registry_receipts WHERE uid = $1 AND request = $2";
    let key = vec![uid.0.into(), request.0.cast_signed().into()];
    Ok(select::<_, pb::RegistryOutcome>(connection, sql.into(), key).await?.pop())
}

pub async fn keep_receipt(
    transaction: &mut Transaction<'_>,
    (uid, request): (Uid, RequestId),
    outcome: &RegistryOutcome,
    at: Timestamp,
) -> Result<(), Error> {
    let expired = sqlx::query("DELETE FROM registry_receipts WHERE at_ms < $1").bind(at.0 - RECEIPT_LIFE_MS);
    expired.execute(&mut **transaction).await?;
    let row = vec![
        uid.0.into(),
        request.0.cast_signed().into(),
        at.0.into(),
        encode::<pb::RegistryOutcome>(outcome),
    ];
    transaction.upsert(&RECEIPTS, vec![row]).await
}
