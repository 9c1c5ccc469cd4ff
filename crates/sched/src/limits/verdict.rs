//! Whether a request is within its limits.

use std::time::Duration;

use sluice_model::accounts::{Charge, LimitName, QosFlag};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::Tres;
use sluice_model::usage::Bearer;

use super::ledger::Ledger;
use super::refusal::{BelowThreshold, LimitRefusal};
use super::rules::{Bound, JOBS, NODES, Scope, Subject, is_on_holdings, threshold};
use crate::running::Running;
use crate::usage::Usage;

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub subject: Subject,
    pub tres: &'a Tres,
    pub limit: TimeLimit,
    /// Once it is placed: each of its nodes, with what it gets there.
    pub nodes: Option<&'a [(&'a str, Tres)]>,
}

/// The ledger and the usage, as of one moment.
#[derive(Clone, Copy)]
pub struct Gauge<'a> {
    pub ledger: &'a Ledger,
    pub usage: &'a Usage,
    pub now: Timestamp,
}

/// The longest in a range that passes a test which the shortest passes.
fn longest(least: TimeLimit, most: TimeLimit, passes: impl Fn(TimeLimit) -> bool) -> TimeLimit {
    let (mut low, mut high) = (least.0, most.0);
    if passes(most) {
        return most;
    }
    while high.saturating_sub(low) > 1 {
        let middle = low.midpoint(high);
        *(if passes(TimeLimit(middle)) { &mut low } else { &mut high }) = middle;
    }
    TimeLimit(low)
}

impl Ledger {
    pub(super) fn refusal(&self, bound: &Bound<'_>, in_use: u64, asked: u64) -> LimitRefusal {
        let (rule, tres) = (bound.rule, self.rules.columns[bound.rule.column].clone());
        LimitRefusal {
            limit: rule.name,
            tres,
            set_on: rule.set_on.clone(),
            bound: bound.value,
            in_use,
            asked,
        }
    }

    pub(crate) fn below_threshold(&self, charge: Charge) -> Option<BelowThreshold> {
        let qos = self.rules.accounts.qos(charge.qos.filter(|_| self.rules.has_thresholds)?)?;
        let [factor, threshold] =
            [*self.fair_shares.get(&charge.association?)?, threshold(qos)?].map(|part| (part * 1e6) as u32);
        (factor < threshold).then(|| BelowThreshold { qos: qos.name.clone(), factor, threshold })
    }

    fn amount(&self, tres: &Tres, column: usize) -> u64 {
        if column == JOBS { 1 } else { tres.get(&self.rules.columns[column]) }
    }

    /// What a request asks in the unit of one limit; `None` if that limit has no say in a start.
    fn asked(&self, bound: &Bound<'_>, request: &Request<'_>) -> Option<u64> {
        use LimitName::*;
        let (rules, column) = (&self.rules, bound.rule.column);
        let amount = self.amount(request.tres, column);
        let minutes = |factor: f64| match request.limit.minutes() {
            Some(minutes) => (amount as f64 * f64::from(minutes) * factor).ceil() as u64,
            None if amount == 0 || factor == 0.0 => 0,
            None => u64::MAX,
        };
        let factor = || rules.usage_factor(&request.subject);
        let safe_factor =
            || if rules.has(request.subject.charge, QosFlag::UsageFactorSafe) { factor() } else { 1.0 };
        Some(match bound.rule.name {
            GrpJobs | MaxJobs | MaxJobsPerAccount | MaxJobsPerUser => 1,
            GrpTres | MaxTresPerAccount | MaxTresPerUser | MaxTresPerJob | MinTresPerJob => amount,
            MaxTresPerNode => match request.nodes {
                Some(nodes) => nodes.iter().map(|(_, tres)| self.amount(tres, column)).max().unwrap_or(0),
                None => amount.div_ceil(request.tres.nodes.max(1)),
            },
            MaxWall => request.limit.minutes().map_or(u64::MAX, u64::from),
            GrpTresMins | GrpWall | MaxTresMinsPerJob => minutes(safe_factor()),
            GrpTresRunMins | MaxTresRunMinsPerAccount | MaxTresRunMinsPerUser => minutes(factor()),
            _ => return None,
        })
    }

    /// The limit that a job would pass with nothing else running, for `DenyOnLimit`.
    pub fn refusal_alone(&self, request: &Request<'_>) -> Option<LimitRefusal> {
        let mut bounds = self.rules.bounds(&request.subject).into_iter();
        bounds.find_map(|bound| {
            let asked = self.asked(&bound, request).filter(|_| !bound.rule.name.name().contains("Jobs"))?;
            let is_beyond = match bound.rule.name {
                LimitName::MinTresPerJob => asked < bound.value,
                _ => asked > bound.value,
            };
            is_beyond.then(|| self.refusal(&bound, 0, asked))
        })
    }

