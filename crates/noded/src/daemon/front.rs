//! This host's ways to the other daemons, and the local socket on which its commands use them.

use anyhow::Context;
use bytes::Bytes;
use sluice_config::bundle::Bundle;
use sluice_config::{Config, Endpoint};
use sluice_model::access::Role;
use sluice_rpc::clusters::Neighbours;
use sluice_rpc::keys::Credentials;
use sluice_rpc::leader::Controllers;
use sluice_rpc::local::Daemon;
use sluice_rpc::pb::accounting_client::AccountingClient;
use sluice_rpc::{Server, membership, pb, relay, services};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::service::Routes;
use tonic::transport::Channel;

use super::controller::Controller;

/// Who this host is, and where the other daemons are.
#[derive(Clone)]
pub struct Contacts {
    pub credentials: Credentials,
    /// For the agent's own calls. Commands have another connection, so that a flood does not hold up orders.
    pub controller: Controller,
    controllers: Controllers,
    accounting: Endpoint,
}

/// Relays this host's commands, and keeps its certificate current.
pub struct Front {
    pub contacts: Contacts,
    server: Server,
    _following: JoinSet<()>,
}

impl Contacts {
    /// A host that is not a node is a login host.
    pub fn load(config: &Config, host: &str) -> anyhow::Result<Self> {
        let role = if config.node(host).is_some() { Role::Compute } else { Role::Login };
        let credentials = Credentials::load(&config.keys, role, host)?;
        let controllers = Controllers::new(&credentials, config.controller.all().map(Endpoint::parts));
        let controller = Controller {
            leader: controllers.follow()?,
            endpoints: config.controller.all().cloned().collect(),
            keys: config.keys.clone(),
        };
        Ok(Self { credentials, controller, controllers, accounting: config.accounting.endpoint.clone() })
    }

    /// Whether these can serve in place of `newer`, whose certificate they then take up.
    pub fn catch_up_with(&self, newer: &Self) -> bool {
        (&self.controller.endpoints, &self.accounting) == (&newer.controller.endpoints, &newer.accounting)
            && self.credentials.catch_up_with(&newer.credentials)
    }

    fn to_accounting(&self) -> anyhow::Result<Channel> {
        Ok(sluice_rpc::channel(
            &self.credentials,
            Role::Accounting,
            &self.accounting.address,
            self.accounting.port,
        )?)
    }

    /// It connects at its first call.
    pub fn accounting_client(&self) -> anyhow::Result<AccountingClient<Channel>> {
        self.to_accounting().map(services::accounting_client)
    }

    pub async fn fetch_configuration(&self) -> anyhow::Result<Bundle> {
        let fetched = services::membership_client(self.controller.leader.clone()).fetch(pb::Empty {}).await;
        let files =
            fetched.map_err(|status| self.controller.explain(status).context(self.controller.no_link()))?;
        Ok(Bundle(membership::files_from_wire(files.into_inner())))
    }
}

impl Front {
    /// `digests` gets that of the controller's configuration, on each connection and at each change.
    pub fn open(
        contacts: Contacts,
        config: &Config,
        host: &str,
        digests: watch::Sender<Bytes>,
    ) -> anyhow::Result<Self> {
        let (credentials, accounting) = (&contacts.credentials, contacts.to_accounting()?);
        let neighbours = Neighbours::new(&config.cluster_name, credentials, accounting.clone());
        let leader = contacts.controllers.follow()?.or_neighbours(neighbours);
        let routes = Routes::new(relay::controller(leader.clone()))
            .add_service(relay::steps(leader.clone()))
            .add_service(relay::membership(leader))
            .add_service(contacts.controllers.clone().survey_server())
            .add_service(relay::accounting(accounting));
        let server = Server::new(routes);
        server
            .listen_local(&config.file, Daemon::Agent(host))
            .context("cannot listen for this host's commands")?;
        let (mut following, told) = (JoinSet::new(), move |digest| drop(digests.send_replace(digest)));
        following.spawn(membership::follow(credentials.clone(), contacts.controller.leader.clone(), told));
        Ok(Self { contacts, server, _following: following })
    }

    pub async fn close(self) {
        self.server.stop().await;
    }
}
