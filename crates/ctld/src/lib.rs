//! The Sluice controller.
//!
//! `machine` decides everything and does no I/O. `engine` owns it, on one thread, and stores each batch of
//! its changes before anything leaves. The services, on other threads, read snapshots of `state`.

mod blobs;
mod counters;
mod directory;
mod engine;
mod handle;
mod journal;
mod links;
pub mod machine;
mod outbox;
mod programs;
pub mod record;
mod registry;
mod service;
pub mod state;
mod storage;

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::{Context, Result};
use sluice_config::{Config, Source};
use sluice_model::access::{Caller, Role, Witness};
use sluice_model::ids::{Gid, Uid};
use sluice_rpc::keys::Credentials;
use sluice_rpc::link::Notary;
use sluice_rpc::local::Daemon;
use sluice_rpc::{Server, relay, services};
use sluice_store::Location;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tonic::service::Routes;

use crate::counters::Counted;
use crate::engine::Engine;
use crate::service::agents::AgentService;
use crate::service::clients::ClientService;
use crate::service::steps::StepService;
use crate::storage::Storage;

const MAX_SERVICE_THREADS: usize = 8;

/// Runs the cluster until SIGTERM, SIGINT or `scontrol shutdown`. SIGHUP reconfigures.
pub fn run(source: Source, config: Config, listener: TcpListener) -> Result<()> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_SERVICE_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    // The engine runs on this thread, and all that is spawned on the others.
    let result = runtime.block_on(serve(source, config.into(), listener));
    // A directory lookup may hang, and must not keep the process.
    runtime.shutdown_background();
    result
}

async fn serve(source: Source, config: Arc<Config>, listener: TcpListener) -> Result<()> {
    let signals =
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
    let (settings, dbd) = (&config.controller, &config.accounting.endpoint);
    let credentials = Credentials::load(&config.keys, Role::Controller, &settings.endpoint.host)?;
    let location =
        Location::new(settings.store_url.as_deref(), &settings.daemon.state_dir.join("ctld.sqlite"))?;
    let storage = Arc::new(Storage::open(location).await?);
    storage.take_over(&config.cluster_name).await?;
    let delivered = watch::Sender::new(0);
    let (engine, handle) = Engine::new(config.clone(), storage.clone(), delivered.subscribe()).await?;

    let to_dbd = || sluice_rpc::channel(&credentials, Role::Accounting, &dbd.address, dbd.port);
    tokio::spawn(outbox::deliver(
        handle.clone(),
        storage.clone(),
        services::accounting_client(to_dbd()?),
        delivered,
    ));
    tokio::spawn(registry::follow(handle.clone(), services::accounting_client(to_dbd()?)));
    let clients = Arc::new(ClientService {
        handle: handle.clone(),
        storage: storage.clone(),
        source,
        directory: Default::default(),
        booted: engine::now(),
        shutdown: Default::default(),
        why_turns: Default::default(),
    });
    let steps = services::steps_server(StepService::new(clients.clone(), Notary::new(&credentials)?));
    let routes = Routes::new(Counted::new(
        services::controller_server::<ClientService>(clients.clone()),
        &handle.counters,
    ))
    .add_service(Counted::new(steps, &handle.counters))
    .add_service(services::agents_server(AgentService::new(handle)))
    .add_service(relay::accounting(to_dbd()?));
    let server = Server::new(routes);
    server.listen_tls(listener, &credentials).context("cannot serve other hosts")?;
    server.listen_local(&config.file, Daemon::Controller).context("cannot serve this host")?;

    sluice_rpc::local::announce_ready();

    let (stop, stopped) = oneshot::channel();
    tokio::spawn(async move {
        await_shutdown(signals, &clients).await;
        server.stop().await;
        let _ = stop.send(());
    });
    engine.run(stopped).await?;
    storage.close().await;
    Ok(())
}

async fn await_shutdown(
    [mut terminate, mut interrupt, mut hangup]: [tokio::signal::unix::Signal; 3],
    clients: &ClientService,
) {
    loop {
        tokio::select! {
            _ = terminate.recv() => return,
            _ = interrupt.recv() => return,
            () = clients.shutdown.notified() => return,
            _ = hangup.recv() => {}
        }
        // Only the daemon's own user, or root, can signal it.
        let caller = Caller::new(Uid::ROOT, Gid(0), Witness::Trusted);
        if let Err(rejection) = clients.reconfigure_as(caller).await {
            tracing::error!("{rejection}");
        }
    }
}
