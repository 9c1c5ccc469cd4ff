//! Adding, changing and removing associations, whether of a cluster, an account or a user.

use std::collections::{BTreeSet, HashSet};

use sluice_model::access::Action;
use sluice_model::accounts::edit::{ListChange, Operator, Place, Terms};
use sluice_model::accounts::{Association, MAX_DEPTH, QosList};
use sluice_model::command::Replacement;
use sluice_model::ids::AssociationId;

use super::draft::{Draft, described, place};
use super::terms::{self, change_list};
use super::{ActiveJob, Editor, Refusable, invalid, log};

/// The most records that a refusal names.
const MAX_NAMED: usize = 10;

/// `what: one; two; and 5 more`, unless there are no items.
pub fn refuse_any(what: &str, mut items: impl Iterator<Item = String>) -> Refusable {
    let mut named: Vec<_> = items.by_ref().take(MAX_NAMED).collect();
    match items.count() {
        0 if named.is_empty() => return Ok(()),
        0 => {}
        more => named.push(format!("and {more} more")),
    }
    Err(invalid(format!("{what}: {}", named.join("; "))))
}

/// A list that is emptied gives way to the parent's.
fn change_qos(list: &mut QosList, operator: Operator, names: Vec<String>) {
    if operator == Operator::Set {
        *list = QosList { own: Some(Replacement { items: Vec::new() }), ..QosList::default() };
    }
    if let Some(own) = &mut list.own {
        change_list(&mut own.items, operator, names.clone());
        list.own.take_if(|own| own.items.is_empty());
    }
    if list.own.is_none() && operator != Operator::Set {
        let (gains, loses) = match operator {
            Operator::Add => (&mut list.added, &mut list.removed),
            _ => (&mut list.removed, &mut list.added),
        };
        change_list(loses, Operator::Subtract, names.clone());
        change_list(gains, Operator::Add, names);
    }
}

fn set_terms(association: &mut Association, terms: &Terms, draft: &Draft) -> Refusable {
    terms::change_limits(&mut association.limits, &terms.limits, draft)?;
    for change in &terms.qos {
        change_qos(&mut association.qos, change.operator, terms::qos_names(change, draft)?);
    }
    if let Some(name) = &terms.default_qos {
        association.default_qos = (!name.is_empty()).then(|| draft.qos_name(name)).transpose()?;
    }
    if let Some(priority) = terms.priority {
        association.priority = terms::whole("Priority", priority)?;
    }
    if let Some(comment) = &terms.comment {
        association.comment.clone_from(comment);
    }
    association.shares = terms.shares.unwrap_or(association.shares);
    Ok(())
}

/// Whether an association feels it when these terms are set above it.
fn inherits(below: &Association, terms: &Terms) -> bool {
    let QosList { own, added, removed } = &below.qos;
    let passes = |change: &ListChange| {
        let is_open = |name: &String| !added.iter().chain(removed).any(|own| own.eq_ignore_ascii_case(name));
        change.operator == Operator::Set || change.names.iter().any(is_open)
    };
    let mut limits = terms.limits.iter().filter(|limit| !limit.name.is_for_group());
    terms.parent.is_some()
        || limits.any(|limit| below.limits.get(limit.name, &limit.tres).is_none())
        || (own.is_none() && terms.qos.iter().any(passes))
        || (terms.default_qos.is_some() && below.default_qos.is_none())
        || (terms.priority.is_some() && below.priority.is_none())
}

