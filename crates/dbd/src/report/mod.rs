//! Sums usage over a period, for sreport.
//!
//! It walks the same indexes as sacct, a batch at a time, so its cost follows the jobs of the period and not
//! the length of the history. Nothing is rolled up ahead, so the sums are exact up to the moment of asking.

pub mod capacity;
mod sums;
pub mod waste;

use std::time::SystemTime;

use sluice_model::access::{Concerned, Private};
use sluice_model::accounting::HistoryQuery;
use sluice_model::report::{UsageKey, UsagePage, UsageQuery};
use sluice_model::time::Timestamp;
use sluice_rpc::{ToWire, pb};
use sluice_store::Store;
use tokio::sync::mpsc;
use tonic::Status;

use self::sums::Sums;
use crate::history::{Error, History};

/// The most rows of an answer, each of which is kept in memory until the end.
const MAX_ROWS: usize = 1_000_000;
const PAGE_ROWS: usize = 1000;

pub type Pages = mpsc::Sender<Result<pb::UsagePage, Status>>;

/// `sees` says what `PrivateData` shows the caller.
pub async fn send(
    store: &Store,
    query: UsageQuery,
    sees: impl Fn(Private, Concerned<'_>) -> bool,
    pages: &Pages,
) -> Result<(), Error> {
    let now = Timestamp::from_seconds(Timestamp::from(SystemTime::now()).seconds());
    let query = UsageQuery { until: query.until.min(now + std::time::Duration::from_secs(1)), ..query };
    let jobs = HistoryQuery {
        filter: query.filter.clone(),
        clusters: query.clusters.clone(),
        groups: query.groups.clone(),
        from: Some(query.from),
        until: Some(query.until),
        duplicates: true,
        ..HistoryQuery::default()
    };
    let (mut history, mut sums) = (History::start(store, jobs).await?, Sums::new(&query, now));
    while let Some(entries) = history.next_batch().await? {
        entries.iter().for_each(|entry| sums.add_job(entry));
        if sums.rows.len() > MAX_ROWS {
            return Err(Error::TooLarge { limit: MAX_ROWS, what: "combinations of user, account and size" });
        }
        // An empty page tells the reader that a long search goes on.
        if pages.send(Ok(pb::UsagePage::default())).await.is_err() {
            return Ok(());
        }
    }
    capacity::add_to(&mut sums, store, &query).await?;
    let is_visible = |key: &UsageKey| {
        let concerned = Concerned { uid: Some(key.uid), user: Some(&key.user), account: Some(&key.account) };
        // A choice of jobs, or their sizes, would tell of single jobs.
        let tells_of_jobs = query.by_cpus || query.filter != Default::default() || !query.groups.is_empty();
        sees(Private::Usage, concerned) && (!tells_of_jobs || sees(Private::Jobs, concerned))
    };
    let mut page = UsagePage { rows: Vec::new(), clusters: sums.clusters() };
    for row in sums.rows.into_values().filter(|row| is_visible(&row.key)) {
        page.rows.push(row);
        if page.rows.len() == PAGE_ROWS {
            let _ = pages.send(Ok(std::mem::take(&mut page).to_wire())).await;
        }
    }
    let _ = pages.send(Ok(page.to_wire())).await;
    Ok(())
}
