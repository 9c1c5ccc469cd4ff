//! Turns a copy of a backup into a store that a controller can start from.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use sluice_config::Config;
use sluice_model::accounting::LedgerEntry;
use sluice_model::ids::StoreId;
use sluice_rpc::{FromWire, pb};
use sluice_store::Location;

use crate::engine::now;
use crate::machine::Machine;
use crate::record::Header;
use crate::storage::{OutboxMarks, Storage, member_key};

/// So that a controller which starts on the old store meanwhile cannot commit in the restored one.
const EPOCH_GAP: u64 = 1000;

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
    let Salvage { header: later, outbox, members, completions } = salvage(replaced).await?;
    let storage = Storage::open(copy).await?;
    storage.take_over(&config.cluster_name, None).await?;
    let (mut records, mut undelivered) = (storage.load().await?, undelivered(&storage).await?);
    undelivered.extend(outbox);

    // A new id tells nodes and dbd that what they have heard since no longer counts.
    let header = &mut records.header;
    header.store = StoreId(getrandom::u64()?);
    (header.epoch, header.next_job) =
        (header.epoch.max(later.epoch + EPOCH_GAP), header.next_job.max(later.next_job));
    storage.begin_afresh(header.epoch).await?;

    // Revocations must not be undone, nor tokens that were used open again.
    let mut roll = BTreeMap::new();
    for mut member in storage.members().await?.into_iter().chain(members).filter_map(|record| record.member) {
        member.invited_until = None;
        roll.insert(member_key(&member), pb::MemberRecord { member: Some(member), ..Default::default() });
    }
    storage.put_members(header.epoch, roll.into_values().collect()).await?;

    storage.put_completions(completions).await?;

    let mut batch = Machine::restore(config, records, now());
    let held = batch.snapshot.state.jobs.values().filter(|job| job.is_pending()).count();
    for LedgerEntry { attempts, steps, audit, .. } in undelivered {
        batch.changes.audit.extend(audit);
        batch.changes.attempts.extend(attempts.into_iter().filter(|attempt| attempt.end.is_some()));
        batch.changes.steps.extend(steps.into_iter().filter(|step| step.end.is_some()));
    }
    storage.commit(&batch.changes, &batch.snapshot.state, &mut OutboxMarks::default(), 0).await?;
    storage.close().await;
    Ok(held)
}

/// What the store that is being replaced still knows. It may well be empty or damaged.
struct Salvage {
    header: Header,
    outbox: Vec<LedgerEntry>,
    members: Vec<pb::MemberRecord>,
    /// What Elasticsearch has yet to take.
    completions: Vec<(String, Vec<u8>)>,
}

async fn salvage(location: Location) -> Result<Salvage> {
    let storage = Storage::open(location).await?;
    let salvage = Salvage {
        header: storage.header().await.ok().flatten().unwrap_or_default(),
        outbox: undelivered(&storage).await.unwrap_or_default(),
        members: storage.members().await.unwrap_or_default(),
        completions: storage.completions_after("", u32::MAX).await.unwrap_or_default(),
    };
    storage.close().await;
    Ok(salvage)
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
