//! What sshare and sprio are shown.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use sluice_model::access::{Caller, Concerned, Private};
use sluice_model::accounts::{Accounts, Association, LimitName, NORMAL_QOS, ROOT};
use sluice_model::ids::AssociationId;
use sluice_model::priority::{FairShareRule, PriorityPage, PriorityView, SharePage, ShareQuery, ShareView};
use sluice_model::time::Timestamp;
use sluice_model::tres::NamedCount;
use sluice_model::usage::{Amounts, Bearer, TresAmount};
use sluice_model::view::JobFilter;

use super::{Job, Sight, Snapshot, State};

const PAGE: usize = 256;

/// Each account, then its users, then the accounts beneath it, by name.
fn in_tree_order(accounts: &Accounts) -> Vec<&Association> {
    let (mut open, mut ordered) = (Vec::from_iter(accounts.of_account(ROOT)), Vec::new());
    while let Some(next) = open.pop().filter(|_| ordered.len() < accounts.registry.associations.len()) {
        ordered.push(next);
        let mut children: Vec<_> = accounts.children(next.id).collect();
        children.sort_by_key(|child| (child.user.is_none(), &child.user, &child.account, &child.partition));
        open.extend(children.into_iter().rev());
    }
    ordered
}

impl State {
    /// The TRES-seconds that running jobs have left, summed up the tree.
    fn promised(&self, now: Timestamp) -> HashMap<AssociationId, Amounts> {
        let active: BTreeSet<_> = self.nodes.iter().flat_map(|node| &node.jobs).collect();
        let mut sums = HashMap::<_, Amounts>::new();
        for job in active.into_iter().filter_map(|id| self.running(self.jobs.get(id)?)) {
            let Some(id) = job.charge.association.filter(|_| job.until != Timestamp::NEVER) else { continue };
            let qos = job.charge.qos.and_then(|id| self.accounts.qos(id));
            let left = job.until.whole_seconds_since(job.suspended_at.unwrap_or(now)) as f64;
            let held = Amounts { tres: TresAmount::all_of(&job.tres), ..Amounts::default() };
            for above in self.accounts.lineage(id) {
                sums.entry(above.id).or_default().add(&held, left * qos.map_or(1.0, |qos| qos.usage_factor));
            }
        }
        sums
    }
}

impl Snapshot {
    /// As of `now`, although jobs' priorities follow only at the next calculation. There is always a page.
    pub fn share_pages(&self, caller: &Caller, query: &ShareQuery, now: Timestamp) -> Vec<SharePage> {
        let (state, usage) = (&self.state, &self.outlook.usage);
        let (policy, accounts) = (&state.config.priority, &state.accounts);
        let standings = sluice_sched::fair_shares(policy, accounts, usage, now);
        let mut promised = state.promised(now);
        let view = |association: &Association| {
            let parent = association.parent.filter(|_| association.user.is_none());
            let budget = association.limits.named(LimitName::GrpTresMins);
            ShareView {
                id: association.id,
                account: association.account.clone(),
                parent: parent
                    .and_then(|id| Some(accounts.association(id)?.account.clone()))
                    .unwrap_or_default(),
                user: association.user.clone(),
                partition: association.partition.clone(),
                shares: association.shares,
                standing: standings.get(&association.id).copied().unwrap_or_default(),
                budget_minutes: budget
                    .map(|limit| NamedCount { name: limit.tres.clone(), count: limit.value })
                    .collect(),
                used_seconds: usage.amounts(Bearer::Association(association.id), now).tres,
                promised_seconds: promised.remove(&association.id).unwrap_or_default().tres,
            }
        };
        let asked: HashSet<_> = query.accounts.iter().map(|name| name.to_lowercase()).collect();
        let users: HashSet<_> = query.users.iter().map(String::as_str).collect();
        let selected = in_tree_order(accounts).into_iter().filter(|found| {
            let (user, account) = (found.user.as_deref(), Some(found.account.as_str()));
            (asked.is_empty() || asked.contains(&found.account))
                && user.is_none_or(|user| query.all_users || users.contains(user))
                && state.shows(caller, Private::Usage, Concerned { uid: None, user, account })
        });
        let views: Vec<_> = selected.map(view).collect();
        let first = SharePage {
            cluster: state.header.cluster.clone(),
            is_fair_tree: policy.fair_share == FairShareRule::FairTree,
            tres: accounts.registry.tres.iter().map(|tracked| tracked.name.clone()).collect(),
            shares: Vec::new(),
        };
        let rest = views.chunks(PAGE).map(|views| SharePage { shares: views.into(), ..SharePage::default() });
        std::iter::once(first).chain(rest).collect()
    }

    /// What a waiting job's priority is made of in one of its partitions.
    pub fn priority_view(&self, job: &Job, partition: &str) -> Option<PriorityView> {
        let standing = self.state.standing(job);
        let is_weighed = self.state.config.priority.multifactor && standing.fixed_priority.is_none();
        Some(PriorityView {
            job: job.id,
            uid: job.owner.uid,
            user: job.owner.user.clone(),
            account: job.spec.account.as_deref().unwrap_or_default().into(),
            qos: job.spec.qos.as_deref().unwrap_or(NORMAL_QOS).into(),
            partition: partition.into(),
            priority: self.outlook.priority(&standing, &job.size, partition)?,
            factors: self.outlook.factors(&standing, &job.size, partition).filter(|_| is_weighed),
            site_factor: job.spec.site_factor,
            nice: job.spec.nice,
        })
    }

    /// The jobs that are eligible and wait, once for each partition. The weights come first.
    pub fn priority_pages(
        self: Arc<Self>,
        filter: JobFilter,
        sight: Sight,
        now: Timestamp,
    ) -> impl Iterator<Item = PriorityPage> {
        let policy = &self.state.config.priority;
        let written = self.settings().into_iter().find(|setting| setting.key == "PriorityWeightTRES");
        let first = PriorityPage {
            weights: policy.multifactor.then(|| policy.weights.clone()),
            tres_weights: written
                .filter(|_| !policy.weights.tres.is_empty())
                .map(|found| found.value)
                .unwrap_or_default(),
            cuts_for_waste: self.state.config.waste.priority_cut.is_some(),
            jobs: Vec::new(),
        };
        let selected = self.state.select(&filter);
        let pages = (0..selected.len()).step_by(PAGE).map(move |start| {
            let jobs = selected[start..].iter().take(PAGE).map(|found| &self.state.jobs[&found.id]);
            let waiting = jobs.filter(|job| {
                job.is_pending()
                    && job.eligible.is_some_and(|since| since <= now)
                    && sight.includes(&self.state, job)
            });
            let is_asked = |name: &&String| filter.partitions.is_empty() || filter.partitions.contains(name);
            let places =
                waiting.flat_map(|job| job.partitions().iter().filter(is_asked).map(move |name| (job, name)));
            let jobs = places.filter_map(|(job, name)| self.priority_view(job, name)).collect();
            PriorityPage { jobs, ..PriorityPage::default() }
        });
        std::iter::once(first).chain(pages)
    }
}
