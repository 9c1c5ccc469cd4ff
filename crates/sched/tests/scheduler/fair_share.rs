//! Usage and fair-share, on the pretend clock.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::accounts::{Accounts, Association, Charge, Qos, QosFlag, Registry, Shares, UsageReset};
use sluice_model::ids::{AssociationId, AttemptId, JobId, QosId, Uid};
use sluice_model::priority::{FairShare, FairShareRule, PriorityPolicy, Weights};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::{GPU, Tres};
use sluice_model::usage::Bearer;
use sluice_sched::{Policy, Running, fair_shares};

use crate::rig::{PARTITION, Rig, ask, nodes, policy};

const HOUR: Duration = Duration::from_secs(3600);
const NORMAL: Bearer = Bearer::Qos(QosId(1));

struct Site {
    rig: Rig,
    policy: PriorityPolicy,
    registry: Registry,
}

impl Site {
    /// `tree` has `PARENT/ACCOUNT=SHARES` for an account, and `ACCOUNT:USER=SHARES` for a user.
    fn new(tree: &str, adjust: impl FnOnce(&mut PriorityPolicy)) -> Self {
        let mut priority = PriorityPolicy {
            multifactor: true,
            weights: Weights { fair_share: 10_000, ..Weights::default() },
            calculation_period: Duration::from_secs(300),
            ..PriorityPolicy::default()
        };
        adjust(&mut priority);
        let rig = Rig::with(nodes(4), Policy { priority: priority.clone(), ..policy() });
        let root = Association { id: AssociationId(1), account: "root".into(), ..Association::default() };
        let qos = vec![Qos::named(QosId(1), "normal")];
        let registry = Registry { associations: vec![root], qos, ..Registry::default() };
        let mut site = Self { rig, policy: priority, registry };
        for (word, id) in tree.split_whitespace().zip(2..) {
            let [above, name, shares] = word.split(['/', ':', '=']).collect::<Vec<_>>()[..] else {
                panic!("{word}")
            };
            let user = word.contains(':').then(|| name.to_owned());
            site.registry.associations.push(Association {
                id: AssociationId(id),
                account: if user.is_some() { above } else { name }.into(),
                user,
                parent: Some(site.id(above)),
                shares: shares.parse().map_or(Shares::Parent, Shares::Own),
                ..Association::default()
            });
        }
        site.edit(|_| {});
        site
    }

    fn id(&self, name: &str) -> AssociationId {
        let mut all = self.registry.associations.iter();
        all.find(|found| found.user.as_ref().unwrap_or(&found.account) == name).unwrap().id
    }

    fn accounts(&self) -> Arc<Accounts> {
        Accounts::new(self.registry.clone().into(), "").into()
    }

    fn edit(&mut self, change: impl FnOnce(&mut Registry)) {
        change(&mut self.registry);
        self.rig.scheduler.set_accounts(self.accounts(), self.rig.now);
    }

    fn edit_association(&mut self, name: &str, change: impl FnOnce(&mut Association)) {
        let id = self.id(name);
        self.edit(|registry| change(registry.associations.iter_mut().find(|found| found.id == id).unwrap()));
    }

    fn charge(&self, user: &str) -> Charge {
        Charge { association: Some(self.id(user)), qos: Some(QosId(1)) }
    }

    /// A job with as many GPUs as CPUs.
    fn running(&self, job: u32, user: &str, cpus: u64) -> Running {
        let mut tres = Tres { cpus, billing: cpus, ..Tres::default() };
        tres.add_gpus(None, cpus);
        Running {
            attempt: AttemptId { job: JobId(job), number: 0 },
            het: None,
            user: Uid(1),
            charge: self.charge(user),
            partition: PARTITION.into(),
            resources: Arc::default(),
            allocation: Arc::default(),
            tres,
            priority: 1,
            start: self.rig.now,
            limit: TimeLimit::UNLIMITED,
            until: Timestamp::NEVER,
            suspended_at: None,
            awaits_turn: false,
            leaves_at: None,
        }
    }

    fn set(&mut self, job: u32, running: Option<Running>) {
        self.rig.scheduler.set_running(JobId(job), running, self.rig.now);
    }

    fn wait(&mut self, seconds: u64) {
        self.rig.now = self.rig.now + Duration::from_secs(seconds);
    }

    fn spend(&mut self, user: &str, cpus: u64, seconds: u64) {
        self.set(1, Some(self.running(1, user, cpus)));
        self.wait(seconds);
        self.set(1, None);
    }

