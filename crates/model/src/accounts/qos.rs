//! A quality of service: a job's priority, limits, price and place in preemption.

use super::{Limits, UsageReset};
use crate::ids::QosId;
use crate::preemption::PreemptMode;

/// The QOS that exists from the start.
pub const NORMAL_QOS: &str = "normal";

word_enum!(QosFlag, "QOS flag" {
    DenyOnLimit = "DenyOnLimit",
    EnforceUsageThreshold = "EnforceUsageThreshold",
    NoReserve = "NoReserve",
    PartitionMaxNodes = "PartitionMaxNodes",
    PartitionMinNodes = "PartitionMinNodes",
    OverPartQos = "OverPartQOS",
    PartitionTimeLimit = "PartitionTimeLimit",
    RequiresReservation = "RequiresReservation",
    NoDecay = "NoDecay",
    UsageFactorSafe = "UsageFactorSafe",
    Relative = "Relative",
});

#[derive(Debug, Clone, PartialEq)]
pub struct Qos {
    pub id: QosId,
    pub name: String,
    pub description: String,
    pub priority: u32,
    pub flags: Vec<QosFlag>,
    pub limits: Limits,
    /// The QOS that it may preempt.
    pub preempts: Vec<String>,
    /// `Preempt=YES`: any QOS of higher priority may preempt it. `Preempt=No`: none may, whatever it lists.
    pub preemptible: Option<bool>,
    /// Empty takes the cluster's.
    pub preempt_mode: Vec<PreemptMode>,
    pub preempt_exempt_seconds: Option<u32>,
    pub grace_seconds: u32,
    pub usage_factor: f64,
    pub usage_threshold: Option<f64>,
    /// Scales the association's TRES limits for its jobs.
    pub limit_factor: Option<f64>,
    pub usage_reset: Option<UsageReset>,
}

impl Qos {
    pub fn usage_factor_millionths(&self) -> u64 {
        (self.usage_factor * 1e6).round() as u64
    }

    pub fn named(id: QosId, name: &str) -> Self {
        Self {
            id,
            name: name.into(),
            description: name.into(),
            priority: 0,
            flags: Vec::new(),
            limits: Limits::default(),
            preempts: Vec::new(),
            preemptible: None,
            preempt_mode: Vec::new(),
            preempt_exempt_seconds: None,
            grace_seconds: 0,
            usage_factor: 1.0,
            usage_threshold: None,
            limit_factor: None,
            usage_reset: None,
        }
    }

    pub fn has(&self, flag: QosFlag) -> bool {
        self.flags.contains(&flag)
    }
}
