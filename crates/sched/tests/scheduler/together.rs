//! Heterogeneous jobs.

use std::time::Duration;

use crate::rig::Rig;

#[test]
fn no_component_starts_before_all_can() {
    let mut rig = Rig::new(2);
    let blocker = rig.submit("w=n2 exclusive", 10);
    rig.submit_together(&["n=1", "w=n2 gres=gpu:8"], 60);
    assert_eq!(rig.running_ids(), [blocker]);
    assert_eq!((rig.planned_minute(2), rig.planned_minute(3)), (Some(10), Some(10)));
    rig.end(blocker);
    rig.schedule();
    assert_eq!((rig.layout(2), rig.layout(3)), ("n1:1t/1c/0g".into(), "n2:1t/1c/8g".into()));
}

#[test]
fn a_component_that_could_go_anywhere_leaves_a_choosy_one_its_node() {
    let mut rig = Rig::new(2);
    rig.submit_together(&["N=1 exclusive", "w=n1 exclusive"], 60);
    assert!(rig.layout(1).starts_with("n2:") && rig.layout(2).starts_with("n1:"));
}

#[test]
fn components_share_a_node_rather_than_wait_but_never_a_gpu() {
    let mut rig = Rig::new(1);
    rig.submit_together(&["gres=gpu:3", "gres=gpu:5"], 60);
    let gpus = |job: u32| rig.running[&job].allocation.shares[0].gpus.clone();
    assert_eq!(gpus(1).union(&gpus(2)).len(), 8);
    let mut rig = Rig::new(1);
    rig.submit_together(&["gres=gpu:4", "gres=gpu:5"], 60);
    assert!(rig.running.is_empty());
}

#[test]
fn backfill_never_delays_the_common_start() {
    let mut rig = Rig::new(3);
    let (short, long) = (rig.submit("w=n1 exclusive", 10), rig.submit("w=n2 exclusive", 30));
    rig.submit_together(&["N=1 exclusive", "N=2 exclusive"], 60);
    assert_eq!(rig.planned_minute(3), Some(30));
    let (_too_long, fits) = (rig.submit("N=1", 31), rig.submit("N=1", 29));
    assert_eq!(rig.running_ids(), [short, long, fits]);
    [short, long, fits].into_iter().for_each(|job| rig.end(job));
    rig.pass(Duration::from_secs(30 * 60));
    assert_eq!(rig.running_ids(), [3, 4]);
}
