//! Changes to what is said of a dataset, and to who may read it.

use sluice_model::dataset::{Dataset, Description, Readers};
use sluice_model::spec::MAX_TEXT_BYTES;

use super::invalid;
use super::member::Member;
use crate::keeper::Error;

const MAX_LABELS: usize = 64;
const MAX_READERS: usize = 10_000;

pub fn check_text(what: &str, text: &str) -> Result<(), Error> {
    match text.len() > MAX_TEXT_BYTES || text.contains('\0') {
        true => Err(invalid(format!("{what} may have {MAX_TEXT_BYTES} bytes, and no NUL"))),
        false => Ok(()),
    }
}

pub fn describe(dataset: &mut Dataset, changes: Description, member: &Member) -> Result<(), Error> {
    if let Some(description) = changes.description {
        check_text("a description", &description)?;
        dataset.description = description;
    }
    if let Some(account) = changes.account {
        dataset.account = Some(member.chargeable(&account)?);
    }
    for label in changes.labels {
        check_text("a label", &label)?;
        let split = label.find('=').filter(|at| *at > 0);
        let (key, value) =
            label.split_at(split.ok_or_else(|| invalid(format!("label {label} is not KEY=VALUE")))? + 1);
        dataset.labels.retain(|old| !old.starts_with(key));
        dataset.labels.extend((!value.is_empty()).then(|| label.clone()));
        if dataset.labels.len() > MAX_LABELS {
            return Err(invalid(format!("a dataset may have {MAX_LABELS} labels")));
        }
    }
    dataset.labels.sort();
    Ok(())
}

pub fn grant(readers: &mut Readers, added: Readers, member: &Member) -> Result<(), Error> {
    if readers.users.len() + readers.accounts.len() + added.users.len() + added.accounts.len() > MAX_READERS {
        return Err(invalid(format!("a dataset may be granted to {MAX_READERS} users and accounts")));
    }
    for account in &added.accounts {
        readers.accounts.push(member.known_account(account)?);
    }
    readers.users.extend(added.users);
    readers.everyone |= added.everyone;
    readers.users.sort();
    readers.users.dedup();
    readers.accounts.sort();
    readers.accounts.dedup();
    Ok(())
}

pub fn revoke(readers: &mut Readers, removed: &Readers) {
    let removed_users = std::collections::HashSet::<_>::from_iter(&removed.users);
    let removed_accounts =
        std::collections::HashSet::<_>::from_iter(removed.accounts.iter().map(|name| name.to_lowercase()));
    readers.users.retain(|user| !removed_users.contains(user));
    readers.accounts.retain(|account| !removed_accounts.contains(account));
    readers.everyone &= !removed.everyone;
}
