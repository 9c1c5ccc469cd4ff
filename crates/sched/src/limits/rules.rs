//! Which limits bind a job, by Slurm's precedence.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::accounts::{Accounts, Association, Charge, Limit, LimitName, Qos, QosFlag};
use sluice_model::enforcement::Enforcement;
use sluice_model::ids::{AssociationId, QosId, Uid};
use sluice_model::partition::Partition;
use sluice_model::time::TimeLimit;
use sluice_model::tres::Tres;

use super::refusal::Setter;

/// The first columns of every count. Each job is one of `JOBS`, and the rest are TRES.
const FIRST_COLUMNS: [&str; 5] = ["", "cpu", "mem", "node", "billing"];
pub(super) const JOBS: usize = 0;
pub(super) const NODES: usize = 3;

/// A set of jobs whose use is added up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Scope {
    /// With all beneath it.
    Association(AssociationId),
    Qos(QosId),
    QosUser(QosId, Uid),
    /// The account's own jobs, not those of accounts beneath it.
    QosAccount(QosId, AssociationId),
}

/// All that decides which limits bind a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Subject {
    pub user: Uid,
    pub charge: Charge,
    pub partition_qos: Option<QosId>,
}

#[derive(Debug, Clone)]
pub(super) struct Rule {
    pub name: LimitName,
    pub column: usize,
    pub value: u64,
    pub set_on: Arc<Setter>,
}

/// A rule as it binds one job.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bound<'a> {
    pub rule: &'a Rule,
    pub scope: Scope,
    pub value: u64,
}

#[derive(Debug, Default)]
pub struct Rules {
    pub enforcement: Enforcement,
    pub(super) accounts: Arc<Accounts>,
    pub(super) columns: Vec<Arc<str>>,
    partition_qos: HashMap<String, QosId>,
    of_qos: HashMap<QosId, Vec<Rule>>,
    /// For each user's association: its rules and those from above, each with whose jobs it counts.
    of_association: HashMap<AssociationId, Vec<(AssociationId, Rule)>>,
    /// Whether any limit is on the nodes of many jobs together.
    pub(super) counts_nodes: bool,
    /// Whether any limit is on the minutes of many jobs together, or of one.
    pub(crate) counts_minutes: bool,
    pub(crate) has_no_reserve: bool,
    pub(crate) has_thresholds: bool,
}

/// Slurm names the first limit that fails: those on jobs before those on TRES, and each kind in this order.
fn order(name: LimitName) -> (bool, usize) {
    use LimitName::*;
    #[rustfmt::skip]
    const ORDER: &[LimitName] = &[
        GrpSubmitJobs, MaxSubmitJobsPerAccount, MaxSubmitJobsPerUser, MaxSubmitJobs,
        GrpJobs, GrpWall, MaxJobsPerAccount, MaxJobsPerUser, MaxJobs, MaxWall,
        GrpTresMins, GrpTres, GrpTresRunMins, MaxTresRunMinsPerAccount, MaxTresRunMinsPerUser,
        MaxTresMinsPerJob, MaxTresPerJob, MaxTresPerNode, MinTresPerJob, MaxTresPerAccount, MaxTresPerUser,
    ];
    (name.is_by_tres(), ORDER.iter().position(|known| *known == name).unwrap_or(ORDER.len()))
}

/// The limit of an association that this limit of a QOS takes the place of.
fn replaced(name: LimitName) -> LimitName {
    use LimitName::*;
    match name {
        MaxJobsPerAccount | MaxJobsPerUser => MaxJobs,
        MaxSubmitJobsPerAccount | MaxSubmitJobsPerUser => MaxSubmitJobs,
        MaxJobsAccruePerAccount | MaxJobsAccruePerUser => MaxJobsAccrue,
        same => same,
    }
}

pub(super) fn threshold(qos: &Qos) -> Option<f64> {
    qos.usage_threshold.filter(|_| qos.has(QosFlag::EnforceUsageThreshold))
}

pub(super) fn is_per_user(name: LimitName) -> bool {
    use LimitName::*;
    matches!(
        name,
        MaxJobsPerUser | MaxJobsAccruePerUser | MaxSubmitJobsPerUser | MaxTresPerUser | MaxTresRunMinsPerUser
    )
}

pub(super) fn is_per_account(name: LimitName) -> bool {
    use LimitName::*;
    matches!(
        name,
        MaxJobsPerAccount
            | MaxJobsAccruePerAccount
            | MaxSubmitJobsPerAccount
            | MaxTresPerAccount
            | MaxTresRunMinsPerAccount
    )
}

pub(super) fn is_on_accrual(name: LimitName) -> bool {
    name == LimitName::GrpJobsAccrue || replaced(name) == LimitName::MaxJobsAccrue
}

/// Whether it bounds TRES that are held at one moment, not over time.
pub(super) fn is_on_holdings(name: LimitName) -> bool {
    use LimitName::*;
    matches!(name, GrpTres | MaxTresPerJob | MaxTresPerNode | MaxTresPerAccount | MaxTresPerUser)
}

