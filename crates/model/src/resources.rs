//! What a job asks of the cluster.

use crate::constraint::Constraint;
use crate::dataset::DatasetUse;
use crate::gres::{Gres, GresFlag};
use crate::licenses::Licenses;
use crate::topology::Switches;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum MemoryUnit {
    Node,
    Cpu,
    Gpu,
}

/// Megabytes for each node, CPU or GPU. Zero means all of each node's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Memory {
    pub megabytes: u64,
    pub per: MemoryUnit,
}

/// Who else may use a job's nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Sharing {
    /// As the partition has it.
    #[default]
    Default,
    /// `--exclusive`
    Exclusive,
    /// `--exclusive=user`
    ExclusiveUser,
    /// `--oversubscribe`: willing to share cores, where a partition allows that.
    Oversubscribe,
}

/// The options that decide where a job fits, as given: `None` is an option left out. Jobs with
/// equal `Resources` share one copy, and the scheduler treats them as one group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub min_nodes: Option<u32>,
    /// `-N 2` sets both this and `min_nodes`.
    pub max_nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub tasks_per_socket: Option<u32>,
    pub tasks_per_core: Option<u32>,
    pub tasks_per_gpu: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    /// `--mincpus`
    pub min_cpus_per_node: Option<u32>,
    /// `--sockets-per-node`: the least a node must have.
    pub min_sockets: Option<u32>,
    /// `--cores-per-socket`: the least a node must have.
    pub min_cores_per_socket: Option<u32>,
    /// The most threads of each core that the job uses; `--hint=nomultithread` is 1.
    pub threads_per_core: Option<u32>,
    pub memory: Option<Memory>,
    pub tmp_disk_mb: u64,
    /// `--gres` and `--gpus-per-node`
    pub gres_per_node: Vec<Gres>,
    /// `--gpus`
    pub gres_per_job: Vec<Gres>,
    /// `--gpus-per-task` and `--tres-per-task`
    pub gres_per_task: Vec<Gres>,
    /// `--gpus-per-socket`: from each of `min_sockets` sockets of each node.
    pub gres_per_socket: Vec<Gres>,
    /// In order, and each at most once.
    pub gres_flags: Vec<GresFlag>,
    pub sharing: Sharing,
    /// Tasks need no CPU each: the job takes one task's CPUs on each node.
    pub overcommit: bool,
    pub contiguous: bool,
    /// `--spread-job`: as many nodes as the tasks allow.
    pub spread: bool,
    /// With a range of nodes, prefer the fewest.
    pub use_min_nodes: bool,
    pub constraint: Option<Box<Constraint>>,
    /// Used instead of `constraint` when nodes that pass it are free.
    pub prefer: Option<Box<Constraint>>,
    pub required_nodes: Vec<String>,
    /// For the arbitrary distribution: the tasks on each of `required_nodes`. Otherwise empty.
    pub required_tasks: Vec<u32>,
    pub excluded_nodes: Vec<String>,
    pub switches: Option<Switches>,
    /// These three apply only with `topology/block`.
    pub segment_size: Option<u32>,
    pub spread_segments: bool,
    pub consolidate_segments: bool,
    /// `--reservation`: it runs in one of these, the first if it can.
    pub reservations: Vec<String>,
    /// Set only by the controller, which offers a job the `MAGNETIC` reservations that it may use.
    pub reservation_is_optional: bool,
    /// `--signal=R:`: it may run into a reservation whose `MaxStartDelay` is at least this.
    pub yields_after_seconds: Option<u32>,
    pub licenses: Option<Box<Licenses>>,
    /// The controller sets these two where the job's QOS lifts the partition's `MinNodes` or `MaxNodes`.
    pub waives_min_nodes: bool,
    pub waives_max_nodes: bool,
    /// It asked for zero GPUs, so no default applies.
    pub declines_gpus: bool,
    /// It gives up unless it starts at once, so no job is told to leave for it.
    pub is_immediate: bool,
    /// Nodes that have these in their caches are preferred.
    pub datasets: Vec<DatasetUse>,
    /// It grows and shrinks within its range of nodes while it runs.
    pub is_elastic: bool,
}

impl Resources {
    /// Its generic resources, whatever they are counted by.
    pub fn all_gres(&self) -> impl Iterator<Item = &Gres> {
        [&self.gres_per_node, &self.gres_per_job, &self.gres_per_socket, &self.gres_per_task]
            .into_iter()
            .flatten()
    }
}
