//! A registry that is being edited, indexed so that an edit costs what it touches.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sluice_model::accounts::edit::Place;
use sluice_model::accounts::{Account, Association, Cluster, MAX_DEPTH, Qos, Registry, User, WcKey};
use sluice_model::ids::AssociationId;

use super::{MAX_RECORDS, Refusable, invalid};

/// A user's association among their others: cluster, account, partition.
type Seat = (String, String, Option<String>);

#[derive(Default)]
pub struct Draft {
    /// The version, ids and TRES. Its lists of records are empty until [`Self::finish`].
    pub rest: Registry,
    pub clusters: BTreeMap<String, Cluster>,
    pub accounts: BTreeMap<String, Account>,
    pub users: BTreeMap<String, User>,
    pub qos: BTreeMap<String, Qos>,
    /// By user, cluster and name.
    pub wckeys: BTreeMap<(String, String, String), WcKey>,
    /// By user and cluster. It stands in for [`Association::is_default`] until the end.
    pub default_accounts: HashMap<(String, String), String>,
    associations: BTreeMap<AssociationId, Association>,
    /// By account, then cluster.
    of_account: HashMap<String, BTreeMap<String, AssociationId>>,
    of_user: HashMap<String, BTreeMap<Seat, AssociationId>>,
    children: HashMap<AssociationId, BTreeSet<AssociationId>>,
}

fn seat(association: &Association) -> Seat {
    (association.cluster.clone(), association.account.clone(), association.partition.clone())
}

pub fn place(association: &Association) -> Place {
    let (cluster, account, partition) = seat(association);
    Place { cluster, account, user: association.user.clone(), partition }
}

/// `user1 in account vision on cluster alpha`, for a message.
pub fn described(association: &Association) -> String {
    let Association { cluster, account, .. } = association;
    let user = association.user.as_ref().map(|user| format!("user {user} in ")).unwrap_or_default();
    let partition = association.partition.as_ref().map(|name| format!(", partition {name}"));
    format!("{user}account {account} on cluster {cluster}{}", partition.unwrap_or_default())
}

fn by_name<T>(records: &mut Vec<T>, name: fn(&T) -> &String) -> BTreeMap<String, T> {
    records.drain(..).map(|record| (name(&record).clone(), record)).collect()
}

impl Draft {
    pub fn new(mut registry: Registry) -> Self {
        let associations = std::mem::take(&mut registry.associations);
        let key = |key: &WcKey| (key.user.clone(), key.cluster.clone(), key.name.clone());
        let mut draft = Self {
            clusters: by_name(&mut registry.clusters, |cluster| &cluster.name),
            accounts: by_name(&mut registry.accounts, |account| &account.name),
            users: by_name(&mut registry.users, |user| &user.name),
            qos: by_name(&mut registry.qos, |qos| &qos.name),
            wckeys: registry.wckeys.drain(..).map(|wckey| (key(&wckey), wckey)).collect(),
            rest: registry,
            ..Self::default()
        };
        for association in associations {
            if let Some(user) = association.user.clone().filter(|_| association.is_default) {
                draft
                    .default_accounts
                    .insert((user, association.cluster.clone()), association.account.clone());
            }
            draft.put(association);
        }
        draft
    }

    /// Clusters, accounts and users in order of name, and the rest in order of id.
    pub fn finish(mut self) -> Registry {
        let mut associations: Vec<_> = std::mem::take(&mut self.associations).into_values().collect();
        for association in &mut associations {
            association.is_default = self.is_default(association);
        }
        let mut registry = Registry {
            clusters: self.clusters.into_values().collect(),
            accounts: self.accounts.into_values().collect(),
            users: self.users.into_values().collect(),
            qos: self.qos.into_values().collect(),
            wckeys: self.wckeys.into_values().collect(),
            associations,
            ..self.rest
        };
        registry.qos.sort_by_key(|qos| qos.id);
        registry.wckeys.sort_by_key(|wckey| wckey.id);
        registry
    }

    /// Call before adding a record.
    pub fn check_room(&self) -> Refusable {
        let lengths = [self.clusters.len(), self.accounts.len(), self.users.len(), self.qos.len()];
        if lengths.iter().sum::<usize>() + self.associations.len() + self.wckeys.len() >= MAX_RECORDS {
            return Err(invalid(format!("the registry holds at most {MAX_RECORDS} records")));
        }
        Ok(())
    }

    pub fn put(&mut self, association: Association) {
        let id = association.id;
        match association.user.clone() {
            Some(user) => self.of_user.entry(user).or_default().insert(seat(&association), id),
            None => {
                let clusters = self.of_account.entry(association.account.clone()).or_default();
                clusters.insert(association.cluster.clone(), id)
            }
        };
        if let Some(parent) = association.parent {
            self.children.entry(parent).or_default().insert(id);
        }
        self.associations.insert(id, association);
    }

