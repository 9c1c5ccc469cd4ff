//! Preemption, oversubscription and time-slicing, with the spellings of public guides.

use std::time::Duration;

use sluice_model::preemption::{Oversubscription, PreemptBy, PreemptMode};
use sluice_model::signal::Signal;

use super::{Site, shown};

const BY_TIER: &str = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE";

#[test]
fn the_settings_are_read_and_shown() {
    let config = Site::new(
        "PreemptType=preempt/qos\nPreemptMode=suspend,gang\nPreemptExemptTime=1:30\nSchedulerTimeSlice=3600
        PreemptParameters=min_exempt_priority=7,strict_order\nSchedulerParameters=preempt_youngest_first
        PartitionName=a OverSubscribe=force PreemptMode=off\nPartitionName=b OverSubscribe=YES:2",
    )
    .clean();
    let policy = &config.preemption;
    assert_eq!((policy.by, policy.min_exempt_priority), (Some(PreemptBy::Qos), Some(7)));
    assert_eq!((policy.youngest_first, policy.time_slice), (true, Some(Duration::from_secs(3600))));
    assert_eq!(
        ["PreemptMode", "PreemptExemptTime"].map(|key| shown(&config, key)),
        ["GANG,SUSPEND", "00:01:30"]
    );
    let rules =
        [0, 1].map(|at| config.partitions[at].oversubscription.as_ref().map(Oversubscription::to_string));
    assert_eq!(rules, [Some("FORCE:4".into()), Some("YES:2".into())]);
}

#[test]
fn what_slurm_refuses_is_refused() {
    for (lines, why) in [
        ("PreemptType=preempt/qos", "needs a PreemptMode"),
        ("PreemptType=preempt/partition_prio\nPreemptMode=gang", "GANG alone only time-slices"),
        ("PreemptMode=REQUEUE", "needs PreemptType"),
        ("PreemptMode=SUSPEND\nPreemptType=preempt/qos", "needs GANG"),
        ("PreemptMode=CANCEL,REQUEUE", "only one of"),
        ("PartitionName=a PreemptMode=gang", "cannot be set for a partition"),
        ("PartitionName=a OverSubscribe=FORCE:0", "from 1 to"),
        ("SchedulerTimeSlice=2", "from 5 to"),
    ] {
        Site::new(lines).expect(&[&format!("slurm.conf:1: error: ...{why}")]);
    }
}

#[test]
fn gang_sched_type_and_partition_prio_preempt_by_tier() {
    let guide = Site::new("GangSchedType=preempt");
    guide.expect(&["slurm.conf:1: warning: ...PreemptType=preempt/partition_prio and PreemptMode=REQUEUE"]);
    let expected = Site::new(BY_TIER).clean().preemption;
    assert_eq!(guide.usable().preemption, expected);
    assert_eq!(Site::new("PreemptType=partition_prio\nPreemptMode=requeue").clean().preemption, expected);
}

#[test]
fn gang_alone_time_slices_and_preempts_nothing() {
    let policy = Site::new("PreemptMode=gang").clean().preemption;
    assert_eq!((policy.by, policy.mode), (None, vec![PreemptMode::Gang]));
    assert_eq!(policy.time_slice, Some(Duration::from_secs(30)));
}

#[test]
fn send_user_signal_names_a_signal_only_on_its_own_line() {
    let own_line = Site::new("send_user_signal=USR1").clean().preemption;
    assert_eq!((own_line.send_user_signal, own_line.default_signal), (true, Some(Signal(10))));
    let inside = Site::new("PreemptParameters=send_user_signal=USR1");
    let inside = inside.expect(&["slurm.conf:1: warning: ...takes no value"]).usable().preemption;
    assert_eq!((inside.send_user_signal, inside.default_signal), (true, None));
}

#[test]
fn gpu_slicing_needs_gang_and_an_oversubscribed_partition() {
    let site = |lines: &str| Site::new(lines).with("sluice.toml", "[gang]\ngpu_partitions = \"a\"");
    let shared = "PartitionName=a OverSubscribe=FORCE:2";
    assert!(site(&format!("PreemptMode=GANG\n{shared}")).clean().preemption.slices_gpus("a"));
    site(shared).expect(&["sluice.toml:2: error: ...lacks GANG"]);
    site("PreemptMode=GANG\nPartitionName=a").expect(&["sluice.toml:2: error: ...lacks OverSubscribe"]);
}
