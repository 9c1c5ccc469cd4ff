//! The names that an edit gives: folded as they are stored, and fit to store.

use std::collections::HashSet;

use sluice_model::accounts::edit::{Entity, RegistryEdit, RegistryVerb, Selection};
use sluice_model::accounts::{Account, Association, User};
use sluice_model::ids::AssociationId;

use super::draft::Draft;
use super::{Editor, Refusable, invalid};

const MAX_NAME_BYTES: usize = 255;
const MAX_TEXT_BYTES: usize = 4096;

/// Commas, bars, quotes, `=`, outer spaces and a leading sign would be misread in lists, parsable output and dumps.
pub fn check_name(what: &str, name: &str) -> Refusable {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(invalid(format!("{what} names have 1 to {MAX_NAME_BYTES} bytes")));
    }
    if name.trim() != name || name.starts_with(['+', '-']) {
        return Err(invalid(format!(
            "the {what} name {name:?} may not begin with a sign, or have a space at an end"
        )));
    }
    match name.chars().find(|letter| letter.is_control() || ",|='\"".contains(*letter)) {
        Some(letter) => Err(invalid(format!("the {what} name {name:?} may not hold {letter:?}"))),
        None => Ok(()),
    }
}

pub fn check_text(what: &str, text: &str) -> Refusable {
    if text.len() > MAX_TEXT_BYTES || text.contains(char::is_control) {
        return Err(invalid(format!("{what} is one line of at most {MAX_TEXT_BYTES} bytes")));
    }
    Ok(())
}

/// Refuses a condition that the edit would pass over, and so hit more than was meant.
pub fn check_conditions(RegistryEdit { verb, entity, selection, .. }: &RegistryEdit) -> Refusable {
    let beside_wckeys =
        || Selection { wckeys: Vec::new(), users: Vec::new(), clusters: Vec::new(), ..selection.clone() };
    match (entity, verb) {
        (Entity::Account, _) if !selection.users.is_empty() => Err(invalid(
            "an account is not selected by User=; for a user's place in it, name the entity user",
        )),
        (Entity::User, RegistryVerb::Modify) if !selection.wckeys.is_empty() => {
            Err(invalid("the users to modify are not selected by WCKey="))
        }
        (Entity::User, RegistryVerb::Remove)
            if !selection.wckeys.is_empty() && beside_wckeys() != Selection::default() =>
        {
            Err(invalid("the WCKeys to remove are selected only by name, user and cluster"))
        }
        _ => Ok(()),
    }
}

/// Each once, in the order given.
#[derive(Default, Clone)]
pub struct Names {
    order: Vec<String>,
    set: HashSet<String>,
}

impl FromIterator<String> for Names {
    fn from_iter<T: IntoIterator<Item = String>>(names: T) -> Self {
        let mut set = HashSet::new();
        Self { order: names.into_iter().filter(|name| set.insert(name.clone())).collect(), set }
    }
}

impl std::ops::Deref for Names {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.order
    }
}

impl Names {
    pub fn folded<'a>(names: impl IntoIterator<Item = &'a String>) -> Self {
        names.into_iter().map(|name| name.to_lowercase()).collect()
    }

    /// An empty list admits every name.
    pub fn admits(&self, name: &str) -> bool {
        self.is_empty() || self.set.contains(name)
    }

    /// The records that it names, or all if it names none.
    pub fn among<'a, T>(&self, records: &'a std::collections::BTreeMap<String, T>) -> Vec<&'a T> {
        if self.is_empty() {
            return records.values().collect();
        }
        let mut names: Vec<_> = self.iter().collect();
        names.sort();
        names.into_iter().filter_map(|name| records.get(name)).collect()
    }
}

/// A [`Selection`], ready to match.
pub struct Wanted<'a> {
    pub given: &'a Selection,
    pub clusters: Names,
    pub accounts: Names,
    pub users: Names,
    pub partitions: Names,
    pub parents: Names,
    pub qos: Names,
    pub wckeys: Names,
    pub descriptions: Names,
    organizations: Names,
    default_accounts: Names,
    default_qos: Names,
    ids: HashSet<u32>,
}

impl Editor<'_> {
    pub(super) fn user_name(&self, name: &str) -> String {
        let keeps_case = self.draft.users.contains_key(name) || self.context.capitalised.contains(name);
        if keeps_case { name.into() } else { name.to_lowercase() }
    }
}