impl Rules {
    /// `total` gives what a partition has, or the cluster, for a QOS whose limits are percentages.
    pub fn new(
        enforcement: Enforcement,
        accounts: Arc<Accounts>,
        partitions: &[Partition],
        total: impl Fn(Option<usize>) -> Tres,
    ) -> Self {
        let qos_of = |partition: &Partition| Some(accounts.qos_named(partition.qos.as_ref()?)?.id);
        let mut rules = Self {
            enforcement,
            accounts: accounts.clone(),
            has_thresholds: enforcement.limits
                && accounts.registry.qos.iter().any(|qos| threshold(qos).is_some()),
            has_no_reserve: accounts.registry.qos.iter().any(|qos| qos.has(QosFlag::NoReserve)),
            columns: FIRST_COLUMNS.map(Arc::from).into(),
            partition_qos: partitions
                .iter()
                .filter_map(|one| Some((one.name.clone(), qos_of(one)?)))
                .collect(),
            ..Self::default()
        };
        if enforcement.limits {
            for qos in &accounts.registry.qos {
                let whole = || total(partitions.iter().position(|one| qos_of(one) == Some(qos.id)));
                rules.add_qos(qos, qos.has(QosFlag::Relative).then(whole));
            }
            accounts.associations().filter(|own| own.user.is_some()).for_each(|own| rules.add_user(own));
        }
        rules
    }

    /// The same scopes without any limit, in which even nodes are counted.
    pub(super) fn counting_everything(&self) -> Self {
        Self {
            accounts: self.accounts.clone(),
            columns: FIRST_COLUMNS.map(Arc::from).into(),
            partition_qos: self.partition_qos.clone(),
            counts_nodes: true,
            ..Self::default()
        }
    }

    pub(super) fn column(&mut self, tres: &str) -> usize {
        self.columns.iter().position(|known| known.eq_ignore_ascii_case(tres)).unwrap_or_else(|| {
            self.columns.push(tres.into());
            self.columns.len() - 1
        })
    }

    fn rule(&mut self, limit: &Limit, set_on: &Arc<Setter>) -> Rule {
        use LimitName::*;
        let (name, column) = (limit.name, self.column(&limit.tres));
        self.counts_nodes |= column == NODES && matches!(name, GrpTres | MaxTresPerAccount | MaxTresPerUser);
        self.counts_minutes |= name == GrpWall || name.name().contains("Mins");
        Rule { name, column, value: limit.value, set_on: set_on.clone() }
    }

    fn add_qos(&mut self, qos: &Qos, whole: Option<Tres>) {
        let set_on = Arc::new(Setter::Qos(qos.name.clone()));
        for limit in &qos.limits.entries {
            let mut rule = self.rule(limit, &set_on);
            let is_an_amount = is_on_holdings(limit.name) || limit.name == LimitName::MinTresPerJob;
            if let Some(whole) = whole.as_ref().filter(|_| is_an_amount) {
                rule.value = whole.get(&limit.tres).saturating_mul(limit.value) / 100;
            }
            self.of_qos.entry(qos.id).or_default().push(rule);
        }
        if let Some(rules) = self.of_qos.get_mut(&qos.id) {
            rules.sort_by_key(|rule| (order(rule.name), rule.column));
        }
    }

    fn add_user(&mut self, own: &Association) {
        let (accounts, mut found) = (self.accounts.clone(), Vec::<(usize, AssociationId, Rule)>::new());
        for (height, above) in accounts.lineage(own.id).enumerate() {
            if above.limits.entries.is_empty() {
                continue;
            }
            let set_on =
                Arc::new(Setter::Association { account: above.account.clone(), user: above.user.clone() });
            for limit in &above.limits.entries {
                let rule = self.rule(limit, &set_on);
                if limit.name.is_for_group() {
                    found.push((height, above.id, rule));
                } else if !found.iter().any(|(.., near)| (near.name, near.column) == (rule.name, rule.column))
                {
                    found.push((0, own.id, rule));
                }
            }
        }
        found.sort_by_key(|(height, _, rule)| (*height, order(rule.name), rule.column));
        if !found.is_empty() {
            self.of_association.insert(own.id, found.into_iter().map(|(_, id, rule)| (id, rule)).collect());
        }
    }

    /// Whether any limit is set and enforced. If none is, nothing is counted.
    pub fn are_in_force(&self) -> bool {
        !self.of_qos.is_empty() || !self.of_association.is_empty()
    }

    pub fn subject(&self, user: Uid, charge: Charge, partition: &str) -> Subject {
        Subject { user, charge, partition_qos: self.partition_qos.get(partition).copied() }
    }

    pub(super) fn own_qos(&self, subject: &Subject) -> Option<&Qos> {
        self.accounts.qos(subject.charge.qos?)
    }

    /// Whether the job's own QOS has a flag.
    pub fn has(&self, charge: Charge, flag: QosFlag) -> bool {
        charge.qos.and_then(|id| self.accounts.qos(id)).is_some_and(|qos| qos.has(flag))
    }

