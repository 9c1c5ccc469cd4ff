//! One cluster's part of the registry, indexed, with what each association inherits.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{AdminLevel, Association, Limits, Qos, ROOT, Registry};
use crate::ids::{AssociationId, QosId};

/// How deep a tree of accounts may be. It also ends a walk up a damaged one.
pub const MAX_DEPTH: usize = 64;

/// The maps hold positions in the registry's lists.
#[derive(Debug, Default)]
pub struct Accounts {
    pub registry: Arc<Registry>,
    associations: HashMap<AssociationId, usize>,
    of_user: HashMap<String, Vec<usize>>,
    of_account: HashMap<String, usize>,
    children: HashMap<AssociationId, Vec<usize>>,
    qos_by_id: HashMap<QosId, usize>,
    qos_by_name: HashMap<String, usize>,
    /// These two hold only users who have such rights.
    coordinated: HashMap<String, Vec<usize>>,
    admin_levels: HashMap<String, AdminLevel>,
}

impl Accounts {
    pub fn new(registry: Arc<Registry>, cluster: &str) -> Self {
        let mut index = Self::default();
        let all = registry.associations.iter().enumerate();
        for (at, association) in all.filter(|(_, found)| found.cluster.eq_ignore_ascii_case(cluster)) {
            index.associations.insert(association.id, at);
            match &association.user {
                Some(user) => index.of_user.entry(user.clone()).or_default().push(at),
                None => _ = index.of_account.insert(association.account.clone(), at),
            }
            if let Some(parent) = association.parent {
                index.children.entry(parent).or_default().push(at);
            }
        }
        for account in &registry.accounts {
            for user in &account.coordinators {
                index
                    .coordinated
                    .entry(user.clone())
                    .or_default()
                    .extend(index.of_account.get(&account.name));
            }
        }
        let cleared = registry.users.iter().filter(|user| user.admin_level > AdminLevel::None);
        Self {
            qos_by_id: registry.qos.iter().map(|qos| qos.id).zip(0..).collect(),
            qos_by_name: registry.qos.iter().map(|qos| qos.name.clone()).zip(0..).collect(),
            admin_levels: cleared.map(|user| (user.name.clone(), user.admin_level)).collect(),
            registry,
            ..index
        }
    }

    fn at<'a>(&'a self, positions: Option<&'a Vec<usize>>) -> impl Iterator<Item = &'a Association> + Clone {
        positions.into_iter().flatten().map(|at| &self.registry.associations[*at])
    }

    pub fn association(&self, id: AssociationId) -> Option<&Association> {
        self.associations.get(&id).map(|at| &self.registry.associations[*at])
    }

    /// In no order.
    pub fn associations(&self) -> impl Iterator<Item = &Association> {
        self.associations.values().map(|at| &self.registry.associations[*at])
    }

    pub fn of_account(&self, account: &str) -> Option<&Association> {
        self.of_account.get(account).map(|at| &self.registry.associations[*at])
    }

    pub fn of_user(&self, user: &str) -> impl Iterator<Item = &Association> + Clone {
        self.at(self.of_user.get(user))
    }

    pub fn children(&self, id: AssociationId) -> impl Iterator<Item = &Association> {
        self.at(self.children.get(&id))
    }

    pub fn default_account(&self, user: &str) -> Option<&str> {
        self.of_user(user).find(|association| association.is_default).map(|found| found.account.as_str())
    }

    /// The association that a job runs under: that of its partition, or else the one for any.
    pub fn find(&self, user: &str, account: &str, partition: Option<&str>) -> Option<&Association> {
        let in_account = || self.of_user(user).filter(|found| found.account.eq_ignore_ascii_case(account));
        in_account()
            .find(|found| partition.is_some_and(|name| found.is_for_partition(name)))
            .or_else(|| in_account().find(|found| found.partition.is_none()))
    }

    /// An association, then each above it up to the root.
    pub fn lineage(&self, id: AssociationId) -> impl Iterator<Item = &Association> {
        std::iter::successors(self.association(id), |below| self.association(below.parent?)).take(MAX_DEPTH)
    }

    pub fn qos(&self, id: QosId) -> Option<&Qos> {
        self.qos_by_id.get(&id).map(|at| &self.registry.qos[*at])
    }

    pub fn qos_named(&self, name: &str) -> Option<&Qos> {
        let found = self.qos_by_name.get(name).or_else(|| self.qos_by_name.get(&name.to_lowercase()));
        found.map(|at| &self.registry.qos[*at])
    }

    pub fn allowed_qos(&self, id: AssociationId) -> BTreeSet<&str> {
        let lineage: Vec<_> = self.lineage(id).collect();
        lineage.iter().rev().fold(BTreeSet::new(), |mut allowed, association| {
            let list = &association.qos;
            if let Some(own) = &list.own {
                allowed = own.items.iter().map(String::as_str).collect();
            }
            allowed.extend(list.added.iter().map(String::as_str));
            allowed.retain(|name| !list.removed.iter().any(|removed| removed == name));
            allowed
        })
    }

    pub fn default_qos(&self, id: AssociationId) -> Option<&str> {
        self.lineage(id).find_map(|association| association.default_qos.as_deref())
    }

    pub fn priority(&self, id: AssociationId) -> Option<u32> {
        self.lineage(id).find_map(|association| association.priority)
    }

    /// Its own limits, and those that it inherits.
    pub fn limits(&self, id: AssociationId) -> Limits {
        let mut limits = self.association(id).map(|own| own.limits.clone()).unwrap_or_default();
        for limit in self.lineage(id).skip(1).flat_map(|above| &above.limits.entries) {
            if !limit.name.is_for_group() && limits.get(limit.name, &limit.tres).is_none() {
                limits.set(limit.name, &limit.tres, Some(limit.value));
            }
        }
        limits
    }

    pub fn admin_level(&self, user: &str) -> AdminLevel {
        self.admin_levels.get(user).copied().unwrap_or_default()
    }

    /// The accounts that a user coordinates and all beneath them, in name order.
    pub fn coordinated_by(&self, user: &str) -> Vec<String> {
        let (mut open, mut found): (Vec<_>, _) =
            (self.at(self.coordinated.get(user)).collect(), BTreeSet::new());
        while let Some(association) = open.pop() {
            if found.insert(association.account.clone()) {
                open.extend(self.children(association.id).filter(|child| child.user.is_none()));
            }
        }
        found.into_iter().collect()
    }

    /// Whether any user but root has an admin level or coordinates an account.
    pub fn clears_anyone(&self) -> bool {
        !self.coordinated.is_empty() || self.admin_levels.keys().any(|user| user != ROOT)
    }
}
