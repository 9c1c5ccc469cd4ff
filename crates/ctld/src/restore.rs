//! Turns a copy of a backup into a store that a controller can start from.

use std::sync::Arc;

use anyhow::{Result, ensure};
use sluice_config::Config;
use sluice_model::accounting::LedgerEntry;
use sluice_model::ids::StoreId;
use sluice_rpc::FromWire;
use sluice_store::Location;

use crate::engine::now;
use crate::machine::Machine;
use crate::record::Header;
use crate::storage::{OutboxMarks, Storage};

/// Fails if a controller holds the lease of the store at `location`.
pub async fn check_nobody_leads(location: Location) -> Result<()> {
    let storage = Storage::open(location).await?;
    let leader = crate::standby::leader(storage.location()).await?;
    storage.close().await;
    ensure!(leader.is_none(), "{} leads: stop every controller first", leader.unwrap_or_default());
    Ok(())
}

/// Changes `copy`, and returns how many jobs it has held. `replaced` is the store that it will replace.
pub async fn prepare_restore(config: Arc<Config>, copy: Location, replaced: Location) -> Result<usize> {
    let later = last_header(replaced).await?;
    let storage = Storage::open(copy).await?;
    storage.take_over(&config.cluster_name, None).await?;
    let (mut records, undelivered) = (storage.load().await?, undelivered(&storage).await?);

    // A new id tells nodes and dbd that what they have heard since no longer counts.
    let header = &mut records.header;
    header.store = StoreId(getrandom::u64()?);
    (header.epoch, header.next_job) =
        (header.epoch.max(later.epoch + 1), header.next_job.max(later.next_job));
    storage.begin_afresh(header.epoch).await?;

    let mut batch = Machine::restore(config, records, now());
    let held = batch.snapshot.state.jobs.values().filter(|job| job.is_pending()).count();
    for LedgerEntry { attempts, steps, .. } in undelivered {
        batch.changes.attempts.extend(attempts.into_iter().filter(|attempt| attempt.end.is_some()));
        batch.changes.steps.extend(steps.into_iter().filter(|step| step.end.is_some()));
    }
    storage.commit(&batch.changes, &batch.snapshot.state, &mut OutboxMarks::default(), 0).await?;
    storage.close().await;
    Ok(held)
}

/// A store that is being replaced may well be empty or damaged.
async fn last_header(location: Location) -> Result<Header> {
    let storage = Storage::open(location).await?;
    let header = storage.header().await.ok().flatten().unwrap_or_default();
    storage.close().await;
    Ok(header)
}

async fn undelivered(storage: &Storage) -> Result<Vec<LedgerEntry>> {
    let mut all = Vec::<LedgerEntry>::new();
    loop {
        let entries = storage.outbox_after(all.last().map_or(0, |last| last.sequence)).await?;
        if entries.is_empty() {
            return Ok(all);
        }
        for entry in entries {
            all.push(LedgerEntry::from_wire(entry)?);
        }
    }
}
