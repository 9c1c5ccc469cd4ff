//! How priority and billing are reckoned, and what sprio and sshare are shown of them.

use std::time::Duration;

use crate::accounts::Shares;
use crate::ids::{AssociationId, JobId, Uid};
use crate::partition::TresWeight;
use crate::tres::{NamedCount, Tres};
use crate::usage::TresAmount;

/// The `Priority*` keys of slurm.conf. The default is first in, first out, with usage that never decays.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PriorityPolicy {
    /// Otherwise `priority/basic`, under which no weight counts.
    pub multifactor: bool,
    pub weights: Weights,
    pub max_age: Duration,
    pub calculation_period: Duration,
    pub half_life: Option<Duration>,
    pub reset_period: ResetPeriod,
    pub fair_share: FairShareRule,
    /// `FairShareDampeningFactor`
    pub dampening: u32,
    pub billing: BillingRule,
    pub favor_small: bool,
    /// The rest are `PriorityFlags`: `SMALL_RELATIVE_TO_TIME`, `ACCRUE_ALWAYS`, and the absence of each
    /// `NO_NORMAL` flag.
    pub small_relative_to_time: bool,
    pub accrue_always: bool,
    pub normalize_association: bool,
    pub normalize_partition: bool,
    pub normalize_qos: bool,
    pub normalize_tres: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Weights {
    pub age: u32,
    pub association: u32,
    pub fair_share: u32,
    pub job_size: u32,
    pub partition: u32,
    pub qos: u32,
    pub tres: Vec<TresWeight>,
}

word_enum!(
    #[derive(Default)]
    ResetPeriod, "reset period" {
    #[default]
    None = "NONE",
    /// Whenever the configuration is read.
    Now = "NOW",
    Daily = "DAILY",
    Weekly = "WEEKLY",
    Monthly = "MONTHLY",
    Quarterly = "QUARTERLY",
    Yearly = "YEARLY",
});

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum FairShareRule {
    #[default]
    FairTree,
    Classic,
    DepthOblivious,
}

/// How the terms of `TRESBillingWeights` are put together. Licences are added under every rule.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BillingRule {
    #[default]
    Sum,
    /// `MAX_TRES`: the dearest of what nodes have.
    Dearest,
    /// `MAX_TRES_GRES`: the dearest of CPUs, memory and nodes, and every GRES.
    DearestAndGres,
}

impl BillingRule {
    /// The price of a second of these resources: their CPUs, unless there are weights.
    pub fn price(self, weights: &[TresWeight], tres: &Tres) -> f64 {
        if weights.is_empty() {
            return tres.cpus as f64;
        }
        let (mut dearest, mut sum) = (0.0_f64, 0.0);
        for TresWeight { name, weight } in weights {
            let is_added = match self {
                Self::Sum => true,
                Self::Dearest => name.starts_with("license/"),
                Self::DearestAndGres => name.contains('/'),
            };
            let price = tres.get(name) as f64 * weight;
            if is_added { sum += price } else { dearest = dearest.max(price) }
        }
        dearest + sum
    }

    /// The `billing` TRES, which is whole.
    pub fn billing(self, weights: &[TresWeight], tres: &Tres) -> u64 {
        self.price(weights, tres) as u64
    }
}

/// A job's factors before they are weighted: from 0 to 1, unless a `NO_NORMAL` flag is set. One that has no
/// weight is 0.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Factors {
    pub age: f64,
    pub association: f64,
    pub fair_share: f64,
    pub job_size: f64,
    pub partition: f64,
    pub qos: f64,
    /// One for each of [`Weights::tres`].
    pub tres: Vec<f64>,
    /// The part of their weighted sum that is taken off, for the waste of the job's team.
    pub waste_cut: f64,
}

