//! Every limit beside what is in use under it, for `scontrol show assoc_mgr`.

use std::collections::HashMap;

use sluice_model::accounts::{LimitName, Limits};
use sluice_model::enforcement::{LimitUse, LimitsInUse};
use sluice_model::ids::Uid;

use super::books::Submitted;
use super::ledger::{Entry, Ledger};
use super::rules::{JOBS, NODES, Rules, Scope, is_on_accrual, is_per_account, is_per_user};
use super::verdict::Gauge;
use crate::running::Running;

fn applies(name: LimitName, scope: Scope) -> bool {
    use LimitName::*;
    let is_for_association = matches!(name, MaxJobs | MaxJobsAccrue | MaxSubmitJobs);
    match scope {
        Scope::QosUser(..) => is_per_user(name),
        Scope::QosAccount(..) => is_per_account(name),
        _ if is_per_user(name) || is_per_account(name) => false,
        Scope::Qos(_) => !is_for_association,
        Scope::Association(_) => name != MinTresPerJob,
    }
}

impl Gauge<'_> {
    fn used(&self, name: LimitName, scope: Scope, column: usize) -> Option<u64> {
        use LimitName::*;
        let (held, total) = (self.ledger.held.get(&scope), self.ledger.total(scope, column));
        Some(match name {
            MaxTresPerJob | MaxTresMinsPerJob | MaxTresPerNode | MaxWall | MinPrioThreshold
            | MinTresPerJob => return None,
            GrpTresMins | GrpWall => self.spent(scope, column) as u64,
            _ if name.name().contains("RunMins") => total.minutes_left(self.now) as u64,
            _ if name.name().contains("Submit") => held.map_or(0, |held| held.submitted),
            _ if is_on_accrual(name) => held.map_or(0, |held| held.accruing),
            _ if column == NODES => held.map_or(0, |held| held.nodes.len() as u64),
            _ => total.amount,
        })
    }

    fn uses(&self, scope: Scope, limits: &Limits) -> Vec<LimitUse> {
        let columns = &self.ledger.rules.columns;
        let names = LimitName::ALL.iter().copied().filter(|name| applies(*name, scope));
        let each = names.flat_map(|name| {
            let range = if name.is_by_tres() { JOBS + 1..columns.len() } else { JOBS..JOBS + 1 };
            range.map(move |column| LimitUse {
                name,
                tres: columns[column].to_string(),
                bound: limits.get(name, &columns[column]),
                used: self.used(name, scope, column),
            })
        });
        each.collect()
    }
}

/// Counts afresh, and in every one of `tres`, since the scheduler counts only what some limit needs.
pub fn report<'a>(
    gauge: Gauge<'_>,
    tres: &[String],
    jobs: impl Iterator<Item = (&'a str, Submitted, Option<Running>)>,
) -> Vec<LimitsInUse> {
    let mut rules: Rules = gauge.ledger.rules.counting_everything();
    tres.iter().for_each(|name| _ = rules.column(name));
    let (accounts, mut users) = (rules.accounts.clone(), HashMap::<Uid, &str>::new());
    let mut ledger = Ledger { rules: rules.into(), ..Ledger::default() };
    for (user, submitted, running) in jobs {
        users.insert(submitted.user, user);
        ledger.post_submitted(&submitted, 1);
        running.inspect(|job| ledger.post(&Entry::new(job, &ledger.rules), 1));
    }
    let mut scopes: Vec<_> = accounts.associations().map(|one| Scope::Association(one.id)).collect();
    scopes.extend(
        accounts.registry.qos.iter().map(|qos| Scope::Qos(qos.id)).chain(ledger.held.keys().copied()),
    );
    scopes.sort_unstable_by_key(|scope| match *scope {
        Scope::Association(_) => (None, false, *scope),
        Scope::Qos(id) | Scope::QosAccount(id, _) => (Some(id), false, *scope),
        Scope::QosUser(id, _) => (Some(id), true, *scope),
    });
    scopes.dedup();
    let gauge = Gauge { ledger: &ledger, ..gauge };
    let of_qos = |id, scope, account, user| {
        let qos = accounts.qos(id)?;
        let limits = gauge.uses(scope, &qos.limits);
        Some(LimitsInUse {
            id: qos.id.0,
            qos: Some(qos.name.clone()),
            account,
            user,
            partition: None,
            limits,
        })
    };
    let describe = |scope| match scope {
        Scope::Association(id) => accounts.association(id).map(|own| LimitsInUse {
            id: id.0,
            qos: None,
            account: Some(own.account.clone()),
            user: own.user.clone(),
            partition: own.partition.clone(),
            limits: gauge.uses(scope, &accounts.limits(id)),
        }),
        Scope::Qos(id) => of_qos(id, scope, None, None),
        Scope::QosAccount(id, of) => of_qos(id, scope, Some(accounts.association(of)?.account.clone()), None),
        Scope::QosUser(id, uid) => of_qos(id, scope, None, Some(users.get(&uid)?.to_string())),
    };
    scopes.into_iter().filter_map(describe).collect()
}
