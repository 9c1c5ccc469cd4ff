//! What is known of single GPUs: their faults, their outages, their load just now and their MIG layout.

use crate::ids::{AttemptId, JobId};
use crate::index_set::IndexSet;
use crate::node::{Gpu, NodeReason};

/// What a fault takes out of service. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultReach {
    /// The GPU could not be repartitioned, and works on as it was.
    Layout,
    /// The hardware has contained it, and only the job must start again.
    Job,
    Gpu,
    Node,
}

/// A node repeats it until it is told to forget it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuFault {
    pub id: u64,
    /// The first position that it concerns, in the list that the node had then.
    pub gpu: u32,
    /// Of the physical GPU.
    pub uuid: Option<String>,
    pub reach: FaultReach,
    pub cause: String,
    /// Those that held the GPU, or part of it.
    pub attempts: Vec<AttemptId>,
}

/// A GPU that is given to no job until an administrator resumes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuOutage {
    /// Counts only without a UUID, as positions can change with a reboot.
    pub gpu: u32,
    pub uuid: Option<String>,
    pub reason: NodeReason,
    pub is_fault: bool,
}

impl GpuOutage {
    /// That of a physical GPU covers its MIG instances.
    pub fn covers(&self, position: u32, gpu: &Gpu) -> bool {
        match self.uuid.as_deref() {
            Some(uuid) => [gpu.uuid.as_deref(), gpu.card()].contains(&Some(uuid)),
            None => self.gpu == position,
        }
    }
}

/// `sluice gpus drain`, or without a reason `sluice gpus resume`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuChange {
    pub gpus: Vec<GpuRef>,
    pub reason: Option<String>,
}

/// `dgx01:3`, or `dgx01:0-3`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuRef {
    pub node: String,
    pub gpus: IndexSet,
}

/// Divide an idle GPU into as many instances of one MIG profile as it holds, or with none make it whole.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repartition {
    /// The whole GPU's position.
    pub gpu: u32,
    pub profile: Option<String>,
}

/// A GPU's last sample. `None` is unmeasured.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct GpuReading {
    pub gpu: u32,
    pub percent: Option<u32>,
    pub memory_used_mb: Option<u64>,
    pub memory_mb: Option<u64>,
    pub watts: Option<u32>,
    /// For how long a job has held it without using it.
    pub idle_seconds: u64,
}

/// An attempt that has used none of its GPUs on a node for this long.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IdleAttempt {
    pub attempt: AttemptId,
    pub seconds: u64,
}

/// What a node tells the controller of its load. The controller stores none of it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Readings {
    pub gpus: Vec<GpuReading>,
    pub idle: Vec<IdleAttempt>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuHolder {
    pub job: JobId,
    /// As squeue names it.
    pub label: String,
    pub user: String,
    pub name: String,
    /// Without its suspensions.
    pub run_seconds: u64,
    pub is_suspended: bool,
}

word_enum!(GpuHealth, "health" {
    Ok = "ok",
    Failed = "failed",
    Drained = "drained",
    /// It takes no new job, since one that waits needs another MIG layout.
    Repartitioning = "repartitioning",
    NodeDrained = "node-drained",
    NodeDown = "node-down",
});

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuView {
    pub node: String,
    pub gpu: u32,
    pub kind: Option<String>,
    pub uuid: Option<String>,
    /// For a MIG instance, its physical GPU: the number, if the node lists that too, and else the UUID.
    pub card: Option<String>,
    pub is_held: bool,
    /// Those that the caller may see.
    pub holders: Vec<GpuHolder>,
    /// Absent if the node has not told of it lately.
    pub reading: Option<GpuReading>,
    pub health: GpuHealth,
    pub reason: Option<NodeReason>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GpuQuery {
    /// Empty is every node.
    pub nodes: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GpuPage {
    pub gpus: Vec<GpuView>,
}

/// How much of a physical GPU one of a job's MIG instances, shards or parts of MPS is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuWorth {
    /// Such as `gres/gpu:3g.40gb` or `gres/shard:h100`.
    pub tres: String,
    /// The type of the physical GPU.
    pub card_kind: Option<String>,
    pub parts: u32,
    pub whole: u32,
}

/// The compute slices and the gigabytes in the name of a MIG profile, such as `3g.40gb`.
pub fn profile_size(name: &str) -> Option<(u32, u32)> {
    let (slices, rest) = name.split_once("g.")?;
    Some((slices.parse().ok()?, rest.split_once("gb")?.0.parse().ok()?))
}
