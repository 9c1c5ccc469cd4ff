//! What a controller has whether it leads or stands by: its name, keys, configuration and sockets.

mod leadership;
mod switch;

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use sluice_config::{Config, ControllerSettings, Endpoint, Loaded, Source};
use sluice_model::access::{Caller, Role, Witness};
use sluice_model::ids::{Gid, Uid};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::time::Timestamp;
use sluice_rpc::clusters::Neighbours;
use sluice_rpc::keys::Credentials;
use sluice_rpc::leader::Controllers;
use sluice_rpc::local::Daemon;
use sluice_rpc::metrics::Figures;
use sluice_rpc::{Server, membership, pb, relay};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, watch};
use tonic::service::Routes;

use crate::service::clients::ClientService;
use crate::standby::Tenure;

pub struct Station {
    source: Source,
    pub own: Endpoint,
    pub credentials: Credentials,
    pub booted: Timestamp,
    /// The last that was read without an error.
    pub configuration: watch::Sender<Arc<Config>>,
    /// As they were named when this process started.
    pub all: Vec<Endpoint>,
    pub others: Controllers,
    pub duty: watch::Sender<Duty>,
    /// The host that an administrator has asked to lead instead.
    pub heir: watch::Sender<Option<String>>,
    pub shutdown: Notify,
    is_closed: watch::Sender<bool>,
}

#[derive(Clone)]
pub enum Duty {
    /// `hindrance` says why it could not take over now.
    StandingBy {
        hindrance: Option<String>,
    },
    Leading(Arc<Office>),
}

/// How calls reach a term.
pub struct Office {
    pub epoch: u64,
    pub routes: Routes,
    pub clients: Arc<ClientService>,
    /// A controller without standbys has none, and leads for good.
    pub tenure: Option<Tenure>,
}

impl Duty {
    pub fn office(&self) -> Option<Arc<Office>> {
        match self {
            Self::Leading(office) => Some(office.clone()),
            Self::StandingBy { .. } => None,
        }
    }
}

/// Caught from the start, so that one that comes while the store is read is not lost.
pub struct Signals([Signal; 3]);

impl Signals {
    pub fn new() -> Result<Self> {
        let (terminate, interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(Self([terminate, interrupt, signal(SignalKind::hangup())?]))
    }
}

/// A controller without standbys may run on a host of any name.
fn own_endpoint<'a>(settings: &'a ControllerSettings, host: &str) -> Result<&'a Endpoint> {
    match settings.on_host(host) {
        Some(own) if settings.takes_turns() => Ok(own),
        None if settings.takes_turns() => {
            let hosts = Vec::from_iter(settings.all().map(|known| known.host.as_str())).join(", ");
            Err(anyhow!("this host is {host}, and SlurmctldHost names only {hosts}"))
        }
        own => {
            ensure!(
                own.is_none_or(|own| *own == settings.endpoint),
                "{host} can stand by only if controller.store in sluice.toml is a PostgreSQL database"
            );
            Ok(&settings.endpoint)
        }
    }
}

async fn figures(office: Option<Arc<Office>>) -> Figures {
    let mut figures = match &office {
        Some(office) => office.clients.handle.figures().await,
        None => Figures::default(),
    };
    figures.gauge(
        "sluice_controller_leads",
        "Whether this controller leads",
        u8::from(office.is_some()).into(),
    );
    figures
}

/// Equal for two controllers that would schedule alike, and hand out the same files.
pub fn fingerprint(config: &Config) -> u64 {
    config.fingerprint ^ u64::from_be_bytes(config.bundle.digest())
}

impl Station {
    pub fn new(source: Source, config: Arc<Config>) -> Result<Arc<Self>> {
        let host = nix::unistd::gethostname().context("cannot read the host's name")?;
        let own = own_endpoint(&config.controller, &host.to_string_lossy())?.clone();
        let credentials = Credentials::load(&config.keys, Role::Controller, &own.host)?;
        let all = Vec::from_iter(config.controller.all().cloned());
        let others = all.iter().filter(|other| **other != own && config.controller.takes_turns());
        Ok(Arc::new(Self {
            others: Controllers::new(&credentials, others.map(Endpoint::parts)),
            source,
            own,
            credentials,
            booted: crate::engine::now(),
            configuration: watch::Sender::new(config),
            all,
            duty: watch::Sender::new(Duty::StandingBy { hindrance: None }),
            heir: watch::Sender::new(None),
            shutdown: Notify::new(),
            is_closed: watch::Sender::new(false),
        }))
    }

    pub fn config(&self) -> Arc<Config> {
        self.configuration.borrow().clone()
    }

