//! Writes a dump, in a form that Slurm loads too.

use std::collections::HashMap;
use std::fmt::Display;

use sluice_model::accounts::{
    Account, Accounts, AdminLevel, Association, LimitName, Limits, Qos, ROOT, Shares, WcKey,
};
use sluice_model::time::long_form;

use crate::format::joined;
use crate::sacctmgr::terms::PARENT_SHARES;
use crate::sacctmgr::tree::{Trees, own_qos};
use crate::sacctmgr::{limits, qos};

const PREAMBLE: &str = "\
# Load this with `sacctmgr load FILE`. A line is a title, a name, and settings parted by colons.
# Accounts and users go into the account on the last Parent line, which must be defined above it.
";

struct Line(String);

impl Line {
    fn new(title: &str, name: &str) -> Self {
        Self(format!("{title} - {}", quoted(name)))
    }

    fn number(mut self, key: &str, value: Option<impl Display>) -> Self {
        self.0.extend(value.map(|value| format!(":{key}={value}")));
        self
    }

    fn text(self, key: &str, text: &str) -> Self {
        self.number(key, (!text.is_empty()).then(|| quoted(text)))
    }

    fn limits(self, limits: &Limits) -> Self {
        LimitName::ALL.iter().fold(self, |line, name| line.number(limit_key(*name), limit(limits, *name)))
    }

    fn association(self, association: &Association) -> Self {
        let shares = match association.shares {
            Shares::Own(shares) => shares,
            Shares::Parent => PARENT_SHARES,
        };
        self.text("Comment", &association.comment)
            .text("DefaultQOS", association.default_qos.as_deref().unwrap_or_default())
            .number("Fairshare", Some(shares))
            .limits(&association.limits)
            .number("Priority", association.priority)
            .text("QOS", &joined(own_qos(association)))
    }
}

/// The format has no escapes.
fn quoted(text: &str) -> String {
    match (text.contains('\''), text.contains('"')) {
        (true, false) => format!("\"{text}\""),
        _ => format!("'{}'", text.replace('\'', "`")),
    }
}

fn limit_key(name: LimitName) -> &'static str {
    match name {
        LimitName::MaxWall => "MaxWallDurationPerJob",
        LimitName::MinPrioThreshold => "MinPrioThresh",
        LimitName::MaxJobsPerAccount => "MaxJobsPA",
        LimitName::MaxJobsPerUser => "MaxJobsPU",
        LimitName::MaxJobsAccruePerAccount => "MaxJobsAccruePA",
        LimitName::MaxJobsAccruePerUser => "MaxJobsAccruePU",
        LimitName::MaxSubmitJobsPerAccount => "MaxSubmitJobsPA",
        LimitName::MaxSubmitJobsPerUser => "MaxSubmitJobsPU",
        _ => name.name(),
    }
}

fn limit(limits: &Limits, name: LimitName) -> Option<String> {
    let mut values = Vec::from_iter(limits.named(name).map(|limit| {
        let (tres, value) = (limit.tres.as_str(), limit.value);
        match limits::tres_list([(tres, value)].into_iter()) {
            _ if tres.is_empty() => value.to_string(),
            // Slurm would load `mem=1.50G` as one megabyte.
            shown if shown.contains('.') => format!("{tres}={value}"),
            shown => shown,
        }
    }));
    values.sort();
    (!values.is_empty()).then(|| values.join(","))
}

