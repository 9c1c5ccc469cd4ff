//! Long answers, sent a page at a time.

use prost::Message;
use sluice_model::access::{Concerned, Private};
use sluice_model::accounting::{AttemptRecord, HistoryQuery};
use sluice_model::accounts::edit::TransactionQuery;
use sluice_rpc::{ToWire, pb};
use sluice_store::Store;
use tokio::sync::mpsc;
use tonic::Status;

use crate::history::{self, History};
use crate::keeper::{self, Keeper, Sight};

/// A page is sent once it holds this much.
const PAGE_BYTES: usize = 1 << 20;

type Pages = mpsc::Sender<Result<pb::HistoryPage, Status>>;

pub fn sees_job(sight: &Sight, attempt: &AttemptRecord) -> bool {
    let (uid, account) = (Some(attempt.owner.uid), attempt.spec.account.as_deref());
    sight.sees(Private::Jobs, Concerned { uid, account, user: None })
}

pub async fn send_transactions(
    keeper: &Keeper,
    query: &TransactionQuery,
    sight: &Sight,
    pages: &mpsc::Sender<Result<pb::TransactionPage, Status>>,
) -> Result<(), keeper::Error> {
    let mut after = 0;
    while !pages.is_closed()
        && let Some(lines) = keeper.transactions(query, sight, &mut after).await?
    {
        let mut lines = lines.iter().map(ToWire::<pb::Transaction>::to_wire).peekable();
        while lines.peek().is_some() {
            let (mut page, mut bytes) = (pb::TransactionPage::default(), 0);
            while let Some(line) = lines.next_if(|_| bytes < PAGE_BYTES) {
                bytes += line.encoded_len();
                page.transactions.push(line);
            }
            let _ = pages.send(Ok(page)).await;
        }
    }
    Ok(())
}

/// Holds no connection while it waits for the reader, and stops once the reader has left.
pub async fn send_history(
    store: &Store,
    query: HistoryQuery,
    sight: &Sight,
    pages: &Pages,
) -> Result<(), history::Error> {
    let mut history = History::start(store, query).await?;
    while !pages.is_closed()
        && let Some(entries) = history.next_batch().await?
    {
        let (mut page, mut bytes) = (pb::HistoryPage::default(), 0);
        for entry in entries.into_iter().filter(|entry| sees_job(sight, &entry.attempt)) {
            if bytes >= PAGE_BYTES {
                bytes = 0;
                let _ = pages.send(Ok(std::mem::take(&mut page))).await;
            }
            let entry: pb::HistoryEntry = entry.to_wire();
            bytes += entry.encoded_len();
            page.entries.push(entry);
        }
        // An empty page tells the reader that a long search goes on.
        let _ = pages.send(Ok(page)).await;
    }
    Ok(())
}