    fn raw(&self, name: &str) -> u64 {
        self.rig.scheduler.usage().raw(Bearer::Association(self.id(name)), self.rig.now).round() as u64
    }

    fn standing(&self, name: &str) -> FairShare {
        fair_shares(&self.policy, &self.accounts(), self.rig.scheduler.usage(), self.rig.now)[&self.id(name)]
    }

    fn factors(&self, names: &str) -> String {
        let factors = names.split(' ').map(|name| format!("{:.3}", self.standing(name).factor));
        factors.collect::<Vec<_>>().join(" ")
    }
}

const TWO_TEAMS: &str = "root/a=1 root/b=1 a:ann=1 a:al=1 b:bob=1";

#[test]
fn a_job_is_charged_for_what_it_holds_while_it_runs() {
    let mut site = Site::new(TWO_TEAMS, |_| {});
    site.set(1, Some(site.running(1, "ann", 8)));
    site.wait(3);
    assert_eq!([site.raw("ann"), site.raw("a"), site.raw("root"), site.raw("b")], [24, 24, 24, 0]);
    site.set(1, Some(Running { suspended_at: Some(site.rig.now), ..site.running(1, "ann", 8) }));
    site.wait(1000);
    site.set(1, Some(site.running(1, "ann", 2)));
    site.wait(57);
    site.set(1, None);
    site.wait(1000);
    assert_eq!(site.raw("a"), 24 + 114);
    let (usage, now) = (site.rig.scheduler.usage(), site.rig.now);
    assert_eq!((usage.tres_minutes(NORMAL, GPU, now), usage.wall_minutes(NORMAL, now)), (138.0 / 60.0, 1.0));
}

#[test]
fn usage_halves_each_half_life_and_nothing_is_written_for_it() {
    let mut site = Site::new(TWO_TEAMS, |policy| policy.half_life = Some(HOUR));
    site.edit(|registry| registry.qos[0].flags.push(QosFlag::NoDecay));
    site.spend("ann", 1, 3600);
    // The integral of 2^(-t/h) over one half-life is h / (2 ln 2).
    assert_eq!(site.raw("ann"), 2597);
    assert_eq!(site.rig.scheduler.take_usage_changes().len(), 2);
    site.rig.pass(2 * HOUR);
    assert_eq!((site.raw("a"), site.rig.scheduler.usage().raw(NORMAL, site.rig.now)), (649, 3600.0));
    assert_eq!(site.rig.scheduler.take_usage_changes(), []);
}

#[test]
fn a_new_usage_factor_applies_from_when_it_is_set() {
    let mut site = Site::new(TWO_TEAMS, |_| {});
    site.set(1, Some(site.running(1, "ann", 10)));
    site.wait(10);
    site.edit(|registry| registry.qos[0].usage_factor = 0.3);
    site.wait(10);
    assert_eq!(site.raw("ann"), 130);
}

#[test]
fn usage_moves_with_an_association_and_stays_when_it_is_deleted() {
    let mut site = Site::new("root/a=1 root/b=1 a/lab=1 lab:ann=1 lab:al=1", |_| {});
    site.spend("ann", 1, 100);
    let (b, ann) = (site.id("b"), site.id("ann"));
    site.edit_association("lab", |lab| lab.parent = Some(b));
    assert_eq!([site.raw("a"), site.raw("b")], [0, 100]);
    site.edit(|registry| registry.associations.retain(|found| found.id != ann));
    assert_eq!([site.raw("lab"), site.raw("al"), site.raw("root")], [100, 0, 100]);
    assert!(site.rig.scheduler.take_usage_changes().contains(&(Bearer::Association(ann), None)));
    site.edit(|registry| registry.store.0 += 1);
    assert_eq!(site.raw("root"), 0);
}

#[test]
fn a_reset_acts_once_on_all_beneath_an_account() {
    let mut site = Site::new(TWO_TEAMS, |_| {});
    site.spend("bob", 1, 50);
    site.set(1, Some(site.running(1, "ann", 1)));
    site.wait(100);
    site.edit_association("a", |a| a.usage_reset = Some(UsageReset { serial: 7, raw_usage: 0.0 }));
    site.wait(5);
    site.edit(|_| {});
    assert_eq!([site.raw("ann"), site.raw("a"), site.raw("root")], [5, 5, 55]);
}

