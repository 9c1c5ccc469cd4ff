//! The users who manage an account.

use sluice_model::access::Action;
use sluice_model::accounts::edit::{EditOutcome, Operator, Place};

use super::names::Wanted;
use super::terms::change_list;
use super::{Editor, Refusable, invalid};

/// Each pair is given as a place with no cluster.
fn outcome(associations: Vec<Place>) -> EditOutcome {
    let mut names = Vec::new();
    change_list(
        &mut names,
        Operator::Set,
        associations.iter().filter_map(|pair| pair.user.clone()).collect(),
    );
    EditOutcome { names, associations, ..EditOutcome::default() }
}

fn pair(account: &str, user: &str) -> Place {
    Place { account: account.into(), user: Some(user.into()), ..Place::default() }
}

impl Editor<'_> {
    pub(super) fn add_coordinators(&mut self, wanted: &Wanted<'_>) -> Refusable<EditOutcome> {
        if !(1..=super::MAX_RECORDS).contains(&wanted.users.len().saturating_mul(wanted.accounts.len())) {
            return Err(invalid(format!(
                "name the users and accounts, in at most {} pairs",
                super::MAX_RECORDS
            )));
        }
        if let Some(unknown) = wanted.users.iter().find(|name| !self.draft.users.contains_key(*name)) {
            return Err(invalid(format!("there is no user {unknown:?}; add them to an account first")));
        }
        let mut pairs = Vec::new();
        for name in wanted.accounts.iter() {
            self.require_coordinator_everywhere(name)?;
            let Some(account) = self.draft.accounts.get_mut(name) else {
                return Err(invalid(format!("there is no account {name:?}")));
            };
            change_list(&mut account.coordinators, Operator::Add, wanted.users.to_vec());
            for user in wanted.users.iter() {
                let line = self.note("Add Account Coord", user.clone(), name.clone());
                (line.accounts, line.users) = (vec![name.clone()], vec![user.clone()]);
                pairs.push(pair(name, user));
            }
        }
        Ok(outcome(pairs))
    }

    pub(super) fn remove_coordinators(&mut self, wanted: &Wanted<'_>) -> Refusable<EditOutcome> {
        if wanted.users.is_empty() && wanted.accounts.is_empty() {
            return Err(invalid("name the coordinators to remove, or their accounts"));
        }
        self.dismiss_coordinators(|account, user| {
            wanted.accounts.admits(account) && wanted.users.admits(user)
        })
        .map(outcome)
    }

    pub(super) fn dismiss_coordinators(
        &mut self,
        is_meant: impl Fn(&str, &str) -> bool,
    ) -> Refusable<Vec<Place>> {
        let mut pairs = Vec::new();
        for account in self.draft.accounts.values_mut() {
            let dismissed = account.coordinators.extract_if(.., |user| is_meant(&account.name, user));
            pairs.extend(dismissed.map(|user| pair(&account.name, &user)));
        }
        for Place { account, user, .. } in &pairs {
            self.require_coordinator_everywhere(account)?;
            let user = user.clone().unwrap_or_default();
            let target = format!("(user='{user}') && (acct='{account}')");
            let line = self.note("Remove Account Coords", target, String::new());
            (line.accounts, line.users) = (vec![account.clone()], vec![user]);
        }
        Ok(pairs)
    }

    /// A coordinator holds on every cluster, so whoever names one must as well.
    pub(super) fn require_coordinator_everywhere(&self, account: &str) -> Refusable {
        if self.draft.of_account(account).next().is_none() {
            return self.require(Action::Coordinate(Some(account)));
        }
        self.draft.of_account(account).try_for_each(|association| self.require_coordinator(association))
    }
}
