//! Seeded limits and workloads, held against a checker that shares no code with the scheduler.

use std::collections::BTreeSet;

use fastrand::Rng;
use sluice_model::accounts::{Limit, LimitName, Qos, QosFlag};
use sluice_model::command::{JobAction, RequeueRequest};

use super::super::rig::ROOT;
use super::{Site, USERS};
use crate::state::Job;

const SEEDS: u64 = 40;
const QOS: [&str; 3] = ["normal", "high", "dev"];
/// For each TRES, the least bound that the small jobs are within, and the greatest that is drawn.
const TRES: [(&str, u64, u64); 6] = [
    ("cpu", 2, 20),
    ("node", 1, 3),
    ("gres/gpu", 1, 8),
    ("gres/gpu:h100", 0, 4),
    ("mem", 200, 2000),
    ("license/nim", 1, 3),
];
const LICENSES: u64 = 4;

fn draw_limits(rng: &mut Rng, on_jobs: &[&str], on_tres: &[&str]) -> String {
    let draw = |_| match rng.u8(..3) {
        0 => format!("{}={} ", rng.choice(on_jobs).unwrap(), rng.u8(1..5)),
        _ => {
            let (tres, least, most) = rng.choice(TRES).unwrap();
            format!("{}:{tres}={} ", rng.choice(on_tres).unwrap(), rng.u64(least..=most))
        }
    };
    (0..2).map(draw).collect()
}

pub fn draw_site(rng: &mut Rng, settings: &str) -> Site {
    let scheduler = rng.choice(["\nSchedulerType=sched/builtin", ",bf_licenses", ""]).unwrap();
    let mut site = Site::new(&format!(
        "SchedulerParameters=requeue_delay=1{scheduler}\nLicenses=nim:{LICENSES}\nPartitionName=dev Nodes=ALL QOS=dev\n{settings}"
    ));
    let on_qos = ["GrpTRES", "MaxTRESPerJob", "MaxTRESPerNode", "MaxTRESPerUser", "MaxTRESPerAccount"];
    for name in QOS {
        let limits = draw_limits(rng, &["GrpJobs", "MaxJobsPerUser", "MaxJobsPerAccount"], &on_qos);
        site.qos(name, &format!("{limits} {}", if rng.u8(..4) == 0 { "OverPartQOS" } else { "" }));
    }
    let parent = site.association(rng.choice(["root", "lab", "vision"]).unwrap()).id;
    site.association("speech").parent = Some(parent);
    for name in ["root", "lab", "vision", "speech"].into_iter().chain(USERS) {
        let limits = draw_limits(rng, &["GrpJobs", "MaxJobs"], &on_qos[..3]);
        site.limit(name, if rng.bool() { &limits } else { "" });
    }
    site
}

/// Whether it is one that is within every limit alone, and its options.
pub fn draw_job(rng: &mut Rng) -> (bool, String) {
    let terms = format!(
        "qos={} p={}",
        rng.choice(&QOS[..2]).unwrap(),
        rng.choice(["main", "dev", "dev,main"]).unwrap()
    );
    let terms = format!("{terms} t={}", rng.u8(10..60));
    let small = ["", "n=2 N=1", "gpus=1", "L=nim", "array=1-3", "gpus=a100:1 N=1-4"];
    let large = ["exclusive", "gpus=h100:2", "gpus=3 N=2", "n=12", "L=nim:3", "n=2 : gpus=2"];
    let is_small = rng.u8(..3) > 0;
    let options = rng.choice(if is_small { small } else { large }).unwrap();
    (is_small, format!("{terms} {}", options.replace(" : ", &format!(" : {terms} "))))
}

pub struct Checker<'a> {
    site: &'a Site,
    running: Vec<&'a Job>,
}

