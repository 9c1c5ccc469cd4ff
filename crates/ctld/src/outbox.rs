//! Delivers the accounting outbox to dbd, in order, however long dbd is away.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sluice_rpc::pb::accounting_client::AccountingClient;
use sluice_rpc::{client, pb};
use tokio::sync::watch;
use tonic::transport::Channel;

use crate::handle::Handle;
use crate::storage::Storage;

/// The least time between deliveries. The first record of a burst goes at once, and the rest go together.
const PACE: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn deliver(
    mut handle: Handle,
    storage: Arc<Storage>,
    mut dbd: AccountingClient<Channel>,
    delivered: watch::Sender<u64>,
) {
    let mut pause = PACE;
    loop {
        let last = *delivered.borrow();
        let Ok(written) =
            handle.ledger_written.wait_for(|written| *written > last).await.map(|written| *written)
        else {
            return;
        };
        match deliver_after(last, &handle, &storage, &mut dbd).await {
            Ok(reached) => {
                if std::mem::replace(&mut pause, PACE) == LONGEST_RETRY {
                    tracing::info!("dbd takes records again");
                }
                delivered.send_replace(reached.unwrap_or(written));
            }
            Err(error) => {
                if pause < LONGEST_RETRY && pause * 2 >= LONGEST_RETRY {
                    tracing::warn!("job records are kept until dbd takes them: {error:#}");
                }
                pause = (pause * 2).min(LONGEST_RETRY);
            }
        }
        tokio::time::sleep(pause).await;
    }
}

/// Returns the last entry delivered, or `None` if the outbox is empty.
async fn deliver_after(
    last: u64,
    handle: &Handle,
    storage: &Storage,
    dbd: &mut AccountingClient<Channel>,
) -> Result<Option<u64>> {
    let entries = storage.outbox_after(last).await?;
    let Some(sent) = entries.last().map(|entry| entry.sequence) else { return Ok(None) };
    let header = handle.snapshot().state.header.clone();
    let delivery = dbd.deliver(pb::Delivery { cluster: header.cluster, store: header.store.0, entries });
    let answer = tokio::time::timeout(DELIVERY_TIMEOUT, delivery).await.context("dbd does not answer")?;
    let stored =
        answer.map_err(|status| anyhow::anyhow!(client::causes(&status)))?.into_inner().highest_sequence;
    anyhow::ensure!(stored >= sent, "dbd stored records up to {stored} of {sent}");
    if stored > *handle.ledger_written.borrow() {
        tracing::error!(
            "dbd has this store's records up to {stored}, and skipped those up to {sent}: was the store put back from a copy?"
        );
    }
    Ok(Some(sent))
}
