//! Which terms each edit takes, and those that associations and QOS have in common.

use sluice_model::accounts::edit::{
    Clearable, Entity, LimitChange, ListChange, Operator, RegistryEdit, RegistryVerb, Terms,
};
use sluice_model::accounts::{LimitName, Limits, UsageReset};

use super::draft::Draft;
use super::names::check_text;
use super::{Refusable, invalid};

/// Keeps usage finite, since infinite usage would never decay.
const MAX_AMOUNT: f64 = 1e18;

/// Refuses a term that the edit would have no use for.
pub fn check(edit: &RegistryEdit) -> Refusable {
    use Entity::{Account, Cluster, Qos, User, WcKey};
    use RegistryVerb::{Add, Modify};
    const PLACED: &[Entity] = &[Cluster, Account, User];
    const LIMITED: &[Entity] = &[Cluster, Account, User, Qos];
    const BOTH: &[RegistryVerb] = &[Add, Modify];
    let terms = &edit.terms;
    let uses: [(&str, bool, &[Entity], &[RegistryVerb]); 23] = [
        ("Description", terms.description.is_some(), &[Account, Qos], BOTH),
        ("Organization", terms.organization.is_some(), &[Account], BOTH),
        ("NewName", terms.new_name.is_some(), &[User], &[Modify]),
        ("AdminLevel", terms.admin_level.is_some(), &[User], BOTH),
        ("DefaultAccount", terms.default_account.is_some(), &[User], BOTH),
        ("DefaultWCKey", terms.default_wckey.is_some(), &[User, WcKey], BOTH),
        ("WCKeys", !terms.wckeys.is_empty(), &[User, WcKey], &[Add]),
        ("Parent", terms.parent.is_some(), &[Account], BOTH),
        ("Comment", terms.comment.is_some(), PLACED, BOTH),
        ("Fairshare", terms.shares.is_some(), PLACED, BOTH),
        ("DefaultQOS", terms.default_qos.is_some(), PLACED, BOTH),
        ("QOS", !terms.qos.is_empty(), PLACED, BOTH),
        ("Priority", terms.priority.is_some(), LIMITED, BOTH),
        ("a limit", !terms.limits.is_empty(), LIMITED, BOTH),
        ("RawUsage", terms.raw_usage.is_some(), LIMITED, &[Modify]),
        ("Flags", !terms.flags.is_empty(), &[Qos], BOTH),
        ("Preempt", !terms.preempts.is_empty(), &[Qos], BOTH),
        ("PreemptMode", terms.preempt_mode.is_some(), &[Qos], BOTH),
        ("PreemptExemptTime", terms.preempt_exempt_seconds.is_some(), &[Qos], BOTH),
        ("GraceTime", terms.grace_seconds.is_some(), &[Qos], BOTH),
        ("UsageFactor", terms.usage_factor.is_some(), &[Qos], BOTH),
        ("UsageThreshold", terms.usage_threshold.is_some(), &[Qos], BOTH),
        ("LimitFactor", terms.limit_factor.is_some(), &[Qos], BOTH),
    ];
    let unused = uses
        .iter()
        .find(|(_, is_given, entities, verbs)| {
            *is_given && !(entities.contains(&edit.entity) && verbs.contains(&edit.verb))
        })
        .map(|term| term.0);
    let mut limits = terms.limits.iter().map(|change| change.name);
    let misplaced = limits.find(|name| !takes_limit(edit.entity, *name)).map(LimitName::name);
    if let Some(term) = unused.or(misplaced) {
        return Err(invalid(format!(
            "{} {} does not take {term}",
            edit.verb.name().to_lowercase(),
            edit.entity
        )));
    }
    let texts = [
        ("Description", &terms.description),
        ("Organization", &terms.organization),
        ("Comment", &terms.comment),
    ];
    texts.into_iter().try_for_each(|(what, text)| check_text(what, text.as_deref().unwrap_or_default()))
}