impl Checker<'_> {
    /// The one that takes precedence first.
    fn qos_of(&self, job: &Job) -> Vec<&Qos> {
        let named = |name: &str| self.site.registry.qos.iter().find(|qos| qos.name == name).unwrap();
        let own = named(job.spec.qos.as_ref().unwrap());
        match job.running().unwrap().partition.as_str() {
            "main" => vec![own],
            _ if own.has(QosFlag::OverPartQos) => vec![own, named("dev")],
            _ => vec![named("dev"), own],
        }
    }

    /// Positions in the registry, from the user's own association up.
    fn lineage(&self, job: &Job) -> Vec<usize> {
        let all = &self.site.registry.associations;
        let own = all.iter().position(|one| one.user.as_ref() == Some(&job.owner.user));
        std::iter::successors(own, |at| all.iter().position(|one| Some(one.id) == all[*at].parent)).collect()
    }

    fn hold(&self, job: &Job, Limit { name, tres, value }: &Limit, counts: impl Fn(&Job) -> bool) {
        let runs = || self.running.iter().filter(|other| counts(other)).map(|other| other.running().unwrap());
        let own = job.running().unwrap();
        let used = match (name, tres.as_str()) {
            (LimitName::MaxTresPerJob, _) => own.allocated.get(tres),
            (LimitName::MaxTresPerNode, _) => {
                own.allocation.shares.iter().map(|share| share.tres().get(tres)).max().unwrap()
            }
            (_, "") => runs().count() as u64,
            _ if own.allocated.get(tres) == 0 => 0,
            (_, "node") => {
                runs().flat_map(|run| run.allocation.nodes()).collect::<BTreeSet<_>>().len() as u64
            }
            _ => runs().map(|run| run.allocated.get(tres)).sum(),
        };
        assert!(used <= *value, "job {} has passed {name} {tres}={value} with {used}", job.id);
    }

    /// A limit that one job is exempt from may be passed by that job, so only the jobs that it binds are added up.
    fn binding(&self, job: &Job) -> Vec<(String, &Limit)> {
        let mut found: Vec<(String, &Limit)> = Vec::new();
        let is_set = |found: &[(String, &Limit)], limit: &Limit| {
            found.iter().any(|(_, set)| (set.name, &set.tres) == (limit.name, &limit.tres))
        };
        for qos in self.qos_of(job) {
            for limit in &qos.limits.entries {
                let whose = match limit.name.name() {
                    name if name.ends_with("PerUser") => job.owner.user.as_str(),
                    name if name.ends_with("PerAccount") => job.spec.account.as_ref().unwrap(),
                    _ => "",
                };
                if !is_set(&found, limit) {
                    found.push((format!("{} {whose}", qos.name), limit));
                }
            }
        }
        let (of_qos, lineage) = (found.len(), self.lineage(job));
        let qos_counts_jobs = found.iter().any(|(_, set)| set.name.name().starts_with("MaxJobs"));
        for at in &lineage {
            for limit in &self.site.registry.associations[*at].limits.entries {
                let is_group = limit.name.name().starts_with("Grp");
                let is_overridden = is_set(&found[..if is_group { of_qos } else { found.len() }], limit)
                    || (limit.name == LimitName::MaxJobs && qos_counts_jobs);
                if !is_overridden {
                    found.push((if is_group { *at } else { lineage[0] }.to_string(), limit));
                }
            }
        }
        found
    }

    pub fn check(site: &Site) {
        let jobs = site.rig.machine.state().jobs.values();
        let checker =
            Checker { site, running: jobs.filter(|job| job.running().is_some()).map(|job| &**job).collect() };
        for job in &checker.running {
            for bound in checker.binding(job) {
                checker.hold(job, bound.1, |other| checker.binding(other).contains(&bound));
            }
        }
        let licenses = checker.running.iter().map(|job| job.running().unwrap().allocated.get("license/nim"));
        assert!(licenses.sum::<u64>() <= LICENSES);
    }
}

/// Ends one running job. False if there is none.
pub fn end_one(site: &mut Site, rng: &mut Rng) -> bool {
    let state = site.rig.machine.state().clone();
    let running: Vec<_> = state.jobs.values().filter(|job| job.running().is_some()).collect();
    let Some(job) = rng.choice(running) else { return false };
    let name = job.array.as_ref().map_or(job.leader().to_string(), |part| part.to_string());
    let requeues = job.het.is_none() && job.restarts == 0 && rng.u8(..5) == 0;
    let action = if requeues { JobAction::Requeue(RequeueRequest::default()) } else { JobAction::Cancel };
    site.rig.command(ROOT, &name, action).unwrap();
    for component in state.components(job) {
        component.shares().for_each(|(_, share)| site.rig.release(&share.node, component.attempt()));
    }
    true
}

#[test]
fn no_limit_is_passed_and_every_job_within_them_runs() {
    let mut held = 0;
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (mut site, mut small) = (draw_site(&mut rng, ""), BTreeSet::new());
        for _ in 0..40 {
            match rng.u8(..20) {
                0 => site.restart(),
                1..6 => _ = end_one(&mut site, &mut rng),
                _ => {
                    let (is_small, options) = draw_job(&mut rng);
                    match site.try_submit(rng.choice(USERS).unwrap(), &options) {
                        Ok(id) => small.extend(is_small.then_some(id)),
                        Err(refusal) => assert!(options.contains(" : "), "{options}: {refusal:?}"),
                    }
                }
            }
            Checker::check(&site);
        }
        held +=
            site.reasons().iter().filter(|reason| reason.contains("Max") || reason.contains("Grp")).count();
        // A requeued job waits a while before it may start again.
        while end_one(&mut site, &mut rng) || (site.rig.pass(3), end_one(&mut site, &mut rng)).1 {
            Checker::check(&site);
        }
        let snapshot = site.rig.machine.snapshot();
        let stuck = snapshot.state.jobs.values().find(|job| job.is_pending() && small.contains(&job.id.0));
        assert_eq!(stuck.map(|job| (job.id, snapshot.reason(job))), None, "a job never ran");
    }
    assert!(held > 100, "the limits held only {held} jobs");
}
