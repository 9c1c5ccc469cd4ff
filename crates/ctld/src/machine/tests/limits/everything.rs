//! Seeded clusters and workloads with limits, preemption by QOS, reservations and a topology, all at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use sluice_config::Config;
use sluice_model::ids::JobId;
use sluice_model::job::JobState;
use sluice_model::reservation::ReservationChanges;
use sluice_model::topology::{Domain, Topology, TopologyKind};

use super::super::reservations::{create, names, terms};
use super::super::rig::{ROOT, caller};
use super::random::{Checker, draw_job, draw_site, end_one};
use super::{Site, USERS};
use crate::state::Job;

const SEEDS: u64 = 21;
const EVENTS: usize = 60;

fn node_names(site: &Site) -> Vec<String> {
    site.rig.machine.state().nodes.iter().map(|node| node.spec.name.clone()).collect()
}

/// Pairs of nodes: as blocks, or as leaves under two switches that nothing joins.
fn draw_topology(nodes: &[String], rng: &mut Rng) -> Topology {
    let domain = |level: u32| {
        move |nodes: &[String]| Domain { level, size: 2 << level, nodes: nodes.into(), ..Domain::default() }
    };
    let domains = nodes.chunks(2).map(domain(0)).chain(nodes.chunks(4).map(domain(1))).collect();
    let kind = if rng.bool() { TopologyKind::Tree } else { TopologyKind::Block };
    Topology { kind, domains, optional: false }
}

fn draw_everything(rng: &mut Rng) -> Site {
    let (nodes, cpus, gpus) = (rng.u8(1..=3), rng.u8(2..=8), rng.u8(1..=4));
    let settings = format!(
        "NodeName=x[1-{nodes}] CPUs={cpus} RealMemory=4000 Gres=gpu:h100:{gpus}
        SlurmdTimeout=60000\nPreemptType=preempt/qos\nPreemptMode=REQUEUE"
    );
    let mut site = draw_site(rng, &settings);
    let topology = draw_topology(&node_names(&site), rng).into();
    let config = Arc::new(Config { topology, ..Config::clone(&site.rig.machine.state().config) });
    site.rig.call(|machine| machine.reconfigure(&caller(ROOT), config)).unwrap();
    // As drawn, the limits leave most of the cluster idle.
    let (factor, registry) = (rng.u64(2..=6), &mut site.registry);
    let of_qos = registry.qos.iter_mut().map(|qos| &mut qos.limits);
    let limits = of_qos.chain(registry.associations.iter_mut().map(|one| &mut one.limits));
    limits.flat_map(|limits| &mut limits.entries).for_each(|limit| limit.value *= factor);
    site.edit_qos("normal", |qos| qos.grace_seconds = rng.choice([0, 3, 30]).unwrap());
    site.edit_qos("high", |qos| qos.preempts = vec!["normal".into()]);
    site
}

/// One for Bob, unless a job or another reservation is in its way.
fn reserve(site: &mut Site, rng: &mut Rng) {
    let (start, name) = (rng.u64(0..3600), format!("r{}", site.rig.requests));
    let changes = ReservationChanges {
        nodes: names(&rng.choice(node_names(site)).unwrap()),
        users: names("bob"),
        ..terms(&site.rig, start, start + rng.u64(600..3600), &[])
    };
    let _ = create(&mut site.rig, &name, changes);
}

fn wait(site: &mut Site, seconds: u64) {
    site.rig.now = site.rig.now + Duration::from_secs(seconds);
    site.rig.pass(1);
}

fn jobs(site: &Site) -> Vec<Arc<Job>> {
    site.rig.machine.state().jobs.values().cloned().collect()
}

fn clean_up(site: &mut Site) {
    while let Some(job) = jobs(site).into_iter().find(|job| job.cleanup.is_some()) {
        let attempt = job.cleanup.as_ref().unwrap().attempt;
        job.shares().for_each(|(_, share)| site.rig.release(&share.node, attempt));
    }
}