    /// The limit on jobs or TRES held that the components of a job pass together, with nothing else running.
    pub fn refusal_together(&self, components: &[Request<'_>]) -> Option<LimitRefusal> {
        use LimitName::*;
        let scopes: Vec<_> = components.iter().map(|one| self.rules.scopes(&one.subject)).collect();
        let counts = |bound: &Bound<'_>| {
            matches!(
                bound.rule.name,
                GrpJobs
                    | MaxJobs
                    | MaxJobsPerAccount
                    | MaxJobsPerUser
                    | GrpTres
                    | MaxTresPerAccount
                    | MaxTresPerUser
            )
        };
        // Each is tested beside those before it, as it is when they start.
        components.iter().enumerate().find_map(|(last, own)| {
            let bounds = self.rules.bounds(&own.subject).into_iter().filter(counts);
            bounds.filter(|bound| self.amount(own.tres, bound.rule.column) > 0).find_map(|bound| {
                let within =
                    components[..=last].iter().zip(&scopes).filter(|(_, all)| all.contains(&bound.scope));
                let asked = within
                    .map(|(one, _)| self.amount(one.tres, bound.rule.column))
                    .fold(0, u64::saturating_add);
                (asked > bound.value).then(|| self.refusal(&bound, 0, asked))
            })
        })
    }

    /// The longest time limit up to the request's with which it passes no limit alone, if there is one.
    pub fn longest_alone(&self, request: &Request<'_>) -> Option<TimeLimit> {
        let passes = |limit| self.refusal_alone(&Request { limit, ..*request }).is_none();
        passes(TimeLimit(1)).then(|| longest(TimeLimit(1), request.limit, passes))
    }

    /// Whether a limit of the job's looks at which nodes or which types of GPU it gets.
    pub(crate) fn minds_placement(&self, subject: &Subject, takes_whole_nodes: bool) -> bool {
        self.rules.bounds(subject).iter().any(|Bound { rule, .. }| {
            (takes_whole_nodes && rule.column != JOBS)
                || rule.column == NODES
                || self.rules.columns[rule.column].contains(':')
        })
    }

    /// The most of each limited TRES that a job could take of one node.
    pub(crate) fn room_on_a_node(&self, subject: &Subject) -> Vec<(&str, u64)> {
        let bounds = self.rules.bounds(subject).into_iter();
        let room = |Bound { rule, scope, value }| {
            let is_own = matches!(rule.name, LimitName::MaxTresPerJob | LimitName::MaxTresPerNode);
            let in_use = if is_own { 0 } else { self.total(scope, rule.column).amount };
            (&*self.rules.columns[rule.column], u64::saturating_sub(value, in_use))
        };
        bounds.filter(|bound| is_on_holdings(bound.rule.name)).map(room).collect()
    }

    /// For a node, how many of the job's limits on nodes it would count against anew.
    pub(crate) fn novelty(&self, subject: &Subject) -> impl Fn(&str) -> usize {
        let bounds = self.rules.bounds(subject).into_iter().filter(|bound| bound.rule.column == NODES);
        let held: Vec<_> = bounds.filter_map(|bound| self.held.get(&bound.scope).cloned()).collect();
        move |node| held.iter().filter(|held| !held.nodes.contains_key(node)).count()
    }

    /// The nodes that a scope has, and those that a job would add; before it is placed, the fewest.
    fn nodes_in_use_and_added(&self, scope: Scope, request: &Request<'_>) -> (u64, u64) {
        let Some(held) = self.held.get(&scope) else { return (0, request.tres.nodes) };
        let in_use = held.nodes.len() as u64;
        let added =
            |nodes: &[(&str, Tres)]| nodes.iter().filter(|node| !held.nodes.contains_key(node.0)).count();
        (in_use, request.nodes.map_or(request.tres.nodes.saturating_sub(in_use), |nodes| added(nodes) as u64))
    }
}

