//! A QOS's flags and modes, in the order that they are printed.

use sluice_model::accounts::{Qos, QosFlag};
use sluice_model::preemption::PreemptMode;

use crate::format::joined;

/// Each with its name in JSON.
const FLAGS: [(QosFlag, &str); 11] = [
    (QosFlag::DenyOnLimit, "DENY_LIMIT"),
    (QosFlag::EnforceUsageThreshold, "ENFORCE_USAGE_THRESHOLD"),
    (QosFlag::PartitionMinNodes, "PARTITION_MINIMUM_NODE"),
    (QosFlag::PartitionMaxNodes, "PARTITION_MAXIMUM_NODE"),
    (QosFlag::PartitionTimeLimit, "PARTITION_TIME_LIMIT"),
    (QosFlag::RequiresReservation, "REQUIRED_RESERVATION"),
    (QosFlag::OverPartQos, "OVERRIDE_PARTITION_QOS"),
    (QosFlag::NoReserve, "NO_RESERVE"),
    (QosFlag::NoDecay, "NO_DECAY"),
    (QosFlag::Relative, "RELATIVE"),
    (QosFlag::UsageFactorSafe, "USAGE_FACTOR_SAFE"),
];

pub fn flags(qos: &Qos) -> String {
    joined(FLAGS.iter().map(|(flag, _)| *flag).filter(|flag| qos.has(*flag)))
}

/// Empty if it takes the cluster's.
pub fn preempt_mode(qos: &Qos) -> String {
    use PreemptMode::{Cancel, Gang, Priority, Requeue, Suspend, Within};
    let modes = [Gang, Within, Priority, Cancel, Requeue, Suspend];
    joined(modes.iter().filter(|mode| qos.preempt_mode.contains(mode))).to_lowercase()
}

/// What `Preempt=YES` or `Preempt=No` set.
pub fn preemptible(qos: &Qos) -> &'static str {
    qos.preemptible.map_or("", |yes| if yes { "yes" } else { "no" })
}

#[test]
fn every_flag_is_printed() {
    assert!(QosFlag::ALL.iter().all(|flag| FLAGS.iter().any(|(known, _)| known == flag)));
}
