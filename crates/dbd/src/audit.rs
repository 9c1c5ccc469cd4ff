//! The audit log: who did what that only an administrator may, and who was refused.

use std::time::SystemTime;

use sluice_model::access::Caller;
use sluice_model::identity::{AuditEntry, AuditQuery};
use sluice_model::time::Timestamp;
use sluice_store::{Error, Store, Table, Transaction, Value};
use sqlx::Row;

const AUDIT: Table = Table {
    name: "audit",
    key: &["id"],
    values: &["at_ms", "actor", "via", "cluster", "act", "detail", "refusal"],
};
/// Of one actor, so that nobody can fill the disk by being refused.
const REFUSALS_A_MINUTE: i64 = 300;
const MAX_READ: u32 = 1000;

/// For a caller who has been looked up.
pub fn entry(caller: &Caller, act: &str, detail: String) -> AuditEntry {
    let (actor, via) = (caller.clearance.user.clone(), caller.via());
    AuditEntry { at: SystemTime::now().into(), actor, via, act: act.into(), detail, ..AuditEntry::default() }
}

pub async fn append(
    transaction: &mut Transaction<'_>,
    entries: impl IntoIterator<Item = AuditEntry>,
) -> Result<(), Error> {
    for entry in entries {
        let AuditEntry { at, actor, via, cluster, act, detail, mut refusal, .. } = entry.tamed();
        if let Some(refusal) = &mut refusal {
            let sql = "SELECT count(*) FROM audit WHERE actor = $1 AND at_ms >= $2 AND refusal IS NOT NULL";
            let minute = sqlx::query_scalar(sql).bind(&actor).bind(at.0 - at.0.rem_euclid(60_000));
            match minute.fetch_one(&mut **transaction).await? {
                ..REFUSALS_A_MINUTE => {}
                REFUSALS_A_MINUTE => refusal.push_str(" (this minute's further refusals are left out)"),
                _ => continue,
            }
        }
        let last: i64 = sqlx::query_scalar("SELECT COALESCE(MAX(id), 0) FROM audit")
            .fetch_one(&mut **transaction)
            .await?;
        let texts = [actor, via, cluster, act, detail].map(Value::from);
        let row = [(last + 1).into(), at.0.into()].into_iter().chain(texts).chain([refusal.into()]);
        transaction.upsert(&AUDIT, vec![row.collect()]).await?;
    }
    Ok(())
}

pub async fn record(store: &Store, entry: AuditEntry) -> Result<(), Error> {
    let mut transaction = store.write().await?;
    append(&mut transaction, [entry]).await?;
    transaction.commit().await
}

/// Newest first.
pub async fn read(store: &Store, query: AuditQuery) -> Result<Vec<AuditEntry>, Error> {
    let before = query.before.map_or(i64::MAX, |id| id.try_into().unwrap_or(i64::MAX));
    let mut values: Vec<Value> = vec![before.into(), query.from.map_or(0, |from| from.0).into()];
    values.extend(query.actor.as_ref().map(|actor| crate::rows::key_text(actor).into()));
    let sql = format!(
        "SELECT id, {} FROM audit WHERE id < $1 AND at_ms >= $2 {} {} ORDER BY id DESC LIMIT {}",
        AUDIT.values.join(", "),
        if query.actor.is_some() { "AND actor = $3" } else { "" },
        if query.only_refused { "AND refusal IS NOT NULL" } else { "" },
        query.count.min(MAX_READ),
    );
    let entry = |row: &sqlx::any::AnyRow| {
        Ok(AuditEntry {
            id: row.try_get::<i64, _>(0)?.cast_unsigned(),
            at: Timestamp(row.try_get(1)?),
            actor: row.try_get(2)?,
            via: row.try_get(3)?,
            cluster: row.try_get(4)?,
            act: row.try_get(5)?,
            detail: row.try_get(6)?,
            refusal: row.try_get(7)?,
        })
    };
    Value::query(sql, values)
        .persistent(false)
        .fetch_all(&mut *store.read().await?)
        .await?
        .iter()
        .map(entry)
        .collect()
}
