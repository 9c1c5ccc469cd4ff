//! dbd: its real ledger over tables in memory, and the deliveries that reach it.

use std::collections::BTreeMap;

use prost::Message;
use sluice_dbd::ledger::{self, AttemptKey};
use sluice_model::accounting::{AttemptRecord, LedgerEntry, StepRecord};
use sluice_model::ids::StepId;
use sluice_model::time::Timestamp;
use sluice_rpc::{FromWire, pb};

use super::menu::{Fault, Sabotage};
use super::rules::Rule;
use super::world::World;

#[derive(Default)]
pub struct Books {
    pub cursor: u64,
    pub attempts: BTreeMap<AttemptKey, AttemptRecord>,
    pub steps: BTreeMap<(AttemptKey, StepId), StepRecord>,
    pub away_until: Timestamp,
}

impl World {
    pub fn deliver_outbox(&mut self) {
        let Some(delivered) = self.leader().map(|leader| leader.delivered) else { return };
        let (epoch, mut rows) = (self.store.epoch, self.store.outbox_after(delivered));
        if rows.is_empty() {
            return;
        }
        rows.truncate(self.rng.usize(1..=2 * rows.len()));
        let delay = if self.strikes(Fault::DeliveryLate, 10) { 0..30_000 } else { 0..20 };
        self.after(delay, move |world| {
            if world.books.away_until <= world.now {
                world.ingest(&rows);
                let (cursor, is_heard) = (world.books.cursor, !world.strikes(Fault::AnswerLost, 10));
                world
                    .controllers
                    .get_mut(&epoch)
                    .filter(|_| is_heard)
                    .into_iter()
                    .for_each(|from| from.delivered = cursor);
            }
        });
    }

    fn ingest(&mut self, rows: &[Vec<u8>]) {
        let read =
            |row: &Vec<u8>| anyhow::Ok(LedgerEntry::from_wire(pb::LedgerEntry::decode(row.as_slice())?)?);
        let skipped = usize::from(rows.len() > 1 && self.is_sabotaged(Sabotage::BooksSkipEntries));
        let plan = match rows.iter().skip(skipped).map(read).collect() {
            Ok(entries) => ledger::plan(self.books.cursor, entries),
            Err(error) => {
                return self.fail(Rule::AccountedOnce, format!("an entry cannot be read: {error:#}"));
            }
        };
        if plan.missing > 0 {
            self.fail(
                Rule::AccountedOnce,
                format!("{} entries before {} are missing", plan.missing, plan.cursor),
            );
        }
        self.books.cursor = plan.cursor;
        for (key, record) in plan.attempts {
            let (attempt, is_open) = (record.attempt, record.end.is_none());
            if self.books.attempts.insert(key, record).is_some_and(|before| before.end.is_some() && is_open) {
                self.fail(Rule::AccountedOnce, format!("{attempt} had ended, and now has not"));
            }
        }
        self.books.steps.extend(plan.steps);
    }
}
