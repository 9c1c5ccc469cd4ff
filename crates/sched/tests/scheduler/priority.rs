use std::time::Duration;

use sluice_model::partition::TresWeight;
use sluice_model::priority::PriorityPolicy;
use sluice_sched::{Policy, Wait};

use crate::rig::{PARTITION, Rig, ask, nodes, policy};

fn weighted(adjust: impl FnOnce(&mut PriorityPolicy)) -> Rig {
    let mut weights = PriorityPolicy {
        multifactor: true,
        max_age: Duration::from_secs(6000),
        calculation_period: Duration::from_secs(60),
        normalize_partition: true,
        normalize_tres: true,
        ..PriorityPolicy::default()
    };
    adjust(&mut weights);
    let mut rig = Rig::with(nodes(4), Policy { priority: weights, ..policy() });
    rig.submit("N=4 exclusive", 600);
    rig
}

fn priority(rig: &mut Rig, job: u32) -> u32 {
    let (standing, resources) = rig.jobs[job as usize - 1].clone();
    let size = rig.scheduler.assess(&resources, PARTITION).unwrap().size;
    rig.scheduler.outlook().priority(&standing, &size, PARTITION).unwrap()
}

#[test]
fn size_is_the_mean_share_of_nodes_and_cpus() {
    let mut rig = weighted(|policy| policy.weights.job_size = 1280);
    for (words, expected) in [("N=1 n=1", 170), ("N=1 n=16", 320), ("N=4 n=4", 680), ("N=4 n=64", 1280)] {
        let job = rig.submit(words, 60);
        assert_eq!(priority(&mut rig, job), expected, "{words}");
    }
}

#[test]
fn resources_partition_and_nice_add_up() {
    let weight = |name: &str, weight| TresWeight { name: name.into(), weight };
    let mut rig = weighted(|policy| {
        policy.weights.partition = 1000;
        policy.weights.tres = vec![weight("cpu", 640.0), weight("gres/gpu", 3200.0)];
    });
    let job = rig.submit_with(ask("c=2 gres=gpu:1"), |job| job.nice = 300);
    assert_eq!(priority(&mut rig, job), 1000 + 20 + 100 - 300);
}

#[test]
fn age_lets_an_old_job_catch_up_until_it_is_capped() {
    let mut rig = weighted(|policy| policy.weights.age = 1000);
    let old = rig.submit("N=4 exclusive", 60);
    rig.pass(Duration::from_secs(3000));
    let favoured = rig.submit_with(ask("N=4 exclusive"), |job| job.nice = -100);
    assert_eq!((priority(&mut rig, old), priority(&mut rig, favoured)), (500, 100));
    rig.pass(Duration::from_secs(6000));
    let (standing, resources) = rig.jobs[old as usize - 1].clone();
    let size = rig.scheduler.assess(&resources, PARTITION).unwrap().size;
    let outlook = rig.scheduler.outlook();
    assert!(
        matches!(outlook.wait(&standing, &resources, &size, PARTITION), Some(Wait::Priority { first }) if first.0 == favoured)
    );
    rig.end(1);
    rig.schedule();
    assert_eq!(rig.running_ids(), [favoured]);
}
