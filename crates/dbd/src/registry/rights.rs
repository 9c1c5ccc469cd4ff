//! Which [`Action`] each edit is, for [`Caller::may`] to decide, and how far a coordinator may go.

use sluice_model::access::{Action, Caller, Concerned};
use sluice_model::accounts::edit::{Entity, Operator, RegistryEdit, RegistryVerb, Terms};
use sluice_model::accounts::{AdminLevel, Association, LimitName, Registry};
use sluice_model::rejection::RejectionKind;

use super::{Editor, Refusable, terms};

/// The accounts beneath those that it is given are left out, since each cluster has its own tree.
pub fn cleared(caller: &Caller, registry: &Registry) -> Caller {
    let mut caller = caller.clone();
    let clearance = &mut caller.clearance;
    let user = registry.users.iter().find(|user| user.name == clearance.user);
    clearance.level = user.map(|user| user.admin_level).unwrap_or_default();
    let given = registry.accounts.iter().filter(|account| account.coordinators.contains(&clearance.user));
    clearance.coordinated = given.map(|account| account.name.clone()).collect();
    clearance.coordinated.extend(caller.mandate.iter().flat_map(|own| own.accounts.clone()));
    clearance.coordinated.sort();
    caller
}

fn denied(why: String) -> Refusable {
    Err(RejectionKind::AccessDenied.because(why))
}

impl Editor<'_> {
    pub(super) fn may(&self, action: Action<'_>) -> bool {
        self.caller.may(action, self.context.slurm_user)
    }

    pub(super) fn require(&self, action: Action<'_>) -> Refusable {
        self.caller.check(action, self.context.slurm_user)
    }

    /// Turns away those who manage nothing before an answer can tell them what exists.
    pub(super) fn check_may_try(&self, edit: &RegistryEdit) -> Refusable {
        let beside_defaults = Terms { default_account: None, default_wckey: None, ..edit.terms.clone() };
        let users = &edit.selection.users;
        match (edit.entity, edit.verb) {
            (Entity::User, RegistryVerb::Modify)
                if beside_defaults == Terms::default() && !users.is_empty() =>
            {
                users.iter().try_for_each(|user| self.require_self(&self.user_name(user)))
            }
            _ => self.require_manager(),
        }
    }

    /// The caller must be an operator, or coordinate some account.
    pub(super) fn require_manager(&self) -> Refusable {
        self.require(Action::Coordinate(self.caller.clearance.coordinated.first().map(String::as_str)))
    }

    pub(super) fn require_self(&self, user: &str) -> Refusable {
        // Those who may see a user whatever is private are that user and the operators.
        if self.may(Action::SeePrivate(Concerned { user: Some(user), ..Concerned::default() })) {
            return Ok(());
        }
        self.require(Action::Operate)
    }

    /// For making, renaming or removing a user of this level.
    pub(super) fn require_level(&self, level: AdminLevel) -> Refusable {
        match level {
            AdminLevel::None => Ok(()),
            AdminLevel::Operator => self.require(Action::Operate),
            AdminLevel::Administrator => self.require(Action::Administer),
        }
    }

    /// The caller must coordinate the association's account, or one above it.
    pub(super) fn require_coordinator(&self, association: &Association) -> Refusable {
        if self.draft.lineage(association).any(|above| self.may(Action::Coordinate(Some(&above.account)))) {
            return Ok(());
        }
        self.require(Action::Coordinate(None))
    }

    /// A coordinator's own account is not theirs to change.
    pub(super) fn require_coordinator_above(&self, association: &Association) -> Refusable {
        match association.parent.and_then(|parent| self.draft.get(parent)) {
            Some(parent) => self.require_coordinator(parent).map_err(|refusal| {
                // Any other refusal names its own cause, such as being on a compute node.
                if self.require_coordinator(association).is_err() {
                    return refusal;
                }
                refusal
                    .kind
                    .because(format!("only an operator or a coordinator of {} may do that", parent.account))
            }),
            None => self.require(Action::Operate),
        }
    }

    /// A coordinator hands out no QOS that the account above lacks, and no higher priority or `Max` limit.
    pub(super) fn check_may_set(&self, old: &Association, new: &Association, terms: &Terms) -> Refusable {
        if self.may(Action::Operate) {
            return Ok(());
        }
        self.require_coordinator_above(old)?;
        self.require_coordinator_above(new)?;
        let Some(parent) = new.parent.and_then(|parent| self.draft.get(parent)) else { return Ok(()) };
        let account = &parent.account;
        // Unlike shares, a priority counts against every other account's jobs.
        let most = self.draft.lineage(parent).find_map(|above| above.priority).unwrap_or(0);
        if terms.priority.is_some() && new.priority.is_some_and(|priority| priority > most) {
            return denied(format!("a coordinator cannot go beyond Priority={most} of account {account}"));
        }
        for change in terms.qos.iter().filter(|change| change.operator != Operator::Subtract) {
            let names = terms::qos_names(change, &self.draft)?;
            if let Some(qos) = names.iter().find(|qos| !self.draft.may_use(parent, qos)) {
                return denied(format!("a coordinator cannot give QOS {qos}, which account {account} lacks"));
            }
        }
        for change in terms.limits.iter().filter(|change| !change.name.is_for_group()) {
            let (name, tres) = (change.name, terms::tres_of(change, &self.draft)?);
            let Some(bound) = self.draft.lineage(parent).find_map(|above| above.limits.get(name, &tres))
            else {
                continue;
            };
            let is_within =
                |value| if name == LimitName::MinPrioThreshold { value >= bound } else { value <= bound };
            if !new.limits.get(name, &tres).is_some_and(is_within) {
                let amount = if tres.is_empty() { bound.to_string() } else { format!("{tres}={bound}") };
                return denied(format!(
                    "a coordinator cannot go beyond {name}={amount} of account {account}"
                ));
            }
        }
        Ok(())
    }
}
