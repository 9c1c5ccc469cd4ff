//! Removes old jobs from the history, while dbd runs, and can keep them in an archive.

use anyhow::Result;
use sluice_model::time::Timestamp;
use sluice_store::Store;

use crate::{SCHEMA, rows};

/// Few enough that dbd's own writes never wait long.
const JOBS_AT_ONCE: i64 = 1000;
/// Each table of a job's rows, and the column that has its `jobs.id`.
const TABLES: [(&str, &str); 5] =
    [("jobs", "id"), ("job_tres", "job"), ("steps", "job"), ("step_tres", "job"), ("profiles", "job")];

/// Removes the attempts that ended before `cutoff`, each only once `archive` has it on disk, and counts them.
pub async fn purge(store: &Store, cutoff: Timestamp, archive: Option<&Store>) -> Result<u64> {
    let (layouts, mut total) = (SCHEMA.tables().await?, 0);
    loop {
        let mut reader = store.read().await?;
        let oldest = sqlx::query_scalar("SELECT id FROM jobs WHERE ended_ms < $1 ORDER BY ended_ms LIMIT $2");
        let ids: Vec<i64> = oldest.bind(cutoff.0).bind(JOBS_AT_ONCE).fetch_all(&mut *reader).await?;
        let Some(&highest) = ids.iter().max() else { return Ok(total) };
        if let Some(archive) = archive {
            let (mut transaction, list) = (archive.write().await?, rows::number_list(ids.iter().copied()));
            for layout in &layouts {
                if let Some((_, column)) = TABLES.iter().find(|(name, _)| *name == layout.name) {
                    layout.copy(&mut reader, &mut transaction, &format!("{column} IN ({list})")).await?;
                }
            }
            // So that a dbd can be run on the archive.
            let counter = sqlx::query("UPDATE counters SET value = $1 WHERE name = 'jobs' AND value < $1");
            counter.bind(highest).execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
        let mut transaction = store.write().await?;
        transaction.delete(rows::JOBS.name, "id", &ids).await?;
        transaction.commit().await?;
        total += ids.len() as u64;
    }
}