fn takes_limit(entity: Entity, name: LimitName) -> bool {
    use LimitName::{MaxJobs, MaxJobsAccrue, MaxSubmitJobs};
    match entity {
        Entity::Qos => ![MaxJobs, MaxJobsAccrue, MaxSubmitJobs].contains(&name),
        _ => name <= MaxSubmitJobs,
    }
}

/// The name under which a limit's TRES is stored.
pub fn tres_of(change: &LimitChange, draft: &Draft) -> Refusable<String> {
    if !change.name.is_by_tres() {
        return Ok(String::new());
    }
    let tracked = &draft.rest.tres;
    let found = tracked.iter().find(|tres| tres.name.eq_ignore_ascii_case(&change.tres));
    found.map(|tres| tres.name.clone()).ok_or_else(|| {
        let known: Vec<_> = tracked.iter().map(|tres| tres.name.as_str()).collect();
        invalid(format!(
            "{}: no TRES {:?} is tracked; there are {}, and AccountingStorageTRES adds others",
            change.name,
            change.tres,
            known.join(", ")
        ))
    })
}

pub fn change_limits(limits: &mut Limits, changes: &[LimitChange], draft: &Draft) -> Refusable {
    for change in changes {
        let tres = tres_of(change, draft)?;
        let old = limits.get(change.name, &tres).unwrap_or(0);
        let new = change.value.map(|value| match change.operator {
            Operator::Set => value,
            Operator::Add => old.saturating_add(value),
            Operator::Subtract => old.saturating_sub(value),
        });
        limits.set(change.name, &tres, new);
    }
    Ok(())
}

/// Leaves the list in order, with each item once.
pub fn change_list<T: Ord>(list: &mut Vec<T>, operator: Operator, mut items: Vec<T>) {
    items.sort();
    match operator {
        Operator::Set => *list = items,
        Operator::Add => list.extend(items),
        Operator::Subtract => list.retain(|item| items.binary_search(item).is_err()),
    }
    list.sort();
    list.dedup();
}

pub fn words(change: &ListChange) -> impl Iterator<Item = &str> {
    change.names.iter().map(String::as_str).filter(|name| !name.is_empty())
}

pub fn qos_names(change: &ListChange, draft: &Draft) -> Refusable<Vec<String>> {
    words(change).map(|name| draft.qos_name(name)).collect()
}

pub fn amount(what: &str, given: Clearable) -> Refusable<Option<f64>> {
    match given.value {
        Some(value) if !value.is_finite() || value < 0.0 => {
            Err(invalid(format!("{what}={value} is not a number of zero or more")))
        }
        Some(value) if value > MAX_AMOUNT => {
            Err(invalid(format!("{what} may not be more than {MAX_AMOUNT:e}")))
        }
        value => Ok(value),
    }
}

pub fn whole(what: &str, given: Clearable) -> Refusable<Option<u32>> {
    match amount(what, given)? {
        Some(value) if value.fract() != 0.0 || value > f64::from(u32::MAX) => {
            Err(invalid(format!("{what}={value} is not a whole number up to {}", u32::MAX)))
        }
        value => Ok(value.map(|value| value as u32)),
    }
}

/// Its serial number is the version that the change makes.
pub fn usage_reset(terms: &Terms, draft: &Draft) -> Refusable<Option<UsageReset>> {
    let raw_usage = amount("RawUsage", Clearable { value: terms.raw_usage })?;
    Ok(raw_usage.map(|raw_usage| UsageReset { serial: draft.rest.version + 1, raw_usage }))
}

/// Whether any of the terms is one of an association.
pub fn are_for_associations(terms: &Terms) -> bool {
    let Terms { parent, comment, shares, default_qos, qos, priority, limits, raw_usage, .. } = terms;
    parent.is_some()
        || comment.is_some()
        || shares.is_some()
        || default_qos.is_some()
        || priority.is_some()
        || raw_usage.is_some()
        || !qos.is_empty()
        || !limits.is_empty()
}