fn qos_line(qos: &Qos) -> Line {
    let decimal = |number: f64| {
        Some(format!("{number:.6}"))
            .filter(|text| text.parse() == Ok(number))
            .unwrap_or_else(|| number.to_string())
    };
    Line::new("QOS", &qos.name)
        .text("Description", &qos.description)
        .text("Flags", &qos::flags(qos))
        .number("GraceTime", Some(qos.grace_seconds).filter(|seconds| *seconds > 0))
        .limits(&qos.limits)
        .number("LimitFactor", qos.limit_factor.map(decimal))
        .text("Preempt", &qos.preempts.join(","))
        .text("Preempt", qos::preemptible(qos))
        .text("PreemptMode", &qos::preempt_mode(qos))
        .number(
            "PreemptExemptTime",
            qos.preempt_exempt_seconds.map(|seconds| quoted(&long_form(seconds.into()))),
        )
        .number("Priority", Some(qos.priority).filter(|priority| *priority > 0))
        .number("UsageFactor", Some(qos.usage_factor).filter(|factor| *factor != 1.0).map(decimal))
        .number("UsageThreshold", qos.usage_threshold.map(decimal))
}

/// One cluster's tree, and the records of those in it by name.
struct Members<'a> {
    tree: &'a Accounts,
    accounts: HashMap<&'a str, &'a Account>,
    coordinated: HashMap<&'a str, Vec<&'a str>>,
    wckeys: HashMap<&'a str, Vec<&'a WcKey>>,
}

impl<'a> Members<'a> {
    fn new(tree: &'a Accounts, cluster: &str) -> Self {
        let (accounts, coordinated, wckeys) = Default::default();
        let mut members = Self { tree, accounts, coordinated, wckeys };
        // An account of another cluster would not be there when the file is loaded.
        for account in
            tree.registry.accounts.iter().filter(|account| tree.of_account(&account.name).is_some())
        {
            members.accounts.insert(&account.name, account);
            for user in &account.coordinators {
                members.coordinated.entry(user).or_default().push(&account.name);
            }
        }
        for wckey in tree.registry.wckeys.iter().filter(|wckey| wckey.cluster == cluster) {
            members.wckeys.entry(&wckey.user).or_default().push(wckey);
        }
        members
    }

    fn line(&self, association: &Association) -> Line {
        let Some(user) = association.user.as_deref() else {
            let account = self.accounts.get(association.account.as_str());
            return Line::new("Account", &association.account)
                .text("Description", account.map_or("", |account| &account.description))
                .text("Organization", account.map_or("", |account| &account.organization))
                .association(association);
        };
        let (level, wckeys) = (self.tree.admin_level(user), self.wckeys.get(user).into_iter().flatten());
        Line::new("User", user)
            .text("Partition", association.partition.as_deref().unwrap_or_default())
            .text("DefaultAccount", self.tree.default_account(user).unwrap_or_default())
            .text(
                "DefaultWCKey",
                wckeys.clone().find(|wckey| wckey.is_default).map_or("", |wckey| &wckey.name),
            )
            .text("AdminLevel", if level == AdminLevel::None { "" } else { level.name() })
            .text("Coordinator", &joined(self.coordinated.get(user).into_iter().flatten()))
            .text("WCKeys", &joined(wckeys.map(|wckey| &wckey.name)))
            .association(association)
    }
}

/// The lines that a cluster which does not exist yet has in common with every other.
pub fn qos_lines(trees: &Trees) -> String {
    trees.registry.qos.iter().map(|qos| qos_line(qos).0 + "\n").collect()
}

/// `None` if there is no such cluster.
pub fn text(trees: &Trees, cluster: &str) -> Option<String> {
    let tree = trees.of_cluster(cluster)?;
    let (members, root) = (Members::new(tree, cluster), tree.of_account(ROOT)?);
    let mut lines = vec![Line::new("Cluster", cluster).association(root)];
    let mut open = vec![root];
    while let Some(parent) = open.pop() {
        let mut children: Vec<_> = tree.children(parent.id).collect();
        children.sort_by_key(|child| (child.user.is_none(), &child.account, &child.user, &child.partition));
        lines.extend((!children.is_empty()).then(|| Line::new("Parent", &parent.account)));
        lines.extend(children.iter().map(|child| members.line(child)));
        open.extend(children.into_iter().rev().filter(|child| child.user.is_none()));
    }
    Some(lines.iter().fold(PREAMBLE.to_owned() + &qos_lines(trees), |text, line| text + &line.0 + "\n"))
}
