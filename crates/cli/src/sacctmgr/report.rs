//! What sacctmgr prints about an edit, in the words that scripts look for.

use std::fmt::Display;

use sluice_model::accounts::edit::{
    Clearable, EditOutcome, Entity, LimitChange, ListChange, Operator, Place, RegistryEdit, RegistryVerb,
    Terms,
};
use sluice_model::accounts::{LimitName, Shares, WcKey};
use sluice_model::time::long_form;
use sluice_model::tres::format_megabytes;

use super::{conditions, limits, terms};
use crate::format::joined;

#[derive(Default)]
struct Report(String);

impl Report {
    fn line(&mut self, line: impl Display) {
        self.0 += &format!("{line}\n");
    }

    /// A title and its items, unless there are none.
    fn section(&mut self, title: &str, items: impl IntoIterator<Item = impl Display>) {
        for (position, item) in items.into_iter().enumerate() {
            if position == 0 {
                self.line(format_args!(" {title}"));
            }
            self.line(format_args!("  {item}"));
        }
    }

    fn places(&mut self, title: &str, outcome: &EditOutcome) {
        self.section(title, outcome.associations.iter().map(|found| place(found, 20)));
    }
}

fn place(Place { cluster, account, user, partition }: &Place, width: usize) -> String {
    let user = user.as_ref().map(|user| format!(" U = {user:9}")).unwrap_or_default();
    let partition = partition.as_ref().map(|partition| format!(" P = {partition}")).unwrap_or_default();
    format!("C = {cluster:10} A = {account:width$}{user}{partition}")
}

fn wckey(WcKey { cluster, name, user, .. }: &WcKey) -> String {
    format!("C = {cluster:10} W = {name:10} U = {user:9}")
}

pub fn outcome(edit: &RegistryEdit, outcome: &EditOutcome) -> String {
    let mut report = Report::default();
    match edit.verb {
        RegistryVerb::Add => added(&mut report, edit, outcome),
        RegistryVerb::Modify => modified(&mut report, edit, outcome),
        RegistryVerb::Remove => removed(&mut report, edit, outcome),
    }
    report.0
}

fn added(
    report: &mut Report,
    RegistryEdit { entity, selection, terms, .. }: &RegistryEdit,
    outcome: &EditOutcome,
) {
    let names = &outcome.names;
    match entity {
        Entity::Cluster => {
            report.section("Adding Cluster(s)", names.iter().map(|name| format!("Name           = {name}")));
            report.section("Setting\n  Default Limits:", association_settings(terms));
        }
        Entity::Account => {
            report.section("Adding Account(s)", names);
            if !names.is_empty() {
                let description = terms.description.as_deref().unwrap_or("Account Name");
                let organization = terms.organization.as_deref().unwrap_or("Parent/Account Name");
                report.section(
                    "Settings",
                    [format!("Description     = {description}"), format!("Organization    = {organization}")],
                );
            }
            report.places("Associations =", outcome);
            report.section("Settings", association_settings(terms));
        }
        Entity::User => {
            report.section("Adding User(s)", names);
            if !names.is_empty() {
                report.line(" Settings");
                user_settings(terms).iter().for_each(|setting| report.line(format_args!("  {setting}")));
            }
            report.places("Associations =", outcome);
            report.section("Wckey(s)", outcome.wckeys.iter().map(wckey));
            report.section("Non Default Settings", association_settings(terms));
        }
        Entity::Coordinator => {
            report.section("Adding Coordinator User(s)", &selection.users);
            report.section("To Account(s) and all sub-accounts", &selection.accounts);
        }
        Entity::Qos => {
            report.section("Adding QOS(s)", names);
            let description =
                terms.description.as_ref().or(names.last()).map(|text| format!("Description    = {text}"));
            report.section("Settings", description.into_iter().chain(qos_settings(terms)));
        }
        Entity::WcKey => report.section("Wckey(s)", outcome.wckeys.iter().map(wckey)),
    }
}

fn modified(report: &mut Report, RegistryEdit { entity, terms, .. }: &RegistryEdit, outcome: &EditOutcome) {
    match entity {
        Entity::Cluster => {
            report.section("Setting\n  Default Limits:", association_settings(terms));
            report.places("Modified cluster defaults for associations...", outcome);
        }
        Entity::Qos => report.section("Modified qos...", &outcome.names),
        _ => {
            report.section(&format!("Modified {entity}s..."), &outcome.names);
            report.places(&format!("Modified {entity} associations..."), outcome);
        }
    }
}

fn removed(
    report: &mut Report,
    RegistryEdit { entity, selection, .. }: &RegistryEdit,
    outcome: &EditOutcome,
) {
    match entity {
        Entity::Coordinator => {
            report.section("Removing Coordinators with user name", &selection.users);
            report.section("From Account(s)", &selection.accounts);
            let pair = |Place { user, account, .. }: &Place| {
                format!("U = {:9} A = {account:10}", user.as_deref().unwrap_or_default())
            };
            report.section(
                "Removed Coordinators (sub accounts not listed)...",
                outcome.associations.iter().map(pair),
            );
        }
        _ if !outcome.wckeys.is_empty() => {
            report.section("Deleting user WCKeys...", outcome.wckeys.iter().map(wckey))
        }
        Entity::Qos => report.section("Deleting QOS(s)...", &outcome.names),
        Entity::Account | Entity::User if conditions::is_about_associations(*entity, selection) => {
            let places = outcome.associations.iter().map(|found| place(found, 10));
            report.section(&format!("Deleting {entity} associations..."), places);
            report.section(&format!("Deleting {entity}s (No Associations)..."), &outcome.names);
        }
        _ => report.section(&format!("Deleting {entity}s..."), &outcome.names),
    }
}

