//! Accounts, and their places in each cluster's tree.

use std::collections::BTreeSet;

use sluice_model::access::Action;
use sluice_model::accounts::edit::{EditOutcome, Terms};
use sluice_model::accounts::{Account, Association, ROOT};

use super::draft::place;
use super::names::{Wanted, check_name};
use super::{Editor, Refusable, invalid, log, terms};

impl Editor<'_> {
    pub(super) fn add_accounts(&mut self, wanted: &Wanted<'_>, terms: &Terms) -> Refusable<EditOutcome> {
        let parent_name =
            terms.parent.as_ref().or(wanted.parents.first()).map_or(ROOT.into(), |name| name.to_lowercase());
        let mut outcome = EditOutcome::default();
        for cluster in wanted.target_clusters(&self.draft)? {
            let Some(parent) = self.draft.account_on(&parent_name, &cluster).map(|parent| parent.id) else {
                if self.draft.of_account(&parent_name).next().is_none() {
                    return Err(invalid(format!("parent account {parent_name:?} does not exist")));
                }
                outcome.notes.push(format!("No account {parent_name} on cluster {cluster}, skipping"));
                continue;
            };
            for name in wanted.accounts.iter() {
                if self.draft.account_on(name, &cluster).is_some() {
                    outcome.notes.push(format!("Already existing account {name} on cluster {cluster}"));
                    continue;
                }
                if self.draft.accounts.contains_key(name) {
                    // Or a coordinator could take an account that is another's into their own.
                    self.require_coordinator_everywhere(name)?;
                } else {
                    self.create_account(name, &parent_name, terms)?;
                    outcome.names.push(name.clone());
                }
                let (cluster, account) = (cluster.clone(), name.clone());
                let blank = Association { cluster, account, parent: Some(parent), ..Association::default() };
                outcome.associations.push(place(&self.add_association(blank, terms)?));
            }
        }
        Ok(outcome)
    }

    fn create_account(&mut self, name: &str, parent: &str, terms: &Terms) -> Refusable {
        check_name("account", name)?;
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let description = given(&terms.description).unwrap_or_else(|| name.into());
        let organization =
            given(&terms.organization).unwrap_or_else(|| if parent == ROOT { name } else { parent }.into());
        let info = format!("description='{description}', organization='{organization}'");
        self.note("Add Accounts", name.into(), info).accounts.push(name.into());
        let account = Account { name: name.into(), description, organization, ..Account::default() };
        self.draft.accounts.insert(name.into(), account);
        Ok(())
    }

    pub(super) fn modify_accounts(&mut self, wanted: &Wanted<'_>, terms: &Terms) -> Refusable<EditOutcome> {
        let ids = wanted.account_associations(&self.draft);
        let mut outcome = EditOutcome::default();
        if terms.description.is_some() || terms.organization.is_some() {
            self.require(Action::Operate)?;
            let placed: BTreeSet<_> = self.draft.each(&ids).map(|association| &association.account).collect();
            let records = wanted.account_records(&self.draft).into_iter().map(|account| account.name.clone());
            outcome.names =
                records.filter(|name| !wanted.narrows_accounts() || placed.contains(name)).collect();
            self.describe_accounts(&outcome.names, terms);
        }
        if terms::are_for_associations(terms) {
            outcome.associations = self.modify_associations(&ids, terms)?;
        }
        Ok(outcome)
    }

    fn describe_accounts(&mut self, names: &[String], terms: &Terms) {
        for name in names {
            let Some(account) = self.draft.accounts.get_mut(name) else { continue };
            terms.description.iter().for_each(|text| account.description.clone_from(text));
            terms.organization.iter().for_each(|text| account.organization.clone_from(text));
        }
        if !names.is_empty() {
            let texts = [("description", &terms.description), ("organization", &terms.organization)];
            self.note("Modify Accounts", log::any_named(names), log::texts(&texts)).accounts = names.into();
        }
    }

    /// The accounts beneath lose their associations too, but stay on record.
    pub(super) fn remove_accounts(&mut self, wanted: &Wanted<'_>) -> Refusable<EditOutcome> {
        let ids = wanted.account_associations(&self.draft);
        let mut names = Vec::new();
        if !wanted.narrows_accounts() {
            self.require(Action::Operate)?;
            names.extend(wanted.account_records(&self.draft).into_iter().map(|account| account.name.clone()));
        }
        if self.draft.each(&ids).map(|found| &found.account).chain(&names).any(|name| name == ROOT) {
            return Err(invalid("the account root cannot be removed; remove its cluster instead"));
        }
        self.draft.each(&ids).try_for_each(|association| self.require_coordinator_above(association))?;
        let removed = self.remove_associations(&ids)?;
        if names.is_empty() {
            self.log_removed(&removed);
        } else {
            names.iter().for_each(|name| _ = self.draft.accounts.remove(name));
            self.note("Remove Accounts", log::all_named(&names), String::new()).accounts.clone_from(&names);
        }
        Ok(EditOutcome { names, associations: removed.iter().map(place).collect(), ..EditOutcome::default() })
    }
}
