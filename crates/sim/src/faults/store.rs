//! The controller's store as rows in memory, in the encoding that SQL would hold.

use std::collections::BTreeMap;

use anyhow::Result;
use prost::Message;
use sluice_ctld::record::{BlobId, Header, Records};
use sluice_ctld::rows::{self, Commit, Key, Loader};
use sluice_model::ids::{JobId, StoreId};
use sluice_model::time::Timestamp;
use sluice_rpc::{ToWire, pb};

#[derive(Default)]
pub struct Store {
    pub epoch: u64,
    pub commits: u64,
    /// How far the clock of the controller's host is ahead, in milliseconds.
    pub skew: i64,
    tables: BTreeMap<&'static str, BTreeMap<Key, Vec<u8>>>,
}

impl Store {
    pub fn clock(&self, now: Timestamp) -> Timestamp {
        Timestamp(now.0 + self.skew)
    }

    fn table(&mut self, name: &'static str) -> &mut BTreeMap<Key, Vec<u8>> {
        self.tables.entry(name).or_default()
    }

    fn rows(&self, name: &str) -> impl Iterator<Item = (&Key, &Vec<u8>)> {
        self.tables.get(name).into_iter().flatten()
    }

    fn has(&self, name: &str, key: &Key) -> bool {
        self.tables.get(name).is_some_and(|table| table.contains_key(key))
    }

    /// Begins the next epoch.
    pub fn take_over(&mut self, cluster: &str) -> Result<()> {
        let fresh = Header { cluster: cluster.into(), store: StoreId(1), ..Header::default() };
        let header = if self.epoch == 0 { fresh } else { self.load()?.header };
        self.epoch += 1;
        let header: pb::Header = Header { epoch: self.epoch, ..header }.to_wire();
        self.table(rows::HEADER.name).insert(Key::Number(1), header.encode_to_vec());
        Ok(())
    }

    pub fn load(&self) -> Result<Records> {
        let mut loader = Loader::default();
        for table in rows::LOADED {
            self.rows(table.name).try_for_each(|(_, body)| loader.take(table, body))?;
        }
        loader.finish()
    }

    pub fn write(&mut self, commit: Commit) {
        self.table(rows::HEADER.name).insert(Key::Number(1), commit.header);
        for (table, rows) in commit.writes {
            let table = self.table(table.name);
            for (key, body) in rows {
                match body {
                    Some(body) => table.insert(key, body),
                    None => table.remove(&key),
                };
            }
        }
        for (table, last) in commit.expiries {
            self.table(table.name).retain(|key, _| *key > Key::Number(last as i64));
        }
    }

    pub fn has_job(&self, id: JobId) -> bool {
        self.has(rows::JOBS.name, &Key::Number(id.0.into()))
    }

    pub fn has_blob(&self, id: BlobId) -> bool {
        self.has(rows::BLOBS.name, &Key::Hash(id.0))
    }

    pub fn outbox_after(&self, sequence: u64) -> Vec<Vec<u8>> {
        let later = self.rows(rows::OUTBOX.name).filter(|(key, _)| **key > Key::Number(sequence as i64));
        later.map(|(_, body)| body.clone()).collect()
    }
}
