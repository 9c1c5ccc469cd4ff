//! The lines of the transaction log. `Action` and `Where` are Slurm's; `Info` has its names, for what was set.

use std::collections::{BTreeMap, BTreeSet};

use sluice_model::accounts::edit::{Clearable, LimitChange, ListChange, Terms, Transaction};
use sluice_model::accounts::{AdminLevel, Association, LimitName, Shares};
use sluice_model::ids::AssociationId;

use super::Editor;

const NONE: &str = "NULL";

fn column(name: LimitName, of_qos: bool) -> &'static str {
    use LimitName::*;
    match name {
        GrpJobs => "grp_jobs",
        GrpJobsAccrue => "grp_jobs_accrue",
        GrpSubmitJobs => "grp_submit_jobs",
        GrpTres => "grp_tres",
        GrpTresMins => "grp_tres_mins",
        GrpTresRunMins => "grp_tres_run_mins",
        GrpWall => "grp_wall",
        MaxTresPerJob => "max_tres_pj",
        MaxTresMinsPerJob => "max_tres_mins_pj",
        MaxTresPerNode => "max_tres_pn",
        MaxWall if of_qos => "max_wall_duration_per_job",
        MaxWall => "max_wall_pj",
        MinPrioThreshold => "min_prio_thresh",
        MaxJobs => "max_jobs",
        MaxJobsAccrue => "max_jobs_accrue",
        MaxSubmitJobs => "max_submit_jobs",
        MaxJobsPerAccount => "max_jobs_pa",
        MaxJobsPerUser => "max_jobs_per_user",
        MaxJobsAccruePerAccount => "max_jobs_accrue_pa",
        MaxJobsAccruePerUser => "max_jobs_accrue_pu",
        MaxSubmitJobsPerAccount => "max_submit_jobs_pa",
        MaxSubmitJobsPerUser => "max_submit_jobs_per_user",
        MaxTresPerAccount => "max_tres_pa",
        MaxTresPerUser => "max_tres_pu",
        MaxTresRunMinsPerAccount => "max_tres_run_mins_pa",
        MaxTresRunMinsPerUser => "max_tres_run_mins_pu",
        MinTresPerJob => "min_tres_pj",
    }
}

fn limit(change: &LimitChange, of_qos: bool) -> String {
    let LimitChange { name, tres, operator, value } = change;
    let (column, value) = (column(*name, of_qos), value.map_or(NONE.into(), |value| value.to_string()));
    if name.is_by_tres() {
        format!("{column}='{tres}{operator}{value}'")
    } else {
        format!("{column}{operator}{value}")
    }
}

/// `description='x', organization='y'`, for those that are given.
pub fn texts(texts: &[(&str, &Option<String>)]) -> String {
    let given = texts.iter().filter_map(|(name, text)| Some(format!("{name}='{}'", text.as_ref()?)));
    given.collect::<Vec<_>>().join(", ")
}

/// The terms of an association or a QOS.
pub fn settings(terms: &Terms, of_qos: bool) -> String {
    let shares = terms.shares.map(|shares| match shares {
        Shares::Own(count) => format!("shares={count}"),
        Shares::Parent => "shares=parent".into(),
    });
    let numbers = [
        ("grace_time", terms.grace_seconds),
        ("preempt_exempt_time", terms.preempt_exempt_seconds),
        ("priority", terms.priority),
        ("usage_factor", terms.usage_factor),
        ("usage_thres", terms.usage_threshold),
        ("limit_factor", terms.limit_factor),
        ("raw_usage", terms.raw_usage.map(|value| Clearable { value: Some(value) })),
    ];
    let numbers = numbers.into_iter().filter_map(|(name, number)| {
        Some(format!("{name}={}", number?.value.map_or(NONE.into(), |value| value.to_string())))
    });
    let lists: [(_, &[ListChange]); 4] = [
        ("qos", &terms.qos),
        ("flags", &terms.flags),
        ("preempt", &terms.preempts),
        ("preempt_mode", terms.preempt_mode.as_slice()),
    ];
    let lists = lists.into_iter().flat_map(|(name, changes)| {
        changes.iter().map(move |change| format!("{name}{}'{}'", change.operator, change.names.join(",")))
    });
    let description = terms.description.clone().filter(|_| of_qos);
    let texts = texts(&[
        ("description", &description),
        ("parent_acct", &terms.parent),
        ("def_qos", &terms.default_qos),
        ("comment", &terms.comment),
    ]);
    let limits = terms.limits.iter().map(|change| limit(change, of_qos));
    joined(shares.into_iter().chain(limits).chain(numbers).chain(lists).chain([texts]))
}

