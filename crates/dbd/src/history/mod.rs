//! Answers a history query a batch at a time, in the order of submission.
//!
//! It first lists the jobs that are named, or else those that were alive when the window opened, which
//! the size of the queue bounds. The jobs submitted within the window follow in index order. A connection
//! is held for one statement at a time.

mod filter;
pub(crate) mod search;

use std::collections::{BTreeSet, HashMap};

use prost::Message;
use sluice_model::accounting::{AttemptRecord, HistoryEntry, HistoryQuery, StepRecord};
use sluice_model::profile::NodeProfile;
use sluice_rpc::{FromWire, pb};
use sluice_store::{Store, Value};
use sqlx::Row;
use sqlx::any::AnyRow;
use tokio_stream::StreamExt;

pub(crate) use self::filter::Filter;
use self::search::{Place, Statement};
use crate::rows::number_list;

const BATCH_ROWS: usize = 512;
/// The most attempts that a query may name, or find alive at its start. Each takes 24 bytes.
const MAX_LISTED: usize = 5_000_000;
/// The most jobs that a query may name: more than a command line holds.
const MAX_JOBS: usize = 1 << 18;
/// The most users, names and the like in a query.
const MAX_TERMS: usize = 50_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] sluice_store::Error),
    #[error("the query covers more than {limit} {what}; ask for fewer")]
    TooLarge { limit: usize, what: &'static str },
    #[error("a record of the row with jobs.id {id} cannot be read: {cause}")]
    Damaged { id: i64, cause: String },
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error.into())
    }
}

/// A row of `jobs`.
struct Found {
    place: Place,
    cluster: String,
    record: AttemptRecord,
    has_later: bool,
}

pub struct History<'a> {
    store: &'a Store,
    filter: Filter,
    listed: std::vec::IntoIter<Place>,
    /// Where the walk through the window has got to, while there is more of it.
    walked: Option<Place>,
}

impl<'a> History<'a> {
    pub async fn start(store: &'a Store, query: HistoryQuery) -> Result<Self, Error> {
        check_size(&query)?;
        let filter = Filter::new(query);
        let (statements, walked) = match filter.names_jobs() {
            true => (search::named(&filter.query.filter.jobs, MAX_LISTED + 1), None),
            false => (vec![search::carried_over(&filter, MAX_LISTED + 1)], Some((filter.from.0, -1, -1))),
        };
        let mut listed = Vec::new();
        for statement in statements {
            read_into(&mut listed, store, statement, place).await?;
            at_most(MAX_LISTED, listed.len(), "jobs")?;
        }
        listed.sort_unstable();
        listed.dedup();
        Ok(Self { store, filter, listed: listed.into_iter(), walked })
    }