    /// The job's QOS and its partition's, the one that takes precedence first.
    fn each_qos(&self, subject: &Subject) -> impl Iterator<Item = QosId> + use<> {
        let (own, partitions) =
            (subject.charge.qos, subject.partition_qos.filter(|id| Some(*id) != subject.charge.qos));
        let own_is_first = partitions.is_some() && self.has(subject.charge, QosFlag::OverPartQos);
        if own_is_first { [own, partitions] } else { [partitions, own] }.into_iter().flatten()
    }

    pub fn denies_on_limit(&self, subject: &Subject) -> bool {
        self.each_qos(subject).filter_map(|id| self.accounts.qos(id)).any(|qos| qos.has(QosFlag::DenyOnLimit))
    }

    fn account_of(&self, subject: &Subject) -> Option<AssociationId> {
        self.accounts.association(subject.charge.association?)?.parent
    }

    /// Whether each subject that the old rules knew counts in the same scopes under these.
    pub(super) fn keeps_scopes_of(&self, old: &Self) -> bool {
        let parent = |id| self.accounts.association(id).map(|now| now.parent);
        old.accounts.associations().all(|before| parent(before.id) == Some(before.parent))
    }

    /// Every scope that a job counts in.
    pub(super) fn scopes(&self, subject: &Subject) -> Vec<Scope> {
        let account = self.account_of(subject);
        let of_qos = self.each_qos(subject).flat_map(|id| {
            [
                Some(Scope::Qos(id)),
                Some(Scope::QosUser(id, subject.user)),
                account.map(|of| Scope::QosAccount(id, of)),
            ]
        });
        let lineage = subject.charge.association.into_iter().flat_map(|id| self.accounts.lineage(id));
        of_qos.flatten().chain(lineage.map(|above| Scope::Association(above.id))).collect()
    }

    /// The limits that bind a job, in the order in which they are tested.
    pub(super) fn bounds(&self, subject: &Subject) -> Vec<Bound<'_>> {
        let mut bounds: Vec<Bound<'_>> = Vec::new();
        if !self.are_in_force() {
            return bounds;
        }
        for id in self.each_qos(subject) {
            for rule in self.of_qos.get(&id).into_iter().flatten() {
                let scope = match rule.name {
                    name if is_per_user(name) => Some(Scope::QosUser(id, subject.user)),
                    name if is_per_account(name) => {
                        self.account_of(subject).map(|of| Scope::QosAccount(id, of))
                    }
                    _ => Some(Scope::Qos(id)),
                };
                let is_set =
                    bounds.iter().any(|set| (set.rule.name, set.rule.column) == (rule.name, rule.column));
                let is_for_own_qos = is_on_accrual(rule.name) && Some(id) != subject.charge.qos;
                bounds.extend(scope.filter(|_| !is_set && !is_for_own_qos).map(|scope| Bound {
                    rule,
                    scope,
                    value: rule.value,
                }));
            }
        }
        let (of_qos, factor) = (bounds.len(), self.own_qos(subject).and_then(|qos| qos.limit_factor));
        for (id, rule) in
            subject.charge.association.and_then(|id| self.of_association.get(&id)).into_iter().flatten()
        {
            if !bounds[..of_qos]
                .iter()
                .any(|set| (replaced(set.rule.name), set.rule.column) == (rule.name, rule.column))
            {
                let scaled =
                    factor.filter(|_| is_on_holdings(rule.name)).map(|factor| rule.value as f64 * factor);
                let value = scaled.map_or(rule.value, |scaled| scaled as u64);
                bounds.push(Bound { rule, scope: Scope::Association(*id), value });
            }
        }
        bounds.sort_by_key(|bound| bound.rule.column != JOBS);
        bounds
    }

    fn least(&self, subject: &Subject, name: LimitName) -> Option<u64> {
        self.bounds(subject).iter().filter(|bound| bound.rule.name == name).map(|bound| bound.value).min()
    }

    /// The longest that a job without a time limit is given.
    pub fn longest_default(&self, subject: &Subject) -> Option<TimeLimit> {
        let minutes =
            self.least(subject, LimitName::MaxWall).or_else(|| self.least(subject, LimitName::GrpWall))?;
        Some(TimeLimit(minutes.max(1).try_into().unwrap_or(u32::MAX)))
    }

    /// Whether `MaxWall` keeps a job with this time limit from ever starting.
    pub(crate) fn is_too_long(&self, subject: &Subject, limit: TimeLimit) -> bool {
        self.least(subject, LimitName::MaxWall).is_some_and(|most| u64::from(limit.0) > most)
    }

    /// Whether backfill keeps anything free for a waiting job of this priority.
    pub(crate) fn may_reserve(&self, subject: &Subject, priority: impl FnOnce() -> u32) -> bool {
        !self.has(subject.charge, QosFlag::NoReserve)
            && self
                .least(subject, LimitName::MinPrioThreshold)
                .is_none_or(|least| u64::from(priority()) >= least)
    }

    /// A job's count in each column.
    pub(super) fn amounts(&self, tres: &Tres) -> Vec<u64> {
        std::iter::once(1).chain(self.columns.iter().skip(1).map(|name| tres.get(name))).collect()
    }
}
