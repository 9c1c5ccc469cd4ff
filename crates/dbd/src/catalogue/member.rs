//! A caller, with their place among the accounts.

use std::collections::BTreeSet;
use std::sync::Arc;

use sluice_model::access::{Action, Caller};
use sluice_model::accounts::ROOT;
use sluice_model::dataset::Dataset;
use sluice_model::ids::Uid;
use sluice_model::rejection::RejectionKind;

use crate::keeper::{Edition, Error};

pub struct Member {
    pub caller: Caller,
    pub edition: Arc<Edition>,
    pub slurm_user: Uid,
}

impl Member {
    pub fn check(&self, action: Action<'_>) -> Result<(), Error> {
        Ok(self.caller.check(action, self.slurm_user)?)
    }

    pub fn check_reads(&self, dataset: &Dataset) -> Result<(), Error> {
        let (readers, owner, account) = (&dataset.readers, dataset.owner, dataset.account.as_deref());
        let is_granted = readers.everyone
            || readers.users.contains(&self.caller.uid)
            || readers.accounts.iter().any(|account| self.is_within(account));
        let checked = self.caller.check(Action::ReadDataset { owner, account, is_granted }, self.slurm_user);
        checked.map_err(|refusal| {
            refusal.kind.because(format!("dataset {}: {}", dataset.name, refusal.detail)).into()
        })
    }

    pub fn check_manages(&self, dataset: &Dataset) -> Result<(), Error> {
        self.check(Action::ManageDataset { owner: dataset.owner, account: dataset.account.as_deref() })
    }

    /// Whether the user is in this account, or in one beneath it.
    pub fn is_within(&self, account: &str) -> bool {
        self.edition.clusters().iter().any(|cluster| {
            let own = cluster.of_user(&self.caller.clearance.user);
            own.flat_map(|own| cluster.lineage(own.id)).any(|above| above.account == account)
        })
    }

    pub fn default_account(&self) -> Option<String> {
        self.edition
            .clusters()
            .iter()
            .find_map(|cluster| cluster.default_account(&self.caller.clearance.user))
            .map(Into::into)
    }

    /// The account's name as the registry has it.
    pub fn known_account(&self, account: &str) -> Result<String, Error> {
        let account = account.to_lowercase();
        match account == ROOT
            || self.edition.clusters().iter().any(|cluster| cluster.of_account(&account).is_some())
        {
            true => Ok(account),
            false => {
                Err(RejectionKind::InvalidAccount.because(format!("no account is named {account}")).into())
            }
        }
    }

    /// An account that the user may charge a dataset to. One above theirs would escape their own quota.
    pub fn chargeable(&self, account: &str) -> Result<String, Error> {
        let (account, user) = (self.known_account(account)?, &self.caller.clearance.user);
        let is_own = self
            .edition
            .clusters()
            .iter()
            .any(|cluster| cluster.of_user(user).any(|own| own.account == account));
        if !is_own && self.check(Action::Coordinate(Some(&account))).is_err() {
            return Err(RejectionKind::InvalidAccount
                .because(format!("{user} is not in account {account}"))
                .into());
        }
        Ok(account)
    }

    /// The accounts that a dataset of this one counts against: itself and those above it.
    pub fn charged<'a>(&'a self, account: Option<&'a str>) -> BTreeSet<&'a str> {
        let above = self.edition.clusters().iter().flat_map(|cluster| {
            let own = account.and_then(|account| cluster.of_account(account));
            own.into_iter().flat_map(|own| cluster.lineage(own.id)).map(|above| above.account.as_str())
        });
        above.chain(account).chain([ROOT]).collect()
    }
}
