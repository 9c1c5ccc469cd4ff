//! What every request shares.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use prometheus::{IntCounterVec, Opts};
use sluice_config::{Config, Endpoint};
use sluice_model::access::Role;
use sluice_model::identity::AuditEntry;
use sluice_rpc::clusters::Neighbours;
use sluice_rpc::keys::Credentials;
use sluice_rpc::leader::{Controllers, Upstream};
use sluice_rpc::metrics::Figures;
use sluice_rpc::pb::accounting_client::AccountingClient;
use sluice_rpc::tally::Tally;
use sluice_rpc::{ToWire, membership, pb, services};
use tonic::transport::Channel;
use url::Url;

use crate::account::Accounts;
use crate::command::Places;
use crate::failure::Failure;
use crate::sign_in::Attempts;

/// Of one user at one address, so that a stranger cannot crowd out the others' or keep dbd writing.
const AUDITED_A_MINUTE: u32 = 60;

pub struct App {
    pub config: Config,
    pub url: Url,
    pub controllers: Controllers,
    pub controller: Upstream,
    pub dbd: Channel,
    pub accounts: Accounts,
    pub places: Places,
    /// For requests whose bodies are held in memory.
    pub uploads: Places,
    pub attempts: Attempts,
    refusals: Tally,
    pub responses: IntCounterVec,
}

/// The client's address, which the server attaches to each request.
#[derive(Debug, Clone, Copy)]
pub struct Client(pub IpAddr);

impl Client {
    pub fn via(self) -> String {
        format!("web from {}", self.0)
    }
}

impl App {
    pub fn new(config: Config, url: Url) -> Result<Self> {
        let host = config.web.host.as_deref().context("set web.host in sluice.toml to this host's name")?;
        anyhow::ensure!(
            config.accounting.enabled,
            "the console keeps its sessions in dbd, so it needs AccountingStorageType"
        );
        let credentials = Credentials::load(&config.keys, Role::Web, host)?;
        let Endpoint { address, port, .. } = &config.accounting.endpoint;
        let dbd = sluice_rpc::channel(&credentials, Role::Accounting, address, *port)?;
        let controllers = Controllers::new(&credentials, config.controller.all().map(Endpoint::parts));
        let (leader, neighbours) =
            (controllers.follow()?, Neighbours::new(&config.cluster_name, &credentials, dbd.clone()));
        tokio::spawn(membership::follow(credentials, leader.clone(), drop));
        let responses = IntCounterVec::new(
            Opts::new("sluice_web_responses_total", "By the first digit of their status"),
            &["status"],
        )?;
        ["2xx", "4xx", "5xx"].into_iter().for_each(|class| drop(responses.with_label_values(&[class])));
        if let Some(metrics) = &config.metrics {
            let responses = responses.clone();
            sluice_rpc::metrics::serve(metrics.endpoint("web"), "web", move || {
                let mut figures = Figures::default();
                figures.add(&responses);
                std::future::ready(figures)
            });
        }
        let controller = leader.or_neighbours(neighbours);
        Ok(Self {
            config,
            url,
            controllers,
            controller,
            dbd,
            accounts: Accounts::default(),
            places: Places::default(),
            uploads: Places::default(),
            attempts: Attempts::default(),
            refusals: Tally::default(),
            responses,
        })
    }

    pub fn dbd(&self) -> AccountingClient<Channel> {
        services::accounting_client(self.dbd.clone())
    }

    pub fn is_secure(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// Notes a refusal that no daemon has heard of.
    pub async fn audit(self: &Arc<Self>, client: Client, user: &str, act: &str, failure: &Failure) {
        if self.refusals.count(format!("{user} {}", client.0)) > AUDITED_A_MINUTE {
            return;
        }
        let entry = AuditEntry {
            actor: user.into(),
            via: client.via(),
            act: act.into(),
            refusal: Some(failure.description.clone()),
            ..AuditEntry::default()
        }
        .tamed();
        let wire: pb::AuditEntry = entry.to_wire();
        if let Err(status) = self.dbd().record_audit(wire).await {
            tracing::warn!("the audit log lacks {entry:?}: {}", status.message());
        }
    }
}