    /// Takes an association out, to drop it or to [`Self::put`] it back changed.
    pub fn take(&mut self, id: AssociationId) -> Option<Association> {
        let association = self.associations.remove(&id)?;
        match &association.user {
            Some(user) => self.of_user.get_mut(user)?.remove(&seat(&association)),
            None => self.of_account.get_mut(&association.account)?.remove(&association.cluster),
        };
        if let Some(siblings) = association.parent.and_then(|parent| self.children.get_mut(&parent)) {
            siblings.remove(&id);
        }
        Some(association)
    }

    pub fn get(&self, id: AssociationId) -> Option<&Association> {
        self.associations.get(&id)
    }

    pub fn associations(&self) -> impl Iterator<Item = &Association> {
        self.associations.values()
    }

    /// Not for changing where one is.
    pub fn associations_mut(&mut self) -> impl Iterator<Item = &mut Association> {
        self.associations.values_mut()
    }

    pub fn each<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a AssociationId>,
    ) -> impl Iterator<Item = &Association> {
        ids.into_iter().filter_map(|id| self.get(*id))
    }

    pub fn account_on(&self, account: &str, cluster: &str) -> Option<&Association> {
        self.get(*self.of_account.get(account)?.get(cluster)?)
    }

    /// The account's own association on each cluster.
    pub fn of_account(&self, account: &str) -> impl Iterator<Item = &Association> {
        self.each(self.of_account.get(account).into_iter().flat_map(BTreeMap::values))
    }

    pub fn of_user(&self, user: &str) -> impl Iterator<Item = &Association> {
        self.each(self.of_user.get(user).into_iter().flat_map(BTreeMap::values))
    }

    /// A user's associations in one account, for any partition.
    pub fn of_member(&self, user: &str, cluster: &str, account: &str) -> impl Iterator<Item = &Association> {
        let first = (cluster.to_string(), account.to_string(), None);
        let from_first = self.of_user.get(user).map(|seats| seats.range(first..)).into_iter().flatten();
        self.each(from_first.take_while(move |(at, _)| at.0 == cluster && at.1 == account).map(|(_, id)| id))
    }

    pub fn has_seat(&self, user: &str, seat: &Seat) -> bool {
        self.of_user.get(user).is_some_and(|seats| seats.contains_key(seat))
    }

    pub fn children(&self, id: AssociationId) -> impl Iterator<Item = &Association> {
        self.each(self.children.get(&id).into_iter().flatten())
    }

    /// An association, then each above it up to the root.
    pub fn lineage<'a>(&'a self, association: &'a Association) -> impl Iterator<Item = &'a Association> {
        std::iter::successors(Some(association), |below| self.get(below.parent?)).take(MAX_DEPTH)
    }

    /// These associations and, depth first, those beneath that `descends` admits, each once.
    pub fn with_descendants(
        &self,
        ids: &[AssociationId],
        descends: impl Fn(&Association) -> bool,
    ) -> Vec<AssociationId> {
        let (mut open, mut seen): (Vec<_>, _) = (ids.iter().rev().copied().collect(), BTreeSet::new());
        let mut found = Vec::new();
        while let Some(id) = open.pop() {
            if seen.insert(id) {
                found.push(id);
                let mut below: Vec<_> = self.children(id).filter(|child| descends(child)).collect();
                below.sort_by_key(|child| (child.user.is_none(), &child.account, &child.user));
                open.extend(below.iter().rev().map(|child| child.id));
            }
        }
        found
    }

    pub fn default_account(&self, user: &str, cluster: &str) -> Option<&String> {
        self.default_accounts.get(&(user.into(), cluster.into()))
    }

    pub fn is_default(&self, association: &Association) -> bool {
        let default = |user| self.default_account(user, &association.cluster);
        association.user.as_deref().and_then(default) == Some(&association.account)
    }

    pub fn may_use(&self, association: &Association, qos: &str) -> bool {
        let lists = |names: &[String]| names.iter().any(|name| name == qos);
        let verdict = self.lineage(association).map(|above| &above.qos).find_map(|list| match &list.own {
            _ if lists(&list.removed) => Some(false),
            _ if lists(&list.added) => Some(true),
            own => own.as_ref().map(|own| lists(&own.items)),
        });
        verdict.unwrap_or(false)
    }

    pub fn default_qos<'a>(&'a self, association: &'a Association) -> Option<&'a str> {
        self.lineage(association).find_map(|above| above.default_qos.as_deref())
    }

    /// A QOS by its name or its id.
    pub fn find_qos(&self, name: &str) -> Option<&Qos> {
        let by_id = || {
            let id: u32 = name.parse().ok()?;
            self.qos.values().find(|qos| qos.id.0 == id)
        };
        self.qos.get(&name.to_lowercase()).or_else(by_id)
    }

    pub fn qos_name(&self, name: &str) -> Refusable<String> {
        self.find_qos(name).map(|qos| qos.name.clone()).ok_or_else(|| {
            let known: Vec<_> = self.qos.keys().map(String::as_str).collect();
            invalid(format!("there is no QOS {name:?}; there are {}", known.join(", ")))
        })
    }
}
