//! One epoch as leader: the engine, its services, and the tasks that talk to dbd.

use std::sync::Arc;

use anyhow::{Result, ensure};
use sluice_model::access::Role;
use sluice_rpc::link::Notary;
use sluice_rpc::services;
use sluice_rpc::watched::Watched;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::service::Routes;

use crate::counters::Counted;
use crate::engine::Engine;
use crate::service::agents::AgentService;
use crate::service::clients::ClientService;
use crate::service::membership::MembershipService;
use crate::service::steps::StepService;
use crate::standby::Tenure;
use crate::station::{Duty, Office, Station};
use crate::storage::Storage;
use crate::{completions, outbox, registry, waste};

/// Why a controller should leave the lead to another, or to its own next try.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(&'static str);

/// It would hold the lease, and no host would listen to it.
pub fn check_certificate(station: &Station) -> Result<(), Unfit> {
    let has_expired = station.credentials.facts().expires.is_some_and(|end| end < crate::engine::now());
    match station.credentials.is_revoked() || has_expired {
        true => Err(Unfit("its certificate is revoked or has expired, so it must join again")),
        false => Ok(()),
    }
}

pub struct Term {
    engine: Engine,
    station: Arc<Station>,
    tenure: Option<Tenure>,
    _tasks: JoinSet<()>,
}

impl Term {
    /// Shuts out the last leader, reads the store, and has the station send its calls here.
    pub async fn begin(
        station: &Arc<Station>,
        storage: &Arc<Storage>,
        tenure: Option<Tenure>,
    ) -> Result<Self> {
        let (config, credentials) = (station.config(), &station.credentials);
        let epoch = storage.take_over(&config.cluster_name, tenure.as_ref().map(Tenure::token)).await?;
        let membership = MembershipService::open(station.clone(), storage.clone(), epoch).await?;
        check_certificate(station)?;
        let delivered = watch::Sender::new(0);
        let (engine, handle) =
            Engine::new(config.clone(), storage.clone(), epoch, delivered.subscribe()).await?;

        ensure!(
            Arc::ptr_eq(&config, &station.config()),
            Unfit("its configuration changed while it was taking over")
        );

        let dbd = &config.accounting.endpoint;
        let to_dbd = || {
            sluice_rpc::channel(credentials, Role::Accounting, &dbd.address, dbd.port)
                .map(services::accounting_client)
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(outbox::deliver(handle.clone(), storage.clone(), to_dbd()?, delivered));
        tasks.spawn(registry::follow(handle.clone(), station.own.clone(), to_dbd()?));
        tasks.spawn(waste::follow(handle.clone(), to_dbd()?));
        tasks.spawn(completions::deliver(handle.clone(), storage.clone()));
        tasks.spawn(handle.clone().keep_trend());
        let clients = Arc::new(ClientService {
            handle: handle.clone(),
            storage: storage.clone(),
            station: station.clone(),
            directory: Default::default(),
            rules: crate::rules::Rules::new(handle.clone()),
            dbd: to_dbd()?,
            call_turns: Default::default(),
            denials: Default::default(),
            page_turns: Default::default(),
            why_turns: Default::default(),
        });
        let controller = services::controller_server::<ClientService>(clients.clone());
        let steps = services::steps_server(StepService::new(clients.clone(), Notary::new(credentials)));
        let auditor = || {
            let clients = clients.clone();
            move |call| clients.clone().note_denial(call)
        };
        let routes = Routes::new(Watched::new(Counted::new(controller, &handle.counters), auditor()))
            .add_service(Watched::new(Counted::new(steps, &handle.counters), auditor()))
            .add_service(services::agents_server(AgentService::new(handle)))
            .add_service(Watched::new(services::membership_server(membership.into()), auditor()));
        let office = Office { epoch, routes: routes.prepare(), clients, tenure: tenure.clone() };
        station.duty.send_replace(Duty::Leading(office.into()));
        Ok(Self { engine, station: station.clone(), tenure, _tasks: tasks })
    }

    /// Runs until `stop` ends, or another controller takes the store.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        self.engine.run(stop).await
    }
}

/// Calls are broken off before the engine goes, so that their commands ask the next leader, and are not refused.
impl Drop for Term {
    fn drop(&mut self) {
        self.tenure.iter().for_each(Tenure::end);
        self.station.stand_by(None);
    }
}