impl Gauge<'_> {
    /// The decayed minutes that an association or QOS has used.
    pub(super) fn spent(&self, scope: Scope, column: usize) -> f64 {
        let bearer = match scope {
            Scope::Association(id) => Bearer::Association(id),
            Scope::Qos(id) | Scope::QosUser(id, _) | Scope::QosAccount(id, _) => Bearer::Qos(id),
        };
        match column {
            JOBS => self.usage.wall_minutes(bearer, self.now),
            _ => self.usage.tres_minutes(bearer, &self.ledger.rules.columns[column], self.now),
        }
    }

    /// The first limit that keeps a job from starting now.
    pub fn refusal(&self, request: &Request<'_>) -> Option<LimitRefusal> {
        self.ledger.rules.bounds(&request.subject).iter().find_map(|bound| self.test(bound, request))
    }

    /// The same for a component, beside those before it in `supposed`. What they take counts as asked.
    pub(crate) fn refusal_beside(&self, supposed: &Ledger, request: &Request<'_>) -> Option<LimitRefusal> {
        self.ledger.rules.bounds(&request.subject).iter().find_map(|bound| {
            let refusal = Gauge { ledger: supposed, ..*self }.test(bound, request)?;
            let in_use = self.in_use(bound).min(refusal.in_use);
            Some(LimitRefusal {
                in_use,
                asked: refusal.asked.saturating_add(refusal.in_use - in_use),
                ..refusal
            })
        })
    }

    /// What running jobs take of a limit on many jobs together.
    fn in_use(&self, &Bound { rule, scope, .. }: &Bound<'_>) -> u64 {
        use LimitName::*;
        let total = self.ledger.total(scope, rule.column);
        match rule.name {
            GrpTresMins | GrpWall => (self.spent(scope, rule.column) + total.minutes_left(self.now)) as u64,
            GrpTresRunMins | MaxTresRunMinsPerAccount | MaxTresRunMinsPerUser => {
                total.minutes_left(self.now).ceil() as u64
            }
            _ if rule.column == NODES => {
                self.ledger.held.get(&scope).map_or(0, |held| held.nodes.len() as u64)
            }
            _ => total.amount,
        }
    }

    fn test(&self, bound: &Bound<'_>, request: &Request<'_>) -> Option<LimitRefusal> {
        use LimitName::*;
        let (ledger, column) = (self.ledger, bound.rule.column);
        let asked = ledger.asked(bound, request)?;
        let (in_use, asked) = match bound.rule.name {
            MinTresPerJob => return (asked < bound.value).then(|| ledger.refusal(bound, 0, asked)),
            _ if ledger.amount(request.tres, column) == 0 => return None,
            MaxWall | MaxTresPerJob | MaxTresPerNode | MaxTresMinsPerJob => (0, asked),
            GrpTresMins | GrpWall if !ledger.rules.enforcement.safe => {
                let spent = self.spent(bound.scope, column) as u64;
                return (spent >= bound.value).then(|| ledger.refusal(bound, spent, 0));
            }
            GrpTresMins | GrpWall | GrpTresRunMins | MaxTresRunMinsPerAccount | MaxTresRunMinsPerUser => {
                (self.in_use(bound), asked)
            }
            _ if column == NODES && asked <= bound.value => {
                ledger.nodes_in_use_and_added(bound.scope, request)
            }
            _ if column == NODES => (0, asked),
            _ => (self.in_use(bound), asked),
        };
        (in_use.saturating_add(asked) > bound.value).then(|| ledger.refusal(bound, in_use, asked))
    }

    /// The longest time limit up to the request's that it is allowed, given that `least` is.
    pub(crate) fn longest(&self, request: &Request<'_>, least: TimeLimit) -> TimeLimit {
        longest(least, request.limit, |limit| self.refusal(&Request { limit, ..*request }).is_none())
    }

    /// The budget that a running job has exhausted, or else how long its budgets last at the least.
    pub(super) fn runway(&self, job: &Running) -> Result<Option<Duration>, LimitRefusal> {
        let (ledger, mut least) = (self.ledger, None::<f64>);
        for bound in ledger.rules.bounds(&ledger.rules.subject(job.user, job.charge, &job.partition)) {
            let (column, amount) = (bound.rule.column, ledger.amount(&job.tres, bound.rule.column) as f64);
            let (spent, rate) = match bound.rule.name {
                _ if amount == 0.0 || job.suspended_at.is_some() => continue,
                LimitName::GrpTresMins | LimitName::GrpWall => {
                    (self.spent(bound.scope, column), ledger.total(bound.scope, column).rate())
                }
                // Its time limit sees to this, unless the bound was lowered after its start.
                LimitName::MaxTresMinsPerJob if amount * f64::from(job.limit.0) > bound.value as f64 => {
                    let left = job.until.since(self.now).as_secs_f64() / 60.0;
                    let run = self.now.since(job.start).as_secs_f64() / 60.0;
                    (amount * job.limit.minutes().map_or(run, |limit| f64::from(limit) - left), amount)
                }
                _ => continue,
            };
            if spent >= bound.value as f64 {
                return Err(ledger.refusal(&bound, spent as u64, 0));
            }
            let minutes = (bound.value as f64 - spent) / rate;
            least = Some(least.map_or(minutes, |least| least.min(minutes)));
        }
        Ok(least.map(|minutes| Duration::try_from_secs_f64(minutes * 60.0).unwrap_or(Duration::MAX)))
    }
}
