//! Follows dbd's registry: tells dbd of this cluster, stores each version that it sends, and says so.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use sluice_config::{Config, Endpoint};
use sluice_model::accounts::{Cluster, Registry};
use sluice_model::hostlist;
use sluice_model::tres::Tres;
use sluice_rpc::pb::accounting_client::AccountingClient;
use sluice_rpc::pb::follower_order::Kind as Order;
use sluice_rpc::pb::follower_report::Kind as Report;
use sluice_rpc::{FromWire, ToWire, client, pb};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::transport::Channel;

use crate::handle::Handle;
use crate::state::State;

/// The pauses between calls while dbd is away. The longest is well within the time that dbd waits for us.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(320);

/// Runs until the engine stops. While dbd is away, the stored copy holds.
pub async fn follow(mut handle: Handle, own: Endpoint, mut dbd: AccountingClient<Channel>) {
    let (mut pause, mut is_missed) = (FIRST_PAUSE, false);
    while handle.snapshots.wait_for(|snapshot| snapshot.state.config.accounting.enabled).await.is_ok() {
        let answered = || {
            pause = FIRST_PAUSE;
            if std::mem::take(&mut is_missed) {
                tracing::info!("dbd sends accounts and QOS again");
            }
        };
        let Err(error) = converse(&mut handle, &own, &mut dbd, answered).await else { return };
        if pause == LONGEST_PAUSE && !std::mem::replace(&mut is_missed, true) {
            tracing::warn!("accounts and QOS stay as they are until dbd answers: {error:#}");
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn plain(status: Status) -> anyhow::Error {
    anyhow!(client::causes(&status))
}

async fn converse(
    handle: &mut Handle,
    own: &Endpoint,
    dbd: &mut AccountingClient<Channel>,
    mut answered: impl FnMut(),
) -> Result<()> {
    let (reports, outgoing) = mpsc::channel(1);
    let report = |kind| reports.send(pb::FollowerReport { kind: Some(kind) });
    let mut orders = dbd.follow_registry(ReceiverStream::new(outgoing)).await.map_err(plain)?.into_inner();
    let State { mut config, accounts, .. } = handle.snapshot().state.clone();
    let copy = (accounts.registry.version > 0).then(|| accounts.registry.as_ref().to_wire());
    report(introduction(&config, own, copy)).await?;
    loop {
        let order = tokio::select! {
            order = orders.message() => order.map_err(plain)?.context("dbd has stopped")?,
            roster = handle.roster.changed() => {
                if roster.is_err() {
                    return Ok(());
                }
                let before = std::mem::replace(&mut config, handle.snapshot().state.config.clone());
                if !Arc::ptr_eq(&before, &config) {
                    report(introduction(&config, own, None)).await?;
                }
                continue;
            }
        };
        match order.kind {
            Some(Order::Registry(registry)) => {
                if let Some(version) = take(handle, Registry::from_wire(registry)?).await? {
                    report(Report::Applied(version)).await?;
                }
            }
            Some(Order::ListActive(_)) => {
                let snapshot = handle.snapshot();
                report(Report::Active(spawn_blocking(move || active_jobs(&snapshot.state)).await?)).await?;
            }
            None => {}
        }
        answered();
    }
}

/// Returns its version once it is stored, or `None` if it must not replace the copy.
async fn take(handle: &Handle, registry: Registry) -> Result<Option<u64>> {
    let snapshot = handle.snapshot();
    let (copy, cluster) = (&snapshot.state.accounts.registry, &snapshot.state.config.cluster_name);
    if copy.version > 0 && copy.store != registry.store {
        if registry.clusters.iter().all(|known| known.name != *cluster) {
            tracing::error!(
                "dbd has another database than the one that this cluster's accounts came from, so they stay as they \
                 are; give dbd the old one or an empty one, or replace them with `sacctmgr add cluster {cluster}`"
            );
            return Ok(None);
        }
        tracing::warn!("accounts and QOS are replaced by those of dbd's new database");
    }
    let version = registry.version;
    // The next call brings dbd the copy.
    ensure!(
        copy.store != registry.store || version >= copy.version,
        "dbd has gone back to an older registry"
    );
    if registry != **copy {
        let newly_missing = handle.call(move |machine| {
            let before = machine.state().missing_partition_qos();
            machine.set_registry(registry.into());
            Vec::from_iter(
                machine.state().missing_partition_qos().into_iter().filter(|one| !before.contains(one)),
            )
        });
        newly_missing.await?.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    Ok(Some(version))
}

fn introduction(config: &Config, own: &Endpoint, copy: Option<pb::Registry>) -> Report {
    let mut tres = Tres::default();
    for node in &config.nodes {
        let cpus = (node.hardware.cores() * node.hardware.threads_per_core).into();
        tres.add(&Tres { cpus, memory_mb: node.hardware.memory_mb, nodes: 1, ..Tres::default() });
        node.gres.iter().for_each(|gres| tres.add_gres(gres));
    }
    let tracked = &config.accounting.tracked_gres;
    tres.named.retain(|counted| tracked.contains(&counted.name));
    let cluster = Cluster {
        name: config.cluster_name.clone(),
        control_host: own.address.clone(),
        control_port: own.port.into(),
        tres,
        node_list: hostlist::fold_sorted(config.nodes.iter().map(|node| &node.name)),
    };
    Report::Introduction(pb::Introduction { cluster: Some(cluster.to_wire()), tres: tracked.clone(), copy })
}

fn active_jobs(state: &State) -> pb::ActiveJobs {
    let mut first = BTreeMap::new();
    for job in state.jobs.values().filter(|job| job.ending.is_none()) {
        first.entry(state.charge(job)).or_insert(job.id);
    }
    let jobs = first.into_iter().map(|(charge, job)| pb::ActiveJob {
        job: job.0,
        association: charge.association.map(|id| id.0),
        qos: charge.qos.map(|id| id.0),
    });
    pb::ActiveJobs { jobs: jobs.collect() }
}
