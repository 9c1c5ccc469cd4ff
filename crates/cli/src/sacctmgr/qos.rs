//! A QOS's flags and modes, in the order that they are printed.

use sluice_model::accounts::{Qos, QosFlag};
use sluice_model::preemption::PreemptMode;

use crate::format::joined;

const FLAGS: [QosFlag; QosFlag::ALL.len()] = [
    QosFlag::DenyOnLimit,
    QosFlag::EnforceUsageThreshold,
    QosFlag::PartitionMinNodes,
    QosFlag::PartitionMaxNodes,
    QosFlag::PartitionTimeLimit,
    QosFlag::RequiresReservation,
    QosFlag::OverPartQos,
    QosFlag::NoReserve,
    QosFlag::NoDecay,
    QosFlag::Relative,
    QosFlag::UsageFactorSafe,
];

pub fn flags(qos: &Qos) -> String {
    joined(FLAGS.into_iter().filter(|flag| qos.has(*flag)))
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
