//! Partitions.

use crate::preemption::{Oversubscription, PreemptMode};
use crate::resources::Memory;
use crate::time::TimeLimit;

word_enum!(
    #[derive(Default)]
    PartitionState, "partition state" {
    #[default]
    Up = "UP",
    /// Queues jobs but starts none.
    Down = "DOWN",
    /// Starts queued jobs but takes no more.
    Drain = "DRAIN",
    /// Neither takes nor starts jobs.
    Inactive = "INACTIVE",
});

/// One term of `TRESBillingWeights` or `PriorityWeightTRES`.
#[derive(Debug, Clone, PartialEq)]
pub struct TresWeight {
    /// As [`crate::tres::Tres::get`] takes it. The weight of `mem` is for one megabyte.
    pub name: String,
    pub weight: f64,
}

/// A `PartitionName=` line. Where a value is `None`, the cluster's applies.
#[derive(Debug, Clone, PartialEq)]
pub struct Partition {
    pub name: String,
    /// Node names, with node sets and `ALL` expanded.
    pub nodes: Vec<String>,
    pub is_default: bool,
    pub state: PartitionState,
    pub hidden: bool,
    pub root_only: bool,
    pub disable_root_jobs: Option<bool>,
    /// Empty allows all.
    pub allow_groups: Vec<String>,
    /// The hosts that may submit; empty allows all.
    pub alloc_nodes: Vec<String>,
    pub max_time: TimeLimit,
    pub default_time: Option<TimeLimit>,
    pub over_time_limit: Option<TimeLimit>,
    pub min_nodes: u32,
    pub max_nodes: Option<u32>,
    /// `OverSubscribe=EXCLUSIVE`
    pub whole_nodes: bool,
    pub exclusive_user: bool,
    /// `LLN`: place jobs on the least loaded nodes.
    pub least_loaded: bool,
    pub priority_job_factor: u32,
    pub priority_tier: u32,
    /// `DefMemPerCPU` or `DefMemPerNode`
    pub default_memory: Option<Memory>,
    /// `MaxMemPerCPU` or `MaxMemPerNode`
    pub max_memory: Option<Memory>,
    pub default_cpus_per_gpu: Option<u32>,
    pub default_memory_per_gpu_mb: Option<u64>,
    pub billing_weights: Vec<TresWeight>,
    /// `ReqResv`
    pub requires_reservation: bool,
    pub grace_seconds: u32,
    /// Empty takes the cluster's.
    pub preempt_mode: Vec<PreemptMode>,
    pub oversubscription: Option<Oversubscription>,
    /// These two include the accounts beneath. A list that allows, unless it is empty, overrides one that denies.
    pub allow_accounts: Vec<String>,
    pub deny_accounts: Vec<String>,
    pub allow_qos: Vec<String>,
    pub deny_qos: Vec<String>,
    /// Its limits bind every job in the partition.
    pub qos: Option<String>,
    /// Seconds of power saving, in place of the cluster's. The first is `u32::MAX` for never.
    pub suspend_time: Option<u32>,
    pub resume_timeout: Option<u32>,
    pub suspend_timeout: Option<u32>,
}

impl Partition {
    /// A partition without nodes, with Slurm's defaults.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            nodes: Vec::new(),
            is_default: false,
            state: PartitionState::Up,
            hidden: false,
            root_only: false,
            suspend_time: None,
            resume_timeout: None,
            suspend_timeout: None,
            requires_reservation: false,
            disable_root_jobs: None,
            allow_groups: Vec::new(),
            alloc_nodes: Vec::new(),
            max_time: TimeLimit::UNLIMITED,
            default_time: None,
            over_time_limit: None,
            min_nodes: 0,
            max_nodes: None,
            whole_nodes: false,
            exclusive_user: false,
            least_loaded: false,
            priority_job_factor: 1,
            priority_tier: 1,
            default_memory: None,
            max_memory: None,
            default_cpus_per_gpu: None,
            default_memory_per_gpu_mb: None,
            billing_weights: Vec::new(),
            allow_accounts: Vec::new(),
            deny_accounts: Vec::new(),
            allow_qos: Vec::new(),
            deny_qos: Vec::new(),
            qos: None,
            grace_seconds: 0,
            preempt_mode: Vec::new(),
            oversubscription: None,
        }
    }

    /// The limit of a job that gave none.
    pub fn default_limit(&self) -> TimeLimit {
        self.default_time.unwrap_or(self.max_time)
    }
}