fn joined(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

/// Slurm numbers the levels from 1.
pub fn level(level: AdminLevel) -> String {
    format!("admin_level={}", level as u8 + 1)
}

/// `(name='a' || name='b')`
pub fn any_named(names: &[String]) -> String {
    format!("(name='{}')", names.join("' || name='"))
}

/// `name in('a','b')`
pub fn all_named(names: &[String]) -> String {
    format!("name in('{}')", names.join("','"))
}

/// One line for each cluster, with `id_assoc=1 || id_assoc=2` as its target.
fn by_cluster<'a>(associations: impl Iterator<Item = &'a Association>) -> Vec<Transaction> {
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    associations.for_each(|association| clusters.entry(&association.cluster).or_default().push(association));
    let lines = clusters.into_iter().map(|(cluster, associations)| {
        let distinct = |name: fn(&Association) -> Option<&String>| {
            let names: BTreeSet<_> =
                associations.iter().filter_map(|association| name(association)).collect();
            names.into_iter().cloned().collect()
        };
        let ids: Vec<_> =
            associations.iter().map(|association| format!("id_assoc={}", association.id)).collect();
        Transaction {
            target: ids.join(" || "),
            clusters: vec![cluster.clone()],
            accounts: distinct(|association| Some(&association.account)),
            users: distinct(|association| association.user.as_ref()),
            ..Transaction::default()
        }
    });
    lines.collect()
}

impl Editor<'_> {
    fn write(&mut self, action: &str, line: Transaction) -> &mut Transaction {
        let at = self.log.len();
        self.log.push(Transaction {
            action: action.into(),
            actor: self.caller.clearance.user.clone(),
            ..line
        });
        &mut self.log[at]
    }

    /// Returns the line, for the caller to say whom it concerns.
    pub(super) fn note(&mut self, action: &str, target: String, info: String) -> &mut Transaction {
        self.write(action, Transaction { target, info, ..Transaction::default() })
    }

    pub(super) fn log_added(&mut self, association: &Association, terms: &Terms) {
        let parent = association.parent.and_then(|parent| self.draft.get(parent));
        let parent = parent.filter(|_| association.user.is_none()).map(|parent| parent.account.clone());
        let whose = texts(&[
            ("acct", &Some(association.account.clone())),
            ("user", &association.user),
            ("`partition`", &association.partition),
            ("parent_acct", &parent),
        ]);
        let info = joined([whose, settings(&Terms { parent: None, ..terms.clone() }, false)]);
        for line in by_cluster([association].into_iter()) {
            self.write("Add Associations", Transaction { info: info.clone(), ..line })
                .accounts
                .extend(parent.clone());
        }
    }

    pub(super) fn log_modified(&mut self, ids: &[AssociationId], info: &str) {
        for line in by_cluster(self.draft.each(ids)) {
            self.write(
                "Modify Associations",
                Transaction { target: format!("({})", line.target), info: info.into(), ..line },
            );
        }
    }

    pub(super) fn log_removed(&mut self, removed: &[Association]) {
        by_cluster(removed.iter()).into_iter().for_each(|line| _ = self.write("Remove Associations", line));
    }
}
