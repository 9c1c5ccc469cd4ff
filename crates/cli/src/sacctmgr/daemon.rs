//! sacctmgr's calls to dbd.

use anyhow::{Result, anyhow};
use sluice_model::accounts::Registry;
use sluice_model::accounts::edit::{
    RegistryChange, RegistryEdit, RegistryOutcome, Transaction, TransactionPage, TransactionQuery,
};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_rpc::client::{Patience, read_all};
use sluice_rpc::{FromWire, ToWire, pb};

use super::Manager;
use crate::session::{self, call_failure};

/// A refusal's own words say more than "Invalid request" in front of them would.
pub fn plainly(failure: anyhow::Error) -> anyhow::Error {
    match failure.chain().next().and_then(|outermost| outermost.downcast_ref()) {
        Some(Rejection { kind: RejectionKind::InvalidRequest, detail }) => anyhow!(detail.clone()),
        _ => failure,
    }
}

impl Manager {
    /// As far as the caller may see it.
    pub(super) fn registry(&mut self) -> Result<Registry> {
        let reply = self
            .cluster
            .client
            .accounting(Patience::Restart, async |mut dbd| dbd.read_registry(pb::Empty {}).await);
        Ok(Registry::from_wire(reply.map_err(call_failure)?.into_inner())?)
    }

    /// What the edits would do.
    pub(super) fn try_out(&mut self, edits: &[RegistryEdit]) -> Result<RegistryOutcome> {
        self.send(edits, true, None)
    }

    /// Makes the edits, unless the registry has changed since `if_version`.
    pub(super) fn commit(
        &mut self,
        edits: &[RegistryEdit],
        if_version: Option<u64>,
    ) -> Result<RegistryOutcome> {
        let outcome = self.send(edits, false, if_version)?;
        for cluster in &outcome.unapplied {
            self.notice(format_args!(
                "the controller of {cluster} is away, and will apply this when it returns"
            ));
        }
        if self.verbose {
            self.notice(format_args!("the accounts are now at version {}", outcome.version));
        }
        Ok(outcome)
    }

    fn send(
        &mut self,
        edits: &[RegistryEdit],
        dry_run: bool,
        if_version: Option<u64>,
    ) -> Result<RegistryOutcome> {
        let change =
            RegistryChange { request: session::request_id()?, edits: edits.to_vec(), dry_run, if_version };
        let change: pb::RegistryChange = change.to_wire();
        let reply = self
            .cluster
            .client
            .accounting(Patience::Restart, async |mut dbd| dbd.change_registry(change.clone()).await);
        Ok(RegistryOutcome::from_wire(reply.map_err(call_failure)?.into_inner())?)
    }

    pub(super) fn transactions(&mut self, query: &TransactionQuery) -> Result<Vec<Transaction>> {
        let query: pb::TransactionQuery = query.to_wire();
        let pages = self.cluster.client.accounting(Patience::Restart, async |mut dbd| {
            read_all(dbd.transactions(query.clone()).await?).await
        });
        let mut transactions = Vec::new();
        for page in pages.map_err(call_failure)? {
            transactions.extend(TransactionPage::from_wire(page)?.transactions);
        }
        Ok(transactions)
    }
}
