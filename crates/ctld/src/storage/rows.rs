//! Records as the rows of a store, both ways. No I/O: `storage` speaks SQL, and `sluice faults` keeps them in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use prost::Message;
use sluice_model::agent::StepOfAttempt;
use sluice_model::ids::{JobId, StepId};
use sluice_model::usage::Bearer;
use sluice_rpc::{FromWire, ToWire, pb};
use sluice_store::Table;

use crate::completions;
use crate::machine::Changes;
use crate::record::{Header, Records};
use crate::state::State;

const fn table(name: &'static str, key: &'static [&'static str]) -> Table {
    Table { name, key, values: &["body"] }
}

pub const HEADER: Table = Table { name: "ctld_header", key: &["id"], values: &["epoch", "body"] };
pub const JOBS: Table = table("ctld_jobs", &["id"]);
pub const STEPS: Table = table("ctld_steps", &["id"]);
pub const LATEST_STEPS: Table = table("ctld_latest_steps", &["id"]);
pub const ARRAYS: Table = table("ctld_arrays", &["id"]);
pub const NODES: Table = table("ctld_nodes", &["name"]);
pub const RESERVATIONS: Table = table("ctld_reservations", &["name"]);
pub const USAGE: Table = table("ctld_usage", &["id"]);
pub const BLOBS: Table = table("ctld_blobs", &["hash"]);
pub const RECEIPTS: Table = table("ctld_receipts", &["id"]);
pub const REGISTRY: Table = table("ctld_registry", &["id"]);
pub const MEMBERS: Table = table("ctld_members", &["name"]);
pub const COMPLETIONS: Table = table("ctld_completions", &["name"]);
pub const OUTBOX: Table = table("ctld_outbox", &["id"]);

/// What a [`Loader`] must be given, each in the order of its keys.
pub const LOADED: [&Table; 10] =
    [&HEADER, &JOBS, &STEPS, &LATEST_STEPS, &ARRAYS, &NODES, &RESERVATIONS, &REGISTRY, &USAGE, &RECEIPTS];

/// An entry of the outbox is closed at this size.
pub(crate) const ENTRY_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Number(i64),
    Name(String),
    Hash([u8; 32]),
}

/// A row without a body is deleted.
pub type Row = (Key, Option<Vec<u8>>);

/// Where the outbox stands. Only the writer keeps it.
#[derive(Debug, Clone, Copy, Default)]
pub struct OutboxMarks {
    pub written: u64,
    pub deleted: u64,
}