impl Editor<'_> {
    /// Adds an association where `blank` says, and gives it its id and terms.
    pub(super) fn add_association(&mut self, blank: Association, terms: &Terms) -> Refusable<Association> {
        self.draft.check_room()?;
        let mut association = blank.clone();
        set_terms(&mut association, terms, &self.draft)?;
        self.check_may_set(&blank, &association, terms)?;
        self.check_depth(&association, 0)?;
        self.draft.rest.last_ids.association += 1;
        association.id = AssociationId(self.draft.rest.last_ids.association);
        if association.user.is_some() {
            self.default_qos_in_doubt.insert(association.id);
        }
        self.log_added(&association, terms);
        self.draft.put(association.clone());
        Ok(association)
    }

    /// Returns them, and those beneath that inherit from them what has changed.
    pub(super) fn modify_associations(
        &mut self,
        ids: &[AssociationId],
        terms: &Terms,
    ) -> Refusable<Vec<Place>> {
        let mut modified = Vec::new();
        for id in ids {
            let Some(old) = self.draft.get(*id).cloned() else { continue };
            let mut new = old.clone();
            set_terms(&mut new, terms, &self.draft)?;
            if let Some(parent) = &terms.parent {
                new.parent = Some(self.new_parent(&old, &parent.to_lowercase())?);
            }
            self.check_may_set(&old, &new, terms)?;
            if new.parent != old.parent
                || terms::are_for_associations(&Terms { parent: None, ..terms.clone() })
            {
                self.draft.take(*id);
                self.draft.put(new);
                modified.push(*id);
            }
        }
        self.reset_usage(&modified, terms)?;
        if !terms.qos.is_empty() || terms.default_qos.is_some() {
            self.default_qos_in_doubt.extend(self.draft.with_descendants(&modified, |_| true));
        }
        self.log_modified(&modified, &log::settings(terms, false));
        let touched = self.draft.with_descendants(&modified, |below| inherits(below, terms));
        Ok(self.draft.each(&touched).map(place).collect())
    }

    fn reset_usage(&mut self, ids: &[AssociationId], terms: &Terms) -> Refusable {
        let Some(reset) = terms::usage_reset(terms, &self.draft)? else { return Ok(()) };
        self.require(Action::Operate)?;
        if reset.raw_usage != 0.0 {
            return Err(invalid("the RawUsage of an account or user can only be set to 0"));
        }
        for id in self.draft.with_descendants(ids, |_| true) {
            if let Some(association) = self.draft.take(id) {
                self.draft.put(Association { usage_reset: Some(reset), ..association });
            }
        }
        Ok(())
    }

    fn new_parent(&self, moved: &Association, name: &str) -> Refusable<AssociationId> {
        let Association { cluster, account, .. } = moved;
        let Some(parent) = self.draft.account_on(name, cluster) else {
            return Err(invalid(format!("parent account {name:?} does not exist on cluster {cluster}")));
        };
        if self.draft.lineage(parent).any(|above| above.id == moved.id) {
            return Err(invalid(format!(
                "account {name} is within account {account}, so it cannot be its parent"
            )));
        }
        if moved.parent != Some(parent.id) {
            let accounts = self.draft.with_descendants(&[moved.id], |below| below.user.is_none());
            let depth = |association| self.draft.lineage(association).count();
            let height =
                self.draft.each(&accounts).map(depth).max().unwrap_or(0).saturating_sub(depth(moved));
            self.check_depth(&Association { parent: Some(parent.id), ..moved.clone() }, height)?;
        }
        Ok(parent.id)
    }

    /// The last level is kept for users.
    fn check_depth(&self, association: &Association, levels_beneath: usize) -> Refusable {
        if association.user.is_none() && self.draft.lineage(association).count() + levels_beneath >= MAX_DEPTH
        {
            return Err(invalid(format!("accounts may be at most {} deep beneath root", MAX_DEPTH - 2)));
        }
        Ok(())
    }

    /// Removes them with all beneath them, and returns those. A user loses their default account only
    /// together with their other associations on that cluster.
    pub(super) fn remove_associations(&mut self, ids: &[AssociationId]) -> Refusable<Vec<Association>> {
        let ids = self.draft.with_descendants(ids, |_| true);
        let doomed: HashSet<_> = ids.iter().copied().collect();
        self.refuse_if_active("remove", |active| {
            active.charge.association.is_some_and(|id| doomed.contains(&id))
        })?;
        let removed: Vec<_> = ids.iter().filter_map(|id| self.draft.take(*id)).collect();
        let defaults = removed.iter().filter(|gone| self.draft.is_default(gone));
        let mut lost: BTreeSet<_> =
            defaults.filter_map(|gone| Some((gone.user.as_ref()?, &gone.cluster, &gone.account))).collect();
        lost.retain(|(user, cluster, account)| self.draft.of_member(user, cluster, account).next().is_none());
        let stranded = lost
            .iter()
            .filter(|(user, cluster, _)| self.draft.of_user(user).any(|left| left.cluster == **cluster));
        refuse_any(
            "You can not remove the default account of a user; give them another, or remove them altogether",
            stranded.map(|(user, cluster, account)| {
                format!("user {user} in account {account} on cluster {cluster}")
            }),
        )?;
        for (user, cluster, _) in lost {
            self.draft.default_accounts.remove(&(user.clone(), cluster.clone()));
        }
        Ok(removed)
    }

    pub(super) fn refuse_if_active(&self, deed: &str, is_affected: impl Fn(&ActiveJob) -> bool) -> Refusable {
        let jobs = self.context.active.iter().filter(|active| is_affected(active)).map(|active| {
            let association = active.charge.association.and_then(|id| self.draft.get(id));
            let whose = association.map(|found| format!(" of {}", described(found)));
            format!("job {}{}", active.job, whose.unwrap_or_default())
        });
        refuse_any(&format!("Job(s) active, cancel job(s) before {deed}"), jobs)
    }

    pub(super) fn check_default_qos(&self) -> Refusable {
        let barred = self.draft.each(&self.default_qos_in_doubt).filter_map(|association| {
            let qos =
                self.draft.default_qos(association).filter(|qos| !self.draft.may_use(association, qos))?;
            Some(format!("{qos} for {}", described(association)))
        });
        refuse_any("these associations would not have access to their default QOS", barred)
    }
}
