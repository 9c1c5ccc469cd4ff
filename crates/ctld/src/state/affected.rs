//! Which jobs a new registry can matter to.

use std::collections::HashSet;
use std::sync::Arc;

use sluice_model::accounts::Accounts;

use super::{Job, State};

/// The users with an association that has changed, or lies beneath one that has.
fn affected_users<'a>(old: &'a Accounts, new: &'a Accounts) -> HashSet<&'a str> {
    let mut users = HashSet::new();
    for (own, other) in [(old, new), (new, old)] {
        let mut open: Vec<_> =
            own.associations().filter(|it| other.association(it.id) != Some(*it)).collect();
        let mut seen = HashSet::new();
        while let Some(association) = open.pop() {
            if seen.insert(association.id) {
                users.extend(association.user.as_deref());
                open.extend(own.children(association.id));
            }
        }
    }
    users
}

impl State {
    /// The unfinished jobs to derive again, now that its accounts have replaced `old`.
    pub fn jobs_affected_since(&self, old: &Accounts) -> Vec<Arc<Job>> {
        let new = &self.accounts;
        // Any job may use a QOS, through its partition if not by name.
        let is_everyone = old.registry.qos != new.registry.qos;
        let users = affected_users(old, new);
        if users.is_empty() && !is_everyone {
            return Vec::new();
        }
        let unfinished = self.jobs.values().filter(|job| job.finished().is_none());
        unfinished.filter(|job| is_everyone || users.contains(job.owner.user.as_str())).cloned().collect()
    }
}

#[test]
fn a_change_reaches_the_users_beneath_it_before_and_after() {
    use sluice_model::accounts::{Association, Registry};
    use sluice_model::ids::AssociationId;

    let tree = [
        (1, None, None),
        (2, Some(1), None),
        (3, Some(1), None),
        (4, Some(2), Some("ann")),
        (5, Some(3), Some("bob")),
    ];
    let accounts = |edit: fn(&mut Vec<Association>)| {
        let mut associations = Vec::from(tree.map(|(id, parent, user)| Association {
            id: AssociationId(id),
            parent: parent.map(AssociationId),
            user: user.map(String::from),
            ..Association::default()
        }));
        edit(&mut associations);
        Accounts::new(Registry { associations, ..Registry::default() }.into(), "")
    };
    let affected = |edit| {
        let (old, new) = (accounts(|_| {}), accounts(edit));
        let mut users = Vec::from_iter(affected_users(&old, &new));
        users.sort();
        users.join(" ")
    };
    assert_eq!(affected(|_| {}), "");
    assert_eq!(affected(|all| all[0].priority = Some(1)), "ann bob");
    assert_eq!(affected(|all| all[2].parent = Some(AssociationId(2))), "bob");
    assert_eq!(affected(|all| _ = all.remove(3)), "ann");
    assert_eq!(affected(|all| all[3].user = Some("anne".into())), "ann anne");
}