/// One batch, to be written in one transaction.
pub struct Commit {
    /// The store must still be in this epoch.
    pub epoch: u64,
    pub header: Vec<u8>,
    pub writes: Vec<(&'static Table, Vec<Row>)>,
    /// Rows up to this number are deleted, after the writes.
    pub expiries: Vec<(&'static Table, u64)>,
    /// Where the outbox stands afterwards.
    pub marks: OutboxMarks,
}

pub(crate) fn encode<W: Message>(record: &impl ToWire<W>) -> Vec<u8> {
    record.to_wire().encode_to_vec()
}

pub(crate) fn decode<T: FromWire<W>, W: Message + Default>(body: &[u8]) -> Result<T> {
    Ok(T::from_wire(W::decode(body)?)?)
}

fn job_key(id: &JobId) -> Key {
    Key::Number(id.0.into())
}

/// A job has steps in one attempt at a time, and its batch and extern steps are in its own record.
fn step_key(id: &StepOfAttempt) -> Key {
    let step = if let StepId::Numbered(number) = id.step { number } else { u32::MAX };
    Key::Number(i64::from(id.attempt.job.0) << 32 | i64::from(step))
}

fn usage_key(bearer: &Bearer) -> Key {
    Key::Number(match bearer {
        Bearer::Association(id) => id.0.into(),
        Bearer::Qos(id) => -i64::from(id.0),
    })
}

impl Commit {
    /// Entries of the outbox up to `delivered` are dropped on the way.
    pub fn new(changes: &Changes, state: &State, marks: OutboxMarks, delivered: u64) -> Self {
        let entries = ledger_entries(changes, marks.written);
        let header = Header { ledger_sequence: marks.written + entries.len() as u64, ..state.header.clone() };
        let job = |id| (job_key(id), state.jobs.get(id).map(|job| encode::<pb::JobRecord>(&job.record)));
        let step = |id| (step_key(id), state.steps.get(id).map(|step| encode::<pb::LiveStep>(&step.live)));
        let latest = changes.latest_steps.iter();
        let latest = latest.map(|(id, step)| (job_key(id), step.as_ref().map(encode::<pb::StepOfAttempt>)));
        let array =
            |id| (job_key(id), state.arrays.get(id).map(|array| encode::<pb::ArrayRecord>(&*array.record)));
        let node = |name: &String| {
            let node = state.node_named(name);
            (Key::Name(name.clone()), node.map(|node| encode::<pb::NodeRecord>(&*node.record)))
        };
        let reservation = |name: &String| {
            let known = state.reservations.get(name);
            (Key::Name(name.clone()), known.map(|known| encode::<pb::Reservation>(&**known)))
        };
        let registry = || (Key::Number(1), Some(encode::<pb::Registry>(&*state.accounts.registry)));
        let usage = changes.usage.iter();
        let usage =
            usage.map(|(bearer, used)| (usage_key(bearer), used.as_ref().map(encode::<pb::UsageRecord>)));
        let blobs = changes.blobs.iter();
        let blobs = blobs.map(|(id, bytes)| (Key::Hash(id.0), bytes.as_ref().map(|bytes| bytes.to_vec())));
        let receipts = changes.receipts.iter();
        let receipts = receipts.map(|own| (Key::Number(own.number as i64), Some(encode::<pb::Receipt>(own))));
        let entries = entries.iter().map(|own| (Key::Number(own.sequence as i64), Some(own.encode_to_vec())));
        let cluster = &state.header.cluster;
        let completion = |job| {
            (
                Key::Name(completions::id(cluster, job)),
                Some(completions::document(cluster, job).to_string().into_bytes()),
            )
        };
        // PostgreSQL takes each key once in a statement.
        let completions = BTreeMap::from_iter(changes.completions.iter().map(completion));
        let mut writes: Vec<(_, Vec<Row>)> = vec![
            (&JOBS, changes.jobs.iter().map(job).collect()),
            (&STEPS, changes.live_steps.iter().map(step).collect()),
            (&LATEST_STEPS, latest.collect()),
            (&ARRAYS, changes.arrays.iter().map(array).collect()),
            (&NODES, changes.nodes.iter().map(node).collect()),
            (&RESERVATIONS, changes.reservations.iter().map(reservation).collect()),
            (&REGISTRY, changes.registry.then(registry).into_iter().collect()),
            (&USAGE, usage.collect()),
            (&BLOBS, blobs.collect()),
            (&RECEIPTS, receipts.collect()),
            (&OUTBOX, entries.collect()),
            (&COMPLETIONS, completions.into_iter().collect()),
        ];
        writes.retain(|(_, rows)| !rows.is_empty());
        let expiries = [
            (&RECEIPTS, changes.expired_receipts),
            (&OUTBOX, Some(delivered).filter(|last| *last > marks.deleted)),
        ];
        Self {
            epoch: header.epoch,
            header: encode::<pb::Header>(&header),
            writes,
            expiries: expiries.into_iter().filter_map(|(table, last)| Some((table, last?))).collect(),
            marks: OutboxMarks { written: header.ledger_sequence, deleted: delivered },
        }
    }
}

/// Gathers the rows of [`LOADED`] into records.
#[derive(Default)]
pub struct Loader {
    header: Option<Header>,
    records: Records,
    latest_steps: Vec<StepOfAttempt>,
}

impl Loader {
    pub fn take(&mut self, table: &Table, body: &[u8]) -> Result<()> {
        let records = &mut self.records;
        match table.name {
            name if name == HEADER.name => self.header = Some(decode::<_, pb::Header>(body)?),
            name if name == JOBS.name => records.jobs.push(decode::<_, pb::JobRecord>(body)?),
            name if name == STEPS.name => records.steps.push(decode::<_, pb::LiveStep>(body)?),
            name if name == LATEST_STEPS.name => {
                self.latest_steps.push(decode::<_, pb::StepOfAttempt>(body)?)
            }
            name if name == ARRAYS.name => records.arrays.push(decode::<_, pb::ArrayRecord>(body)?),
            name if name == NODES.name => records.nodes.push(decode::<_, pb::NodeRecord>(body)?),
            name if name == RESERVATIONS.name => {
                records.reservations.push(decode::<_, pb::Reservation>(body)?)
            }
            name if name == REGISTRY.name => {
                records.registry = Some(Arc::new(decode::<_, pb::Registry>(body)?))
            }
            name if name == USAGE.name => records.usage.push(decode::<_, pb::UsageRecord>(body)?),
            name if name == RECEIPTS.name => records.receipts.push(decode::<_, pb::Receipt>(body)?),
            name => bail!("{name} holds no records"),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Records> {
        let header = self.header.context("the store has no header")?;
        Ok(Records { header, ..self.records }.count_steps(self.latest_steps))
    }
}

/// A batch's accounting records as entries that follow `last`, attempts before their steps.
fn ledger_entries(changes: &Changes, last: u64) -> Vec<pb::LedgerEntry> {
    let mut entries: Vec<pb::LedgerEntry> = Vec::new();
    let mut room = 0_usize;
    let mut add = |bytes: usize, push: &mut dyn FnMut(&mut pb::LedgerEntry)| {
        if room == 0 {
            entries.push(pb::LedgerEntry { sequence: last + 1 + entries.len() as u64, ..Default::default() });
            room = ENTRY_BYTES;
        }
        room = room.saturating_sub(bytes);
        entries.last_mut().map(push);
    };
    for record in &changes.attempts {
        let mut wire: pb::AttemptRecord = record.to_wire();
        add(wire.encoded_len(), &mut |entry| entry.attempts.push(std::mem::take(&mut wire)));
    }
    if let Some(record) = &changes.capacity {
        add(0, &mut |entry| entry.capacities.push(record.to_wire()));
    }
    for record in &changes.audit {
        let mut wire: pb::AuditEntry = record.to_wire();
        add(wire.encoded_len(), &mut |entry| entry.audit.push(std::mem::take(&mut wire)));
    }
    for record in &changes.steps {
        let mut wire: pb::StepRecord = record.to_wire();
        add(wire.encoded_len(), &mut |entry| entry.steps.push(std::mem::take(&mut wire)));
    }
    entries
}
