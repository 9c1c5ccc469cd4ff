//! `--cpu-bind`, `--gpu-bind` and `--mem-bind`: what each task gets of its step's share of a node.

use crate::index_set::IndexSet;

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
    /// GPUs a task for `per_task`, and tasks a GPU for `single`.
    pub count: u32,
    /// For a map or mask: what each of a node's tasks gets, in turn.
    pub list: Vec<IndexSet>,
    pub verbose: bool,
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
