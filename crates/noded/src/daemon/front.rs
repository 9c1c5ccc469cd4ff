//! The local socket, on which this host's commands reach the controller and accounting.

use std::path::PathBuf;

use anyhow::Context;
use sluice_config::{Config, Endpoint};
use sluice_model::access::Role;
use sluice_rpc::keys::Credentials;
use sluice_rpc::local::Daemon;
use sluice_rpc::{Server, relay};
use tonic::service::Routes;
use tonic::transport::Channel;

use super::controller::Controller;

/// Who this host is, and where the other daemons are.
pub struct Contacts {
    pub credentials: Credentials,
    keys: PathBuf,
    route: Route,
}

#[derive(PartialEq, Eq)]
struct Route {
    role: Role,
    controller: Endpoint,
    accounting: Endpoint,
}

impl Contacts {
    /// A host that is not a node is a login host.
    pub fn load(config: &Config, host: &str) -> anyhow::Result<Self> {
        let role = if config.node(host).is_some() { Role::Compute } else { Role::Login };
        let (controller, accounting) =
            (config.controller.endpoint.clone(), config.accounting.endpoint.clone());
        let credentials = Credentials::load(&config.keys, role, host)?;
        Ok(Self { credentials, keys: config.keys.clone(), route: Route { role, controller, accounting } })
    }

    pub fn same_route(&self, other: &Self) -> bool {
        self.route == other.route
    }

    fn channel(&self, role: Role, Endpoint { address, port, .. }: &Endpoint) -> anyhow::Result<Channel> {
        sluice_rpc::channel(&self.credentials, role, address, *port)
            .with_context(|| format!("{address}:{port}"))
    }

    /// Each is a connection of its own, so that a flood of commands does not hold up orders.
    pub fn controller(&self) -> anyhow::Result<Controller> {
        let (endpoint, keys) = (self.route.controller.clone(), self.keys.clone());
        Ok(Controller { channel: self.channel(Role::Controller, &endpoint)?, endpoint, keys })
    }

    pub fn relay(&self, config: &Config, host: &str) -> anyhow::Result<Server> {
        let accounting = self.channel(Role::Accounting, &self.route.accounting)?;
        let controller = self.controller()?.channel;
        let routes = Routes::new(relay::controller(controller.clone()))
            .add_service(relay::steps(controller))
            .add_service(relay::accounting(accounting));
        let server = Server::new(routes);
        server
            .listen_local(&config.file, Daemon::Agent(host))
            .context("cannot listen for this host's commands")?;
        Ok(server)
    }
}
