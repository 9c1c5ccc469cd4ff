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
