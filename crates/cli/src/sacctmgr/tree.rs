//! The associations of every cluster, in the order of their trees.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sluice_model::accounts::{Accounts, Association, Registry};

/// The registry, with an index for each cluster.
pub struct Trees {
    pub registry: Arc<Registry>,
    clusters: BTreeMap<String, Accounts>,
}

/// An association, and the tree that it is in.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub association: &'a Association,
    pub tree: &'a Accounts,
}

impl Trees {
    pub fn new(registry: Registry) -> Self {
        let registry = Arc::new(registry);
        let names: BTreeSet<_> =
            registry.associations.iter().map(|association| &association.cluster).collect();
        let clusters =
            names.into_iter().map(|name| (name.clone(), Accounts::new(registry.clone(), name))).collect();
        Self { registry, clusters }
    }

    pub fn of_cluster(&self, cluster: &str) -> Option<&Accounts> {
        self.clusters.get(cluster)
    }

    pub fn all(&self) -> impl Iterator<Item = &Accounts> {
        self.clusters.values()
    }

    /// Each account is followed by its users, and then by the accounts beneath it.
    pub fn in_order(&self) -> Vec<Placed<'_>> {
        let placed = self
            .all()
            .flat_map(|tree| tree.associations().map(move |association| Placed { association, tree }));
        let mut placed: Vec<_> = placed.collect();
        placed.sort_by_cached_key(|placed| (&placed.association.cluster, placed.lineage()));
        placed
    }
}

impl<'a> Placed<'a> {
    /// `/research/vision/0-alice/dev/`
    pub fn lineage(&self) -> String {
        let below_root = self.tree.lineage(self.association.id).filter(|found| found.parent.is_some());
        let steps = Vec::from_iter(below_root.map(|found| match (&found.user, &found.partition) {
            (Some(user), Some(partition)) => format!("0-{user}/{partition}/"),
            (Some(user), None) => format!("0-{user}/"),
            (None, _) => format!("{}/", found.account),
        }));
        steps.iter().rev().fold("/".into(), |path, step| path + step)
    }

    /// The account above an account's association. A user's has none.
    pub fn parent_name(&self) -> Option<&'a str> {
        let parent = self.tree.association(self.association.parent?)?;
        self.association.user.is_none().then_some(&parent.account)
    }
}

/// An association's own changes to its QOS, as `a,+b,-c`.
pub fn own_qos(association: &Association) -> impl Iterator<Item = String> {
    let list = &association.qos;
    let own = list.own.iter().flat_map(|own| own.items.iter().cloned());
    own.chain(list.added.iter().map(|name| format!("+{name}")))
        .chain(list.removed.iter().map(|name| format!("-{name}")))
}