/// For an edit that changes nothing.
pub fn nothing(
    RegistryEdit { verb, entity, selection, terms }: &RegistryEdit,
    outcome: &EditOutcome,
) -> String {
    match (verb, entity) {
        (RegistryVerb::Add, Entity::Account) => {
            outcome.notes.iter().map(|note| format!(" {note}\n")).collect()
        }
        (RegistryVerb::Add, Entity::Cluster) => selection
            .clusters
            .iter()
            .map(|name| format!(" This cluster {name} already exists.  Not adding.\n"))
            .collect(),
        (RegistryVerb::Add, Entity::User) => "Request didn't affect anything\nNothing added.\n".into(),
        (RegistryVerb::Add, _) => " Nothing new added.\n".into(),
        (RegistryVerb::Modify, Entity::Account | Entity::User) => {
            let what = if terms::of_association(terms) == Terms::default() { "s" } else { " associations" };
            format!(" Modified {entity}{what}...\n  Nothing modified\n")
        }
        (RegistryVerb::Modify, _) => "  Nothing modified\n".into(),
        (RegistryVerb::Remove, Entity::Coordinator) => " Nothing removed\n".into(),
        (RegistryVerb::Remove, Entity::Qos) => "  Nothing deleted\n".into(),
        (RegistryVerb::Remove, _) => " Nothing deleted\n".into(),
    }
}

type Setting = (&'static str, Option<String>);

fn lines(width: usize, settings: impl IntoIterator<Item = Setting>) -> Vec<String> {
    settings.into_iter().filter_map(|(key, value)| Some(format!("{key:width$} = {}", value?))).collect()
}

fn user_settings(terms: &Terms) -> Vec<String> {
    let level = terms.admin_level.map(|level| level.to_string());
    lines(
        15,
        [
            ("Default Account", terms.default_account.clone()),
            ("Default WCKey", terms.default_wckey.clone()),
            ("Admin Level", level),
        ],
    )
}

fn association_settings(terms: &Terms) -> Vec<String> {
    let rest = [
        ("Parent", terms.parent.clone()),
        ("Priority", number(terms.priority, 0)),
        ("QOS", list(&terms.qos)),
        ("DefQOS", terms.default_qos.clone()),
        ("Comment", terms.comment.clone()),
    ];
    lines(13, [("Fairshare", terms.shares.map(shares))].into_iter().chain(limit_settings(terms)).chain(rest))
}

fn qos_settings(terms: &Terms) -> Vec<String> {
    let exempt =
        |time: Clearable| time.value.map_or_else(|| "NONE".into(), |seconds| long_form(seconds as u64));
    let first = [("Flags", list(&terms.flags)), ("GraceTime", number(terms.grace_seconds, 0))];
    let rest = [
        ("Preempt", list(&terms.preempts)),
        ("PreemptMode", list(terms.preempt_mode.as_slice())),
        ("PreemptExemptTime", terms.preempt_exempt_seconds.map(exempt)),
        ("Priority", number(terms.priority, 0)),
        ("UsageFactor", number(terms.usage_factor, 4)),
        ("UsageThreshold", number(terms.usage_threshold, 4)),
        ("LimitFactor", number(terms.limit_factor, 4)),
    ];
    lines(24, first.into_iter().chain(limit_settings(terms)).chain(rest))
}

fn limit_settings(terms: &Terms) -> impl Iterator<Item = Setting> {
    LimitName::ALL.iter().map(|name| {
        let mut values: Vec<_> =
            terms.limits.iter().filter(|change| change.name == *name).map(limit).collect();
        values.sort();
        (name.name(), (!values.is_empty()).then(|| values.join(",")))
    })
}

fn limit(LimitChange { name, tres, operator, value }: &LimitChange) -> String {
    match (tres.as_str(), *value) {
        ("", None) => "NONE".into(),
        ("", Some(value)) => limits::single_value(*name, value),
        (_, None) => format!("{tres}=-1"),
        ("mem", Some(value)) => format!("mem{operator}{}", format_megabytes(value)),
        (_, Some(value)) => format!("{tres}{operator}{value}"),
    }
}

pub fn shares(shares: Shares) -> String {
    match shares {
        Shares::Own(shares) => shares.to_string(),
        Shares::Parent => "parent".into(),
    }
}

fn number(number: Option<Clearable>, decimals: usize) -> Option<String> {
    Some(number?.value.map_or_else(|| "NONE".into(), |value| format!("{value:.decimals$}")))
}

fn list(changes: &[ListChange]) -> Option<String> {
    let items = changes.iter().flat_map(|change| {
        let sign = match change.operator {
            Operator::Set => "",
            Operator::Add => "+",
            Operator::Subtract => "-",
        };
        change.names.iter().map(move |name| format!("{sign}{name}"))
    });
    (!changes.is_empty()).then(|| joined(items))
}