impl Factors {
    /// What each factor adds to the priority, under a plain name.
    pub fn points<'a>(&'a self, weights: &'a Weights) -> impl Iterator<Item = (&'a str, f64)> {
        let plain = [
            ("age", weights.age, self.age),
            ("association", weights.association, self.association),
            ("fair-share", weights.fair_share, self.fair_share),
            ("job size", weights.job_size, self.job_size),
            ("partition", weights.partition, self.partition),
            ("QOS", weights.qos, self.qos),
        ];
        let tres = weights.tres.iter().zip(&self.tres);
        (plain.into_iter().map(|(name, weight, factor)| (name, f64::from(weight) * factor)))
            .chain(tres.map(|(term, factor)| (term.name.as_str(), term.weight * factor)))
    }

    /// What the cut for waste takes off the sum of [`Self::points`].
    pub fn points_cut(&self, weights: &Weights) -> f64 {
        self.waste_cut * self.points(weights).map(|term| term.1).sum::<f64>()
    }

    pub fn total(&self, weights: &Weights) -> f64 {
        (1.0 - self.waste_cut) * self.points(weights).map(|term| term.1).sum::<f64>()
    }
}

/// A waiting job's priority in one partition.
#[derive(Debug, Clone, PartialEq)]
pub struct PriorityView {
    pub job: JobId,
    pub uid: Uid,
    pub user: String,
    pub account: String,
    pub qos: String,
    pub partition: String,
    pub priority: u32,
    /// `None` if an administrator has set the priority.
    pub factors: Option<Factors>,
    pub site_factor: i32,
    pub nice: i32,
}

/// The first page has the weights.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PriorityPage {
    pub weights: Option<Weights>,
    /// `PriorityWeightTRES` as it is written.
    pub tres_weights: String,
    pub cuts_for_waste: bool,
    pub jobs: Vec<PriorityView>,
}

/// Selects associations.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ShareQuery {
    /// Empty selects all.
    pub accounts: Vec<String>,
    /// The users whose associations are shown beside those of accounts.
    pub users: Vec<String>,
    pub all_users: bool,
}

/// An association's standing in fair-share.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct FairShare {
    /// Its part of its siblings' shares under Fair Tree, and of the cluster's otherwise.
    pub shares: f64,
    pub raw_usage: f64,
    /// Its part of the cluster's usage.
    pub usage: f64,
    /// Under Fair Tree, its part of its parent's usage.
    pub effective_usage: f64,
    /// Fair Tree's `shares / effective_usage`.
    pub level: f64,
    /// Fair Tree gives accounts none.
    pub factor: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ShareView {
    pub id: AssociationId,
    pub account: String,
    /// The account above an account; empty for the root and for users.
    pub parent: String,
    pub user: Option<String>,
    pub partition: Option<String>,
    pub shares: Shares,
    pub standing: FairShare,
    /// `GrpTRESMins`
    pub budget_minutes: Vec<NamedCount>,
    pub used_seconds: Vec<TresAmount>,
    /// What its running jobs will yet use, if they reach their limits.
    pub promised_seconds: Vec<TresAmount>,
}

impl ShareView {
    pub fn budget(&self, tres: &str) -> Option<u64> {
        self.budget_minutes
            .iter()
            .find(|limit| limit.name.eq_ignore_ascii_case(tres))
            .map(|limit| limit.count)
    }
}

/// Associations in the order of the tree.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SharePage {
    pub cluster: String,
    pub is_fair_tree: bool,
    /// The names of all that is tracked, in the order to show them.
    pub tres: Vec<String>,
    pub shares: Vec<ShareView>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn billing_is_the_sum_or_the_dearest_resource() {
        let weights = [("cpu", 0.5), ("mem", 0.25 / 1024.0), ("gres/gpu", 2.0), ("license/fluent", 1.5)]
            .map(|(name, weight)| TresWeight { name: name.into(), weight });
        let mut tres = Tres { cpus: 7, memory_mb: 32 * 1024, ..Tres::default() };
        tres.add_gpus(None, 3);
        tres.add_named("license/fluent", 2);
        assert_eq!(BillingRule::Sum.price(&weights, &tres), 3.5 + 8.0 + 6.0 + 3.0);
        assert_eq!(BillingRule::Sum.billing(&weights, &tres), 20);
        assert_eq!(BillingRule::Dearest.price(&weights, &tres), 8.0 + 3.0);
        assert_eq!(BillingRule::DearestAndGres.price(&weights, &tres), 8.0 + 6.0 + 3.0);
        assert_eq!(BillingRule::Dearest.price(&[], &tres), 7.0);
    }
}