    pub fn stand_by(&self, hindrance: Option<String>) {
        self.duty.send_if_modified(|duty| {
            let is_same = matches!(duty, Duty::StandingBy { hindrance: known } if *known == hindrance);
            *duty = Duty::StandingBy { hindrance };
            !is_same
        });
    }

    /// Serves other hosts and this one's commands, until told to stop.
    pub fn open(self: &Arc<Self>, listener: TcpListener, signals: Signals) -> Result<()> {
        let (config, credentials) = (self.config(), &self.credentials);
        let controllers = Controllers::new(credentials, self.all.iter().map(Endpoint::parts));
        let (leader, dbd) = (controllers.follow()?, &config.accounting.endpoint);
        if config.controller.takes_turns() || credentials.facts().expires.is_some() {
            // Each controller keeps its own files, since any may be the one that is edited.
            tokio::spawn(membership::follow(credentials.clone(), leader.clone(), drop));
        }
        let dbd = sluice_rpc::channel(credentials, Role::Accounting, &dbd.address, dbd.port)?;
        let leader = leader.or_neighbours(Neighbours::new(&config.cluster_name, credentials, dbd.clone()));
        let routes = switch::routes(&config.cluster_name, self.duty.subscribe(), leader)
            .add_service(pb::leadership_server::LeadershipServer::from_arc(self.clone()))
            .add_service(controllers.survey_server())
            .add_service(relay::accounting(dbd));
        let server = Server::new(routes);
        server.listen_tls(listener, credentials).context("cannot serve other hosts")?;
        server.listen_local(&config.file, Daemon::Controller).context("cannot serve this host")?;
        if let Some(metrics) = &config.metrics {
            let station = self.clone();
            sluice_rpc::metrics::serve(metrics.endpoint("ctld"), "ctld", move || {
                figures(station.duty.borrow().office())
            });
        }
        sluice_rpc::local::announce_ready();

        let station = self.clone();
        tokio::spawn(async move {
            station.await_shutdown(signals).await;
            server.stop().await;
            station.is_closed.send_replace(true);
        });
        Ok(())
    }

    /// Ends once no more calls are taken.
    pub async fn closed(&self) {
        let _ = self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await;
    }

    async fn await_shutdown(&self, Signals([mut terminate, mut interrupt, mut hangup]): Signals) {
        loop {
            tokio::select! {
                _ = terminate.recv() => return,
                _ = interrupt.recv() => return,
                () = self.shutdown.notified() => return,
                _ = hangup.recv() => {}
            }
            let office = self.duty.borrow().office();
            let outcome = match office {
                // Only the daemon's own user, or root, can signal it.
                Some(office) => {
                    let root = Caller::new(Uid::ROOT, Gid(0), Witness::Trusted);
                    office.clients.reconfigure_as(root).await.map(drop)
                }
                None => self.refresh_configuration().await.map(drop),
            };
            outcome.unwrap_or_else(|rejection| tracing::error!("{rejection}"));
        }
    }

    /// Reads the files, and changes nothing.
    pub async fn load_configuration(&self) -> Result<Loaded, Rejection> {
        let kept = |why: String| {
            RejectionKind::InvalidConfiguration.because(format!("the running one is kept\n{why}"))
        };
        let (source, cluster) = (self.source.clone(), self.config().cluster_name.clone());
        let loaded = tokio::task::spawn_blocking(move || Config::load(&source)).await;
        let loaded = loaded.map_err(|error| kept(error.to_string()))?;
        let loaded = loaded.map_err(|problems| kept(problems.to_string()))?;
        match loaded.config.cluster_name == cluster {
            true => Ok(loaded),
            false => {
                Err(kept(format!("ClusterName cannot change from {cluster}, whose jobs the store holds")))
            }
        }
    }

    /// What a standby does for a reconfiguration. Returns the new fingerprint.
    async fn refresh_configuration(&self) -> Result<u64, Rejection> {
        let config = self.load_configuration().await?.config;
        let fingerprint = fingerprint(&config);
        self.configuration.send_replace(config.into());
        tracing::info!("read the configuration again");
        Ok(fingerprint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_knows_itself_by_its_hosts_name_and_stands_by_only_on_postgres() {
        let mut settings = Config::from_text("SlurmctldHost=a\nSlurmctldHost=b.site").unwrap().controller;
        let own = |settings: &_, host| own_endpoint(settings, host).map(|own| own.host.clone());
        assert_eq!(own(&settings, "elsewhere").unwrap(), "a");
        assert!(own(&settings, "b").unwrap_err().to_string().contains("PostgreSQL"));
        settings.store_url = Some("postgres://db/sluice".into());
        assert_eq!(own(&settings, "A.site").unwrap(), "a");
        assert_eq!(own(&settings, "b").unwrap(), "b.site");
        assert!(own(&settings, "elsewhere").unwrap_err().to_string().contains("only a, b.site"));
    }
}
