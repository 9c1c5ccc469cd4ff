//! The Sluice accounting daemon: it stores the controllers' ledgers, answers sacct, and keeps the registry.

mod audit;
mod catalogue;
mod history;
mod import;
mod ingest;
mod keeper;
pub mod ledger;
mod metrics;
mod orphans;
mod profiles;
mod purge;
pub mod registry;
mod report;
mod rows;
mod service;
#[cfg(test)]
mod tests;

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::{Context, Result};
use sluice_config::{Config, Endpoint, Source};
use sluice_model::access::{Private, Role};
use sluice_rpc::keys::Credentials;
use sluice_rpc::leader::Controllers;
use sluice_rpc::local::Daemon;
use sluice_rpc::watched::Watched;
use sluice_rpc::{Server, membership, services};
use sluice_store::{Location, Schema, Store};
use tokio::signal::unix::{SignalKind, signal};
use tonic::service::Routes;

pub use crate::import::import;
pub use crate::purge::purge;

pub const SCHEMA: Schema = Schema {
    owner: "dbd",
    migrations: &[
        include_str!("../../../migrations/dbd/0001_jobs.sql"),
        include_str!("../../../migrations/dbd/0002_components.sql"),
        include_str!("../../../migrations/dbd/0003_registry.sql"),
        include_str!("../../../migrations/dbd/0004_capacities.sql"),
        include_str!("../../../migrations/dbd/0005_profiles.sql"),
        include_str!("../../../migrations/dbd/0006_datasets.sql"),
        include_str!("../../../migrations/dbd/0007_identity.sql"),
    ],
};
const MAX_THREADS: usize = 4;

/// Serves job history until SIGTERM or SIGINT.
pub fn run(_source: Source, config: Config, listener: TcpListener) -> Result<()> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    runtime.block_on(serve(&config, listener))
}

/// Where the history is.
pub fn store_location(config: &Config) -> Result<Location> {
    let settings = &config.accounting;
    Ok(Location::new(settings.store_url.as_deref(), &SCHEMA.file_in(&settings.daemon.state_dir))?)
}

/// Fails if a store knows of other clusters only.
pub async fn check_cluster(store: &Store, cluster: &str) -> Result<()> {
    let known: Vec<String> =
        sqlx::query_scalar("SELECT name FROM registry_clusters").fetch_all(&mut *store.read().await?).await?;
    let is_ours = known.is_empty() || known.iter().any(|name| name == cluster);
    anyhow::ensure!(is_ours, "it is of cluster {}, but ClusterName is {cluster}", known.join(", "));
    Ok(())
}

async fn serve(config: &Config, listener: TcpListener) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    let settings = &config.accounting;
    let credentials = Credentials::load(&config.keys, Role::Accounting, &settings.endpoint.host)?;
    let store = Arc::new(Store::open(store_location(config)?, &SCHEMA).await?);
    store.check_moved(&SCHEMA, &settings.daemon.state_dir).await?;

    catalogue::remove_unlisted_pages(&store).await?;

    let private = config.private_in_accounting()?;
    if let Some(settings) = &config.metrics {
        let is_private = private.iter().any(|kind| matches!(kind, Private::Jobs | Private::Usage));
        let meter = metrics::Meter::new(store.clone(), !is_private);
        sluice_rpc::metrics::serve(settings.endpoint("dbd"), "dbd", move || meter.clone().figures());
    }
    let keeper = Arc::new(keeper::Keeper::open(Arc::clone(&store), config.slurm_user, private).await?);
    let tokens = keeper::TokenPolicy {
        users_make_them: config.web.users_make_tokens,
        longest: config.web.longest_token,
    };
    let service = service::Service::new(Arc::clone(&store), keeper.clone(), config.slurm_user, tokens);
    let service =
        Watched::new(services::accounting_server(service), move |call| keeper.clone().note_denial(call));
    let server = Server::new(Routes::new(service));
    server.listen_tls(listener, &credentials).context("cannot serve other hosts")?;
    server.listen_local(&config.file, Daemon::Accounting).context("cannot serve this host")?;
    let controllers = Controllers::new(&credentials, config.controller.all().map(Endpoint::parts));
    tokio::spawn(membership::follow(credentials, controllers.follow()?, drop));
    sluice_rpc::local::announce_ready();
    tracing::info!("keeping job history in {}", store.location());

    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => tracing::info!("dbd reads its configuration only when it starts"),
        }
    }
    server.stop().await;
    store.close().await;
    Ok(())
}
