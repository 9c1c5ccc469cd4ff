//! What `PrivateData` leaves of the registry for one caller.

use std::collections::HashSet;

use sluice_model::access::{Clearance, Concerned, Private};
use sluice_model::accounts::{Accounts, Association, QosList, Registry};
use sluice_model::command::Replacement;

/// A user's clearance for reading, over all clusters.
pub fn clearance(user: &str, clusters: &[Accounts]) -> Clearance {
    let mut clearance = Clearance { user: user.into(), ..Clearance::default() };
    for Clearance { level, coordinated, .. } in clusters.iter().map(|cluster| Clearance::of(user, cluster)) {
        clearance.level = level;
        clearance.coordinated.extend(coordinated);
    }
    clearance.coordinated.sort();
    clearance.coordinated.dedup();
    clearance
}

/// An association whose parent is hidden has none, and holds as its own what it inherits.
pub fn visible(
    registry: &Registry,
    clusters: &[Accounts],
    sees: impl Fn(Private, Concerned<'_>) -> bool,
) -> Registry {
    let sees_user = |user: &str| sees(Private::Users, Concerned { user: Some(user), ..Concerned::default() });
    let mut seen = registry.clone();
    seen.accounts.retain(|account| {
        sees(Private::Accounts, Concerned { account: Some(&account.name), ..Concerned::default() })
    });
    seen.accounts.iter_mut().for_each(|account| account.coordinators.retain(|user| sees_user(user)));
    seen.users.retain(|user| sees_user(&user.name));
    seen.offboarded.retain(|user| sees_user(user));
    seen.wckeys.retain(|wckey| sees_user(&wckey.user));
    seen.associations.retain(|association| {
        let (user, account) = (association.user.as_deref(), Some(association.account.as_str()));
        sees(Private::Users, Concerned { user, account, uid: None })
    });
    let ids: HashSet<_> = seen.associations.iter().map(|association| association.id).collect();
    for association in &mut seen.associations {
        if association.parent.take_if(|parent| !ids.contains(parent)).is_some()
            && let Some(cluster) =
                clusters.iter().find(|cluster| cluster.association(association.id).is_some())
        {
            inherit(association, cluster);
        }
    }
    seen
}

fn inherit(association: &mut Association, cluster: &Accounts) {
    let id = association.id;
    let items = cluster.allowed_qos(id).into_iter().map(String::from).collect();
    association.qos = QosList { own: Some(Replacement { items }), ..QosList::default() };
    association.default_qos = cluster.default_qos(id).map(String::from);
    association.priority = cluster.priority(id);
    association.limits = cluster.limits(id);
}
