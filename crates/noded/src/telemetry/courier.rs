//! Takes the profiles in the spool to dbd, and keeps those that it cannot take yet.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sluice_model::profile::{NodeProfile, ProfileDelivery};
use sluice_rpc::pb::accounting_client::AccountingClient;
use sluice_rpc::{ToWire, pb};
use tokio::sync::Notify;
use tonic::transport::Channel;
use tracing::{debug, warn};

use super::recorder;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// While dbd is away the oldest finished profiles go beyond this many, and any after this long.
const MAX_KEPT: usize = 10_000;
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);

pub struct Courier {
    pub spool: PathBuf,
    pub cluster: String,
    /// `None` where no history is kept.
    pub dbd: Option<AccountingClient<Channel>>,
    pub written: Arc<Notify>,
}

/// Newest first.
fn files(folder: &Path) -> Vec<(SystemTime, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> =
        entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))).collect();
    files.sort_by(|a, b| b.cmp(a));
    files
}

async fn aside<T: Default + Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_default()
}

impl Courier {
    pub async fn run(mut self) {
        let (mut delivered, mut retry) = (HashMap::new(), FIRST_RETRY);
        loop {
            if self.deliver_all(&mut delivered).await {
                retry = FIRST_RETRY;
                self.written.notified().await;
            } else {
                let _ = tokio::time::timeout(retry, self.written.notified()).await;
                retry = (retry * 2).min(LONGEST_RETRY);
            }
        }
    }

    /// `delivered` has the time of each open profile's file as dbd has it. False if something is left to do.
    async fn deliver_all(&mut self, delivered: &mut HashMap<PathBuf, SystemTime>) -> bool {
        let folder = recorder::folder_in(&self.spool);
        let (earlier, mut is_reached, mut is_done) = (std::mem::take(delivered), true, true);
        for (rank, (modified, file)) in aside(move || files(&folder)).await.into_iter().enumerate() {
            let is_old = rank >= MAX_KEPT || modified.elapsed().is_ok_and(|age| age > KEPT_FOR);
            if earlier.get(&file) == Some(&modified) {
                delivered.insert(file, modified);
                continue;
            }
            let path = file.clone();
            let Some(profile) =
                aside(move || (is_reached || is_old).then(|| recorder::read(&path)).flatten()).await
            else {
                continue;
            };
            let is_final = profile.is_final;
            let outcome = if is_reached { self.deliver(profile).await } else { None };
            (is_reached, is_done) = (outcome.is_some(), is_done && outcome == Some(true));
            match (outcome == Some(true), is_final) {
                (true, false) => drop(delivered.insert(file, modified)),
                (true, true) => drop(fs::remove_file(&file)),
                (false, true) if is_old => {
                    warn!("dbd has not taken the profile {}, which is dropped", file.display());
                    let _ = fs::remove_file(&file);
                }
                (false, _) => {}
            }
        }
        is_done
    }

    /// Whether it is stored; `None` if dbd cannot be reached.
    async fn deliver(&mut self, profile: NodeProfile) -> Option<bool> {
        let Some(dbd) = &mut self.dbd else { return Some(true) };
        let delivery: pb::ProfileDelivery =
            ProfileDelivery { cluster: self.cluster.clone(), profile }.to_wire();
        match tokio::time::timeout(ANSWER_TIMEOUT, dbd.deliver_profile(delivery)).await.ok()? {
            Ok(receipt) => Some(receipt.get_ref().is_stored),
            Err(status) => {
                debug!("dbd does not take a profile: {}", status.message());
                sluice_rpc::status::rejection(&status).map(|_| false)
            }
        }
    }
}
