//! The lines of the cluster and user reports, in the order that they are printed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use sluice_model::accounts::{Accounts, ROOT, Registry};
use sluice_model::report::{UsageKey, UsagePage, UsageRow};
use sluice_model::tres::Tres;

use super::request::{Report, Request};

/// What a report does not show is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub cluster: String,
    /// An account, after those above it.
    pub path: Vec<String>,
    pub wckey: String,
    pub user: String,
    pub qos: String,
}

pub struct Line {
    pub label: Label,
    pub account: String,
    pub used: Tres,
}

/// Each cluster's accounts as they are now.
pub struct Trees(HashMap<String, Accounts>);

impl Trees {
    pub fn new(registry: Registry, rows: &[UsageRow]) -> Self {
        let (registry, clusters) =
            (Arc::new(registry), BTreeSet::from_iter(rows.iter().map(|row| &row.key.cluster)));
        Self(clusters.into_iter().map(|name| (name.clone(), Accounts::new(registry.clone(), name))).collect())
    }

    /// From the root down to the row's account. One that is gone, or hidden from the caller, is just beneath it.
    pub fn path(&self, key: &UsageKey) -> Vec<String> {
        let known = self.0.get(&key.cluster).and_then(|accounts| {
            let lineage = accounts.lineage(accounts.of_account(&key.account)?.id);
            Some(lineage.map(|association| association.account.clone()).collect())
        });
        let mut path: Vec<String> = known.unwrap_or_else(|| vec![key.account.clone()]);
        if path.last().is_none_or(|top| top != ROOT) {
            path.push(ROOT.into());
        }
        path.reverse();
        path
    }
}

/// How many accounts of the path are above the first that is asked for; `None` if it has none of them.
pub fn depth_of_asked(request: &Request, path: &[String]) -> Option<usize> {
    path.iter().position(|account| request.accounts.is_empty() || request.accounts.contains(account))
}

/// The lines that a row counts in.
fn labels(request: &Request, key: &UsageKey, trees: &Trees) -> Vec<Label> {
    let plain = Label { cluster: key.cluster.clone(), ..Label::default() };
    let (user, wckey) = (key.user.clone(), key.wckey.clone());
    match request.report {
        Report::AccountByUser | Report::AccountByQos => {
            let path = trees.path(key);
            let Some(first) = depth_of_asked(request, &path) else { return Vec::new() };
            let qos = if request.report == Report::AccountByQos { key.qos.clone() } else { String::new() };
            let of_account =
                |end: usize| Label { path: path[..=end].into(), qos: qos.clone(), ..plain.clone() };
            let by_user = request.report == Report::AccountByUser;
            // Jobs without an account have no line of their own but their user's.
            let accounts = (first..path.len())
                .filter(|end| !by_user || (request.users.is_empty() && !path[*end].is_empty()));
            accounts
                .map(of_account)
                .chain(by_user.then(|| Label { user, ..of_account(path.len() - 1) }))
                .collect()
        }
        _ if !request.accounts.is_empty() && !request.accounts.contains(&key.account) => Vec::new(),
        Report::TopUsage if request.group => vec![Label { user, ..plain }],
        Report::TopUsage | Report::UserByAccount => {
            vec![Label { user, path: vec![key.account.clone()], ..plain }]
        }
        Report::UserByWckey => vec![Label { user, wckey, ..plain }],
        Report::WckeyByUser => {
            vec![Label { wckey: wckey.clone(), ..plain.clone() }, Label { user, wckey, ..plain }]
        }
        _ => vec![plain],
    }
}

/// `first_tres` orders the reports that rank users.
pub fn of(request: &Request, usage: &UsagePage, trees: &Trees, first_tres: &str) -> Vec<Line> {
    let mut sums = BTreeMap::<Label, (Tres, BTreeSet<&str>)>::new();
    if request.report == Report::Utilization {
        let idle =
            |cluster: &String| (Label { cluster: cluster.clone(), ..Label::default() }, Default::default());
        sums.extend(usage.clusters.iter().map(|usage| idle(&usage.cluster)));
    }
    for row in &usage.rows {
        for label in labels(request, &row.key, trees) {
            let (used, accounts) = sums.entry(label).or_default();
            used.add_held(&row.used, 1);
            accounts.extend(request.group.then_some(row.key.account.as_str()));
        }
    }
    let line = |(label, (used, accounts)): (Label, (Tres, BTreeSet<&str>))| {
        let account = label.path.last().cloned().unwrap_or_else(|| Vec::from_iter(accounts).join(", "));
        Line { label, account, used }
    };
    let mut lines: Vec<_> = sums.into_iter().map(line).collect();
    let most_first = |line: &Line| Reverse(line.used.get(first_tres));
    match request.report {
        Report::TopUsage | Report::UserByAccount | Report::UserByWckey => {
            lines.sort_by_cached_key(|line| {
                (line.label.cluster.clone(), most_first(line), line.label.user.clone())
            });
        }
        Report::AccountByQos => {
            lines.sort_by_cached_key(|line| {
                (line.label.cluster.clone(), line.label.path.clone(), line.label.qos != "normal")
            });
        }
        _ => {}
    }
    if request.report == Report::TopUsage {
        let mut shown = HashMap::<String, usize>::new();
        lines.retain(|line| {
            *shown.entry(line.label.cluster.clone()).and_modify(|it| *it += 1).or_insert(1)
                <= request.top_count
        });
    }
    lines
}
