//! The Sluice controller.
//!
//! `machine` decides everything and does no I/O. `engine` owns it, on one thread, and stores each batch of
//! its changes before anything leaves. The services, on other threads, read snapshots of `state`. All of
//! those last for one `term` as leader, and the `station` for as long as the process.

mod blobs;
mod completions;
mod counters;
mod directory;
mod engine;
mod handle;
mod journal;
pub mod links;
pub mod machine;
mod outbox;
mod programs;
pub mod record;
mod registry;
mod restore;
pub mod rules;
mod service;
mod standby;
pub mod state;
mod station;
mod storage;
mod term;
mod waste;

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Result;
use sluice_config::{Config, Source};
use sluice_store::Location;

pub use crate::restore::{check_nobody_leads, prepare_restore};
use crate::station::{Signals, Station};
use crate::storage::Storage;
pub use crate::storage::{SCHEMA, rows};
use crate::term::Term;

const MAX_SERVICE_THREADS: usize = 8;

/// Runs the cluster, or stands by, until SIGTERM, SIGINT or `scontrol shutdown`. SIGHUP reconfigures.
pub fn run(source: Source, config: Config, listener: TcpListener) -> Result<()> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_SERVICE_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    // The engine runs on this thread, and all that is spawned on the others.
    let result = runtime.block_on(serve(source, config.into(), listener));
    // A directory lookup may hang, and must not keep the process.
    runtime.shutdown_background();
    result
}

/// Where the controller's records are.
pub fn store_location(config: &Config) -> Result<Location> {
    let settings = &config.controller;
    Ok(Location::new(settings.store_url.as_deref(), &SCHEMA.file_in(&settings.daemon.state_dir))?)
}

async fn serve(source: Source, config: Arc<Config>, listener: TcpListener) -> Result<()> {
    let signals = Signals::new()?;
    let station = Station::new(source, config.clone())?;
    let storage = Arc::new(Storage::open(store_location(&config)?).await?);
    storage.check_moved(&config.controller.daemon.state_dir).await?;
    let open = || station.open(listener, signals);
    if config.controller.takes_turns() {
        return standby::take_turns(&station, &storage, open).await;
    }
    let term = Term::begin(&station, &storage, None).await?;
    open()?;
    term.run(station.closed()).await?;
    storage.close().await;
    Ok(())
}
