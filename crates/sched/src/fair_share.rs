//! Fair-share factors: Fair Tree, and Slurm's two older algorithms.

use std::collections::HashMap;

use sluice_model::accounts::{Accounts, Association, MAX_DEPTH, ROOT, Shares};
use sluice_model::ids::AssociationId;
use sluice_model::priority::{FairShare, FairShareRule, PriorityPolicy};
use sluice_model::time::Timestamp;
use sluice_model::usage::Bearer;

use crate::usage::Usage;

pub type FairShares = HashMap<AssociationId, FairShare>;

/// Levels that are this close, relatively, differ only by rounding.
const TIE: f64 = 1e-12;

pub fn fair_shares(
    policy: &PriorityPolicy,
    accounts: &Accounts,
    usage: &Usage,
    now: Timestamp,
) -> FairShares {
    let Some(root) = accounts.of_account(ROOT) else { return FairShares::new() };
    let raw_usage = usage.raw(Bearer::Association(root.id), now);
    let mut tree = Tree { policy, accounts, usage, now, total: raw_usage, standings: FairShares::new() };
    let is_fair_tree = policy.fair_share == FairShareRule::FairTree;
    let shares = if is_fair_tree { 0.0 } else { 1.0 };
    let top = FairShare { shares, raw_usage, usage: 1.0, effective_usage: 1.0, ..FairShare::default() };
    tree.standings.insert(root.id, top);
    tree.weigh_beneath(root, 0);
    if is_fair_tree {
        let users = accounts.associations().filter(|association| association.user.is_some()).count() as f64;
        let mut ranking = Ranking { users, left: users, rank: users };
        tree.rank(tree.rivals(root), false, &mut ranking, 0);
    }
    tree.standings
}

fn part(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 0.0 }
}

fn own_shares(association: &Association) -> Option<f64> {
    if let Shares::Own(shares) = association.shares { Some(shares.into()) } else { None }
}

struct Tree<'a> {
    policy: &'a PriorityPolicy,
    accounts: &'a Accounts,
    usage: &'a Usage,
    now: Timestamp,
    total: f64,
    standings: FairShares,
}

/// Ranks count down from the number of users.
struct Ranking {
    users: f64,
    left: f64,
    rank: f64,
}

impl<'a> Tree<'a> {
    /// An account's children, and those of each that is an account with `Fairshare=parent`.
    fn members(&self, account: &Association) -> Vec<&'a Association> {
        let mut members: Vec<_> = self.accounts.children(account.id).collect();
        let mut next = 0;
        while let Some(member) =
            members.get(next).filter(|_| next < self.accounts.registry.associations.len())
        {
            if member.shares == Shares::Parent {
                members.extend(self.accounts.children(member.id));
            }
            next += 1;
        }
        members
    }

    /// Those who compete for an account's share.
    fn rivals(&self, account: &Association) -> Vec<&'a Association> {
        let mut members = self.members(account);
        members.retain(|member| member.user.is_some() || member.shares != Shares::Parent);
        members
    }

    fn weigh_beneath(&mut self, account: &Association, depth: usize) {
        let (members, parent) = (self.members(account), self.standings[&account.id]);
        let all_shares = members.iter().filter_map(|member| own_shares(member)).sum();
        for member in members {
            let raw_usage = self.usage.raw(Bearer::Association(member.id), self.now);
            let used = FairShare { raw_usage, usage: part(raw_usage, self.total), ..FairShare::default() };
            let portion = own_shares(member).map(|shares| part(shares, all_shares));
            let standing = match self.policy.fair_share {
                FairShareRule::FairTree => among_siblings(used, portion, &parent),
                _ => self.in_cluster(used, portion, &parent, depth == 0),
            };
            self.standings.insert(member.id, standing);
            if member.user.is_none() && portion.is_some() && depth < MAX_DEPTH {
                self.weigh_beneath(member, depth + 1);
            }
        }
    }

    /// The older algorithms, where usage is blended with the parent's and set against a share of the cluster.
    fn in_cluster(
        &self,
        used: FairShare,
        portion: Option<f64>,
        parent: &FairShare,
        is_top: bool,
    ) -> FairShare {
        let shares = parent.shares * portion.unwrap_or(1.0);
        let effective_usage = match portion {
            None => parent.effective_usage,
            Some(_) if is_top => used.usage,
            Some(_) if self.policy.fair_share == FairShareRule::DepthOblivious => {
                shares * depth_oblivious_ratio(used.usage, shares, parent)
            }
            Some(portion) => used.usage + (parent.effective_usage - used.usage) * portion,
        };
        let dampening = f64::from(self.policy.dampening.max(1));
        let factor = if shares > 0.0 { (-effective_usage / shares / dampening).exp2() } else { 0.0 };
        FairShare { shares, effective_usage, factor, ..used }
    }

    /// Ranks users depth first, the best level first. Accounts that tie are ranked as one, and a user who
    /// ties with an account shares the rank of its best user.
    fn rank(&mut self, rivals: Vec<&'a Association>, mut tied: bool, ranking: &mut Ranking, depth: usize) {
        let mut rivals: Vec<_> =
            rivals.into_iter().map(|rival| (self.standings[&rival.id].level, rival)).collect();
        rivals.sort_by(|one, other| other.0.total_cmp(&one.0));
        for equals in rivals.chunk_by(|one, other| other.0 >= one.0 * (1.0 - TIE)) {
            let mut beneath = Vec::new();
            for (_, rival) in equals {
                if rival.user.is_none() {
                    beneath.extend(self.rivals(rival));
                    continue;
                }
                if !std::mem::replace(&mut tied, true) {
                    ranking.rank = ranking.left;
                }
                ranking.left -= 1.0;
                self.standings.entry(rival.id).or_default().factor = ranking.rank / ranking.users;
            }
            if depth < MAX_DEPTH {
                self.rank(beneath, tied, ranking, depth + 1);
            }
            tied = false;
        }
    }
}

/// Fair Tree's. A user with `Fairshare=parent` comes first in their account.
fn among_siblings(used: FairShare, portion: Option<f64>, parent: &FairShare) -> FairShare {
    let effective_usage = part(used.raw_usage, parent.raw_usage);
    let level = match portion {
        None => f64::INFINITY,
        Some(0.0) => 0.0,
        Some(portion) => portion / effective_usage,
    };
    FairShare { shares: portion.unwrap_or(parent.shares), effective_usage, level, ..used }
}

/// Usage over shares: the parent's, times the same among siblings. The second counts for less the further the
/// parent has strayed the other way.
fn depth_oblivious_ratio(usage: f64, shares: f64, parent: &FairShare) -> f64 {
    if shares == 0.0 || usage == 0.0 || parent.effective_usage == 0.0 {
        return 0.0;
    }
    let (above, local) =
        (parent.effective_usage / parent.shares, usage / shares / (parent.usage / parent.shares));
    let exponent = if above.ln() * local.ln() < 0.0 { 1.0 / (1.0 + (5.0 * above.ln()).powi(2)) } else { 1.0 };
    above * local.powf(exponent)
}