    /// The next entries, which may be none, or `None` at the end.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<HistoryEntry>>, Error> {
        let Some(mut batch) = self.candidates().await? else { return Ok(None) };
        batch.retain(|found| self.filter.admits(&found.cluster, &found.record));
        if !self.filter.query.duplicates {
            self.drop_superseded(&mut batch).await?;
        }
        let query = &self.filter.query;
        let mut steps = self.parts(&batch, query.steps, "record FROM steps", step).await?;
        let mut profiles = self.parts(&batch, query.profiles, "summary FROM profiles", profile).await?;
        let entries = batch.into_iter().flat_map(|Found { place, cluster, mut record, .. }| {
            let mut steps = steps.remove(&place.2).unwrap_or_default();
            steps.retain(|step| self.filter.admits_step(&record, step));
            steps.sort_by_key(|step| step.step);
            self.filter.narrow(&mut record);
            let profiles = profiles.remove(&place.2).unwrap_or_default();
            HistoryEntry { cluster, attempt: record, steps, profiles }.by_size()
        });
        Ok(Some(entries.collect()))
    }

    async fn candidates(&mut self) -> Result<Option<Vec<Found>>, Error> {
        if self.listed.len() > 0 {
            let ids = number_list(self.listed.by_ref().take(BATCH_ROWS).map(|place| place.2));
            return self.read(search::rows_where(&format!("id IN ({ids})")), found).await.map(Some);
        }
        let Some(place) = self.walked else { return Ok(None) };
        let batch = self.read(search::submitted_after(&self.filter, place, BATCH_ROWS), found).await?;
        self.walked = batch.get(BATCH_ROWS - 1).map(|last| last.place);
        Ok(Some(batch))
    }

    /// Keeps the last attempt of each job that matches. An id that was given out twice means its later job.
    async fn drop_superseded(&self, batch: &mut Vec<Found>) -> Result<(), Error> {
        let jobs: BTreeSet<_> =
            batch.iter().filter(|row| row.has_later).map(|row| row.record.attempt.job.0).collect();
        if jobs.is_empty() {
            return Ok(());
        }
        let rivals =
            self.read(search::rows_where(&format!("job_id IN ({})", number_list(jobs))), found).await?;
        let job_of = |row: &Found| {
            (
                row.cluster.clone(),
                row.record.attempt.job,
                (!self.filter.names_jobs()).then_some(row.record.created),
            )
        };
        let mut last = HashMap::new();
        for rival in rivals.iter().filter(|rival| self.filter.admits(&rival.cluster, &rival.record)) {
            let id = last.entry(job_of(rival)).or_default();
            *id = rival.place.2.max(*id);
        }
        batch.retain(|row| last.get(&job_of(row)).is_none_or(|id| *id <= row.place.2));
        Ok(())
    }

    /// What another table has for each row of the batch, if it is wanted.
    async fn parts<T>(
        &self,
        batch: &[Found],
        is_wanted: bool,
        source: &str,
        decode: fn(&AnyRow) -> Result<(i64, T), Error>,
    ) -> Result<HashMap<i64, Vec<T>>, Error> {
        let mut parts: HashMap<_, Vec<_>> = HashMap::new();
        if is_wanted && !batch.is_empty() {
            let ids = number_list(batch.iter().map(|row| row.place.2));
            let sql = format!("SELECT job, {source} WHERE job IN ({ids})");
            for (id, part) in self.read(Statement { sql, parameters: Vec::new() }, decode).await? {
                parts.entry(id).or_default().push(part);
            }
        }
        Ok(parts)
    }

    async fn read<T>(
        &self,
        statement: Statement,
        decode: fn(&AnyRow) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut values = Vec::new();
        read_into(&mut values, self.store, statement, decode).await?;
        Ok(values)
    }
}

async fn read_into<T>(
    values: &mut Vec<T>,
    store: &Store,
    statement: Statement,
    decode: fn(&AnyRow) -> Result<T, Error>,
) -> Result<(), Error> {
    let mut connection = store.read().await?;
    let mut rows =
        Value::query(statement.sql, statement.parameters).persistent(false).fetch(&mut *connection);
    while let Some(row) = rows.try_next().await? {
        values.push(decode(&row)?);
    }
    Ok(())
}

fn place(row: &AnyRow) -> Result<Place, Error> {
    Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?))
}

fn found(row: &AnyRow) -> Result<Found, Error> {
    let place = place(row)?;
    let record = record::<pb::AttemptRecord, _>(place.2, row.try_get(4)?)?;
    Ok(Found { place, cluster: row.try_get(3)?, record, has_later: row.try_get::<i64, _>(5)? > 0 })
}

fn step(row: &AnyRow) -> Result<(i64, StepRecord), Error> {
    let id = row.try_get(0)?;
    Ok((id, record::<pb::StepRecord, _>(id, row.try_get(1)?)?))
}

fn profile(row: &AnyRow) -> Result<(i64, NodeProfile), Error> {
    let id = row.try_get(0)?;
    Ok((id, record::<pb::NodeProfile, _>(id, row.try_get(1)?)?))
}

pub(crate) fn record<W: Message + Default, T: FromWire<W>>(id: i64, bytes: &[u8]) -> Result<T, Error> {
    let message = W::decode(bytes).map_err(|error| Error::Damaged { id, cause: error.to_string() })?;
    T::from_wire(message).map_err(|error| Error::Damaged { id, cause: error.0 })
}

fn check_size(query: &HistoryQuery) -> Result<(), Error> {
    let filter = &query.filter;
    let names = [
        &filter.partitions,
        &filter.names,
        &filter.accounts,
        &filter.qos,
        &filter.wckeys,
        &query.clusters,
        &query.constraints,
    ];
    let others = [
        filter.users.len(),
        filter.except_users.len(),
        filter.states.len(),
        query.groups.len(),
        query.reasons.len(),
    ];
    at_most(MAX_JOBS, filter.jobs.len(), "job ids")?;
    at_most(MAX_TERMS, names.map(Vec::len).into_iter().chain(others).sum(), "users, names and other values")
}

fn at_most(limit: usize, count: usize, what: &'static str) -> Result<(), Error> {
    if count > limit { Err(Error::TooLarge { limit, what }) } else { Ok(()) }
}