/// The figures are those that Slurm 26.05 shows for this tree.
#[test]
fn fair_tree_ranks_ties_and_parents_as_slurm_does() {
    let tree = "root:boss=1 root/prod=59 prod:p1=1 prod:p2=1 root/lab=40 lab:busy=3 lab:heir=parent \
                lab/sub=parent sub:deep=2 root/zero=0 zero:last=1";
    let mut site = Site::new(tree, |_| {});
    site.spend("busy", 64, 100);
    assert_eq!(site.factors("boss p1 p2 heir deep busy last"), "1.000 1.000 1.000 0.571 0.571 0.286 0.143");
    let shares = ["busy", "heir", "sub", "deep"].map(|name| site.standing(name).shares);
    assert_eq!((shares, site.standing("lab").level), ([0.6, 0.4, 0.4, 0.4], 0.4));
}

#[test]
fn the_users_of_tied_accounts_are_ranked_together() {
    let mut site = Site::new("root/a=1 root/b=1 a:a1=1 a:a2=1 b:b1=1 b:b2=1", |_| {});
    [("a1", 10), ("a2", 90), ("b1", 40), ("b2", 60)]
        .into_iter()
        .for_each(|(user, cpus)| site.spend(user, cpus, 1));
    assert_eq!(site.factors("a1 b1 b2 a2"), "1.000 0.750 0.500 0.250");
}

#[test]
fn the_older_algorithms_blend_in_the_parents_usage() {
    let cases = [
        // Ann's effective usage is 1, and Al's 1/2, each against a share of 1/4.
        (FairShareRule::Classic, 1, "0.062 0.250 1.000"),
        (FairShareRule::Classic, 2, "0.250 0.500 1.000"),
        (FairShareRule::DepthOblivious, 1, "0.062 1.000 1.000"),
    ];
    for (rule, dampening, expected) in cases {
        let mut site =
            Site::new(TWO_TEAMS, |policy| (policy.fair_share, policy.dampening) = (rule, dampening));
        site.spend("ann", 1, 100);
        assert_eq!(site.factors("ann al bob"), expected, "{rule:?}");
    }
}

#[test]
fn the_queue_follows_usage_at_each_calculation() {
    let mut site = Site::new(TWO_TEAMS, |_| {});
    site.rig.submit("N=4 exclusive", 600);
    site.set(1, Some(site.running(1, "ann", 64)));
    for charge in ["ann", "al", "bob"].map(|user| site.charge(user)) {
        site.rig.submit_with(ask("N=4 exclusive"), |job| job.charge = charge);
    }
    site.rig.pass(Duration::from_secs(300));
    for (ending, next) in [(1, 4), (4, 3), (3, 2)] {
        site.rig.end(ending);
        site.rig.schedule();
        assert_eq!(site.rig.running_ids(), [next]);
    }
}

#[test]
fn busy_teams_get_gpu_hours_in_proportion_to_their_shares() {
    const TEAMS: [(&str, f64); 3] = [("x", 100.0), ("y", 50.0), ("z", 10.0)];
    let tree = "root/a=100 root/b=50 root/c=10 a:x=1 b:y=1 c:z=1";
    let mut site = Site::new(tree, |policy| policy.half_life = Some(7 * 24 * HOUR));
    let (mut random, mut jobs) = (fastrand::Rng::with_seed(1), Vec::new());
    let (mut waiting, mut ends, mut used) = ([0; 3], std::collections::BTreeSet::new(), [0.0; 3]);
    while site.rig.now < Timestamp(0) + 10 * 24 * HOUR {
        for team in (0..3).filter(|team| waiting[*team] < 6).collect::<Vec<_>>() {
            let (gpus, charge) = (1 << random.u32(0..4), site.charge(TEAMS[team].0));
            site.rig.submit_with(ask(&format!("c={gpus} gres=gpu:{gpus}")), |job| job.charge = charge);
            jobs.push((team, gpus, false));
            waiting[team] += 1;
        }
        for job in site.rig.running_ids() {
            let (team, gpus, was_running) = &mut jobs[job as usize - 1];
            if !std::mem::replace(was_running, true) {
                let seconds = random.u64(600..3600);
                site.set(job, Some(site.running(job, TEAMS[*team].0, *gpus)));
                ends.insert((site.rig.now + Duration::from_secs(seconds), job));
                waiting[*team] -= 1;
                used[*team] += (*gpus * seconds) as f64;
            }
        }
        if waiting == [6; 3] {
            let (end, job) = ends.pop_first().unwrap();
            site.rig.now = end;
            site.set(job, None);
            site.rig.end(job);
            site.rig.schedule();
        }
    }
    for ((team, shares), own) in TEAMS.into_iter().zip(used) {
        let ratio = own / used.iter().sum::<f64>() / (shares / 160.0);
        assert!((0.95..1.05).contains(&ratio), "{team} got {ratio} times its share");
    }
}
