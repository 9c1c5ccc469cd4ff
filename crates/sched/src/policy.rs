//! The settings that scheduling depends on.

use std::time::Duration;

use sluice_model::gres::GresPolicy;
use sluice_model::preemption::PreemptionPolicy;
use sluice_model::priority::PriorityPolicy;
use sluice_model::resources::Memory;

#[derive(Debug, Clone)]
pub struct Policy {
    /// Without it, nothing overtakes a job that waits for the same nodes.
    pub backfill: bool,
    /// A start further off than this is predicted, but nothing is kept free for it.
    pub backfill_window: Duration,
    /// How many waiting jobs get a planned start.
    pub backfill_depth: u32,
    /// How many of an array's tasks get one.
    pub backfill_array_tasks: u32,
    /// The longest that planned starts go without being renewed.
    pub backfill_interval: Duration,
    pub memory_is_consumed: bool,
    pub whole_nodes: bool,
    pub least_loaded: bool,
    /// A job takes the fullest nodes that hold it, instead of the first.
    pub packs: bool,
    /// Jobs come with an [`crate::Expectation`].
    pub learns_run_times: bool,
    pub one_task_per_core: bool,
    pub max_tasks_per_node: u32,
    pub gres: GresPolicy,
    pub limits: crate::limits::LimitPolicy,
    pub preemption: PreemptionPolicy,
    /// These four apply where a partition has none of its own.
    pub default_memory: Option<Memory>,
    pub max_memory: Option<Memory>,
    pub default_cpus_per_gpu: Option<u32>,
    pub default_memory_per_gpu_mb: Option<u64>,
    pub priority: PriorityPolicy,
}
