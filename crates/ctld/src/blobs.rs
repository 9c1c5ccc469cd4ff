//! The scripts and contexts last used, so that most launches need not read the store.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use bytes::Bytes;

use crate::record::BlobId;
use crate::storage::Storage;

const MOST_BYTES: usize = 4 << 20;
const MOST_BLOBS: usize = 1024;

#[derive(Default)]
pub struct BlobCache {
    blobs: HashMap<BlobId, Bytes>,
    oldest_first: VecDeque<BlobId>,
    bytes: usize,
}

impl BlobCache {
    pub fn keep(&mut self, id: BlobId, bytes: Bytes) {
        let size = bytes.len();
        if self.blobs.insert(id, bytes).is_none() {
            self.oldest_first.push_back(id);
            self.bytes += size;
        }
        while self.blobs.len() > MOST_BLOBS || (self.bytes > MOST_BYTES && self.blobs.len() > 2) {
            let dropped = self.oldest_first.pop_front().and_then(|id| self.blobs.remove(&id));
            self.bytes -= dropped.map_or(0, |bytes| bytes.len());
        }
    }

    pub async fn get(&mut self, id: BlobId, storage: &Storage) -> Result<Option<Bytes>> {
        if let Some(bytes) = self.blobs.get(&id) {
            return Ok(Some(bytes.clone()));
        }
        Ok(storage.blob(id).await?.inspect(|bytes| self.keep(id, bytes.clone())))
    }
}