impl<'a> Wanted<'a> {
    pub fn new(given: &'a Selection, editor: &Editor<'_>) -> Self {
        Self {
            given,
            clusters: Names::folded(&given.clusters),
            accounts: Names::folded(&given.accounts),
            users: given.users.iter().map(|name| editor.user_name(name)).collect(),
            partitions: given.partitions.iter().cloned().collect(),
            parents: Names::folded(&given.parents),
            qos: Names::folded(&given.qos),
            wckeys: Names::folded(&given.wckeys),
            descriptions: Names::folded(&given.descriptions),
            organizations: Names::folded(&given.organizations),
            default_accounts: Names::folded(&given.default_accounts),
            default_qos: Names::folded(&given.default_qos),
            ids: given.ids.iter().copied().collect(),
        }
    }

    pub fn admits_id(&self, id: u32) -> bool {
        self.ids.is_empty() || self.ids.contains(&id)
    }

    /// Whether it picks among an account's associations, and so does not mean the account as a whole.
    pub fn narrows_accounts(&self) -> bool {
        let lists = [&self.clusters, &self.partitions, &self.parents, &self.qos, &self.default_qos];
        !self.ids.is_empty() || lists.iter().any(|list| !list.is_empty())
    }

    pub fn narrows_users(&self) -> bool {
        self.narrows_accounts() || !self.accounts.is_empty()
    }

    /// Those that match by their own record, whatever their associations.
    pub fn account_records<'d>(&self, draft: &'d Draft) -> Vec<&'d Account> {
        let mut found = self.accounts.among(&draft.accounts);
        found.retain(|account| {
            self.descriptions.admits(&account.description.to_lowercase())
                && self.organizations.admits(&account.organization.to_lowercase())
        });
        found
    }

    pub fn user_records<'d>(&self, draft: &'d Draft) -> Vec<&'d User> {
        let levels = &self.given.admin_levels;
        let has_default = |user: &User| {
            let mut defaults = draft.clusters.keys().filter_map(|at| draft.default_account(&user.name, at));
            self.default_accounts.is_empty() || defaults.any(|account| self.default_accounts.admits(account))
        };
        let mut found = self.users.among(&draft.users);
        found.retain(|user| (levels.is_empty() || levels.contains(&user.admin_level)) && has_default(user));
        found
    }

    /// The accounts' own associations that match.
    pub fn account_associations(&self, draft: &Draft) -> Vec<AssociationId> {
        let all = self.account_records(draft).into_iter().flat_map(|account| draft.of_account(&account.name));
        all.filter(|found| self.admits(found, draft)).map(|found| found.id).collect()
    }

    pub fn user_associations(&self, draft: &Draft) -> Vec<AssociationId> {
        let mut found = Vec::new();
        for user in self.user_records(draft) {
            // One user may be in thousands of accounts, and a load names each in an edit of its own.
            if let [account] = &*self.accounts {
                let clusters = draft.clusters.keys();
                found.extend(clusters.flat_map(|cluster| draft.of_member(&user.name, cluster, account)));
            } else {
                found.extend(draft.of_user(&user.name));
            }
        }
        found.into_iter().filter(|found| self.admits(found, draft)).map(|found| found.id).collect()
    }

    pub fn admits(&self, association: &Association, draft: &Draft) -> bool {
        let parent = association.parent.and_then(|parent| draft.get(parent));
        let mut qos = self.qos.iter().filter_map(|name| draft.find_qos(name));
        self.clusters.admits(&association.cluster)
            && self.accounts.admits(&association.account)
            && self.partitions.admits(association.partition.as_deref().unwrap_or_default())
            && self.parents.admits(parent.map_or("", |parent| &parent.account))
            && self.admits_id(association.id.0)
            && self.default_qos.admits(draft.default_qos(association).unwrap_or_default())
            && (self.qos.is_empty() || qos.any(|qos| draft.may_use(association, &qos.name)))
    }

    /// The clusters to add something on.
    pub fn target_clusters(&self, draft: &Draft) -> Refusable<Vec<String>> {
        if let Some(unknown) = self.clusters.iter().find(|name| !draft.clusters.contains_key(*name)) {
            return Err(invalid(format!("there is no cluster {unknown:?}")));
        }
        if draft.clusters.is_empty() {
            return Err(invalid(
                "there is no cluster yet; start its controller, or use `sacctmgr add cluster`",
            ));
        }
        Ok(self.clusters.among(&draft.clusters).iter().map(|cluster| cluster.name.clone()).collect())
    }
}
