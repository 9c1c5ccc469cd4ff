//! Ends the jobs of a controller's store that has been replaced, since no record of their end will come.

use prost::Message;
use sluice_model::accounting::{AttemptRecord, LedgerEntry, StepRecord};
use sluice_model::job::JobState;
use sluice_model::time::Timestamp;
use sluice_rpc::{FromWire, pb};
use sluice_store::{Error, Transaction};

use crate::rows::UNBOUNDED_CLASS;

const COMMENT: &str = "the controller's store was replaced before this job ended";

/// The cluster's unfinished attempts and steps, as if they had ended `now`.
pub async fn ended(
    transaction: &mut Transaction<'_>,
    cluster: &str,
    now: Timestamp,
) -> Result<LedgerEntry, Error> {
    // An index finds the class.
    let open = format!("life_class = {UNBOUNDED_CLASS} AND jobs.ended_ms IS NULL AND cluster = $1");
    let attempts = format!("SELECT record FROM jobs WHERE {open}");
    let mut attempts = records::<pb::AttemptRecord, AttemptRecord>(transaction, attempts, cluster).await?;
    let steps = format!(
        "SELECT steps.record FROM jobs JOIN steps ON job = id WHERE {open} AND steps.ended_ms IS NULL"
    );
    let mut steps = records::<pb::StepRecord, StepRecord>(transaction, steps, cluster).await?;
    for attempt in &mut attempts {
        attempt.state = if attempt.start.is_some() { JobState::NodeFail } else { JobState::Cancelled };
        attempt.end = Some(now.max(attempt.start.unwrap_or(attempt.submitted)));
        attempt.system_comment = Some(COMMENT.into());
    }
    for step in &mut steps {
        (step.state, step.end) = (JobState::Cancelled, Some(now.max(step.start)));
    }
    Ok(LedgerEntry { sequence: 1, attempts, steps, ..LedgerEntry::default() })
}

/// One that cannot be read stays as it is.
async fn records<W: Message + Default, T: FromWire<W>>(
    transaction: &mut Transaction<'_>,
    sql: String,
    cluster: &str,
) -> Result<Vec<T>, Error> {
    let query = sqlx::query_scalar(sqlx::AssertSqlSafe(sql)).bind(cluster);
    let bodies: Vec<Vec<u8>> = query.fetch_all(&mut **transaction).await?;
    Ok(bodies.iter().filter_map(|body| T::from_wire(W::decode(body.as_slice()).ok()?).ok()).collect())
}
