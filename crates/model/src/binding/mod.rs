//! `--cpu-bind`, `--gpu-bind` and `--mem-bind`: what each task gets of its step's share of a node.

mod text;

pub use self::text::mask_text;
use crate::gres::{GPU, Gres};
use crate::index_set::IndexSet;
use crate::resources::Resources;

word_enum!(CpuBindKind, "CPU binding" {
    None = "none" | "no",
    Rank = "rank",
    Threads = "threads",
    Cores = "cores",
    Sockets = "sockets",
    Domains = "ldoms",
    MapCpus = "map_cpu",
    MaskCpus = "mask_cpu",
    RankDomains = "rank_ldom",
    MapDomains = "map_ldom",
    MaskDomains = "mask_ldom",
});

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CpuBind {
    /// `None` leaves the choice to the node.
    pub kind: Option<CpuBindKind>,
    /// For a map or mask: what each of a node's tasks gets, in turn.
    pub list: Vec<IndexSet>,
    pub verbose: bool,
}

word_enum!(GpuBindKind, "GPU binding" {
    None = "none",
    Closest = "closest",
    Map = "map_gpu",
    Mask = "mask_gpu",
    PerTask = "per_task",
    Single = "single",
});

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GpuBind {
    /// `None` gives each task all of its step's GPUs on the node.
    pub kind: Option<GpuBindKind>,
    /// GPUs a task for `per_task`, where zero divides the node's evenly, and tasks a GPU for `single`.
    pub count: u32,
    /// For a map or mask: what each of a node's tasks gets, in turn.
    pub list: Vec<IndexSet>,
    pub verbose: bool,
}

impl GpuBind {
    /// With what `--gpus-per-task` or `--ntasks-per-gpu` implies, where this leaves it open.
    pub fn completed(self, resources: &Resources) -> Self {
        let gpus = resources.gres_per_task.iter().filter(|gres| gres.name == GPU);
        let per_task = gpus.fold(0, |sum: u64, gres: &Gres| sum.saturating_add(gres.count));
        let per_task = u32::try_from(per_task).unwrap_or(u32::MAX);
        let (kind, count) = match (self.kind, resources.tasks_per_gpu) {
            (Some(GpuBindKind::PerTask), _) if self.count == 0 => (GpuBindKind::PerTask, per_task),
            (None, Some(tasks)) => (GpuBindKind::Single, tasks),
            (None, None) if per_task > 0 => (GpuBindKind::PerTask, per_task),
            _ => return self,
        };
        Self { kind: Some(kind), count, ..self }
    }
}

word_enum!(MemoryBindKind, "memory binding" {
    None = "none" | "no",
    Rank = "rank",
    Local = "local",
    Map = "map_mem",
    Mask = "mask_mem",
});

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MemoryBind {
    pub kind: Option<MemoryBindKind>,
    /// For a map or mask: the NUMA nodes of each of a node's tasks, in turn.
    pub list: Vec<IndexSet>,
    /// Other NUMA nodes may be used when these are full.
    pub prefer: bool,
    pub verbose: bool,
}