fn check(site: &Site) {
    Checker::check(site);
    let (state, mut given) = (site.rig.machine.state(), BTreeSet::new());
    for job in state.jobs.values() {
        for (_, share) in job.shares() {
            let cores = share.cores.iter().map(|core| ("core", core));
            for thing in cores.chain(share.gpus.iter().map(|gpu| ("GPU", gpu))) {
                assert!(given.insert((&share.node, thing)), "{thing:?} of {} is given twice", share.node);
            }
        }
        let Some(run) = job.running() else { continue };
        let lies_in =
            |nodes: &[String]| run.allocation.shares.iter().all(|share| nodes.contains(&share.node));
        let topology = &state.config.topology;
        let level = match topology.kind {
            TopologyKind::Tree => Some(1),
            _ => (job.size.tres.nodes == 2).then_some(0),
        };
        let holds_it = |level| topology.domains.iter().any(|one| one.level == level && lies_in(&one.nodes));
        assert!(level.is_none_or(holds_it), "job {} is scattered", job.id);
        assert!(run.eviction.is_none() || job.spec.qos.as_deref() == Some("normal"));
        for reservation in state.reservations.values() {
            let meets = run.start < reservation.end
                && reservation.start < run.limit_end()
                && run.allocation.shares.iter().any(|share| reservation.nodes.contains(&share.node));
            let is_its_own = job.spec.resources.reservations.contains(&reservation.name);
            assert_eq!(meets, is_its_own, "job {} and reservation {}", job.id, reservation.name);
        }
    }
}

/// The job's id if it is sure to be feasible.
fn submit(site: &mut Site, rng: &mut Rng) -> Option<JobId> {
    let (is_small, options) = draw_job(rng);
    let reservations: Vec<_> = site.rig.machine.state().reservations.keys().cloned().collect();
    if let Some(name) = rng.choice(reservations).filter(|_| rng.u8(..5) == 0) {
        let _ = site.try_submit("bob", &format!("{options} reservation={name}"));
        return None;
    }
    // Wide jobs fill the cluster, so that there is something to preempt for.
    let (qos, place) = (rng.choice(["normal", "high"]).unwrap(), rng.choice(["N=1", "N=2", "w=a1"]).unwrap());
    let wide = rng.bool().then(|| format!("qos={qos} t=30 exclusive {place}"));
    let id = site.submit(rng.choice(USERS).unwrap(), wide.as_ref().unwrap_or(&options));
    (is_small && wide.is_none()).then_some(JobId(id))
}

#[test]
fn nothing_is_given_twice_no_rule_is_broken_and_every_feasible_job_runs() {
    let (mut preempted, mut reserved) = (0, 0);
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (mut site, mut feasible) = (draw_everything(&mut rng), BTreeSet::new());
        for _ in 0..EVENTS {
            let is_on_time =
                |job: &Arc<Job>| job.earmark.as_ref().is_some_and(|earmark| site.rig.now <= earmark.until);
            let preemptors: Vec<_> = jobs(&site).into_iter().filter(is_on_time).collect();
            let event = rng.u8(..24);
            match event {
                0 | 1 => reserve(&mut site, &mut rng),
                2 | 3 => wait(&mut site, rng.u64(..1200)),
                4 => site.restart(),
                5 | 6 => _ = end_one(&mut site, &mut rng),
                7..11 => clean_up(&mut site),
                _ => feasible.extend(submit(&mut site, &mut rng)),
            }
            check(&site);
            // Only a new reservation, or victims that take very long, may cost a preemptor its place.
            for job in preemptors.iter().filter(|_| event > 3).map(|job| site.job(job.id.0)) {
                assert!(job.earmark.is_some() || !job.is_pending(), "job {} preempted in vain", job.id);
            }
        }
        reserved +=
            jobs(&site).iter().filter(|job| job.run.is_some() && job.spec.reservation.is_some()).count();
        preempted += site.rig.ledger.iter().filter(|one| one.state == JobState::Preempted).count();
        wait(&mut site, 7200);
        loop {
            clean_up(&mut site);
            check(&site);
            if !end_one(&mut site, &mut rng) && !(site.rig.pass(3), end_one(&mut site, &mut rng)).1 {
                break;
            }
        }
        let snapshot = site.rig.machine.snapshot();
        let stuck = snapshot.state.jobs.values().find(|job| job.is_pending() && feasible.contains(&job.id));
        assert_eq!(stuck.map(|job| (job.id, snapshot.reason(job))), None, "a job never ran");
    }
    println!("{preempted} jobs were preempted, and {reserved} ran in reservations");
    assert!(preempted >= 10 && reserved > 0);
}
