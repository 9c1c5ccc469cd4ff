//! Nodes: how they are configured, and what is found on them.

use crate::gres::Gres;
use crate::ids::Uid;
use crate::index_set::IndexSet;
use crate::time::Timestamp;

/// The most CPUs on one node.
pub const MAX_CPUS_PER_NODE: u32 = 8192;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Hardware {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub memory_mb: u64,
    pub tmp_disk_mb: u64,
}

impl Hardware {
    pub fn cores(&self) -> u32 {
        self.sockets.saturating_mul(self.cores_per_socket)
    }

    pub fn cpus(&self) -> u32 {
        self.cores().saturating_mul(self.threads_per_core)
    }
}

word_enum!(
    /// A node's `State=` in slurm.conf.
    #[derive(Default)]
    InitialState, "node state" {
    #[default]
    Unknown = "UNKNOWN" | "IDLE",
    Down = "DOWN",
    Drain = "DRAIN",
    Fail = "FAIL" | "FAILING",
    /// Defined for later use: not shown and not scheduled.
    Future = "FUTURE",
});

/// One node of a `NodeName=` line.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeSpec {
    pub name: String,
    pub address: String,
    pub hostname: String,
    pub port: u32,
    /// With `CPUs=` equal to the number of cores, `threads_per_core` is 1: a CPU is a whole core.
    pub hardware: Hardware,
    /// Kept from jobs: `CoreSpecCount` and `CpuSpecList`, numbered as in a job's share.
    pub reserved_cores: IndexSet,
    /// Kept from jobs: `MemSpecLimit`.
    pub reserved_memory_mb: u64,
    pub gres: Vec<Gres>,
    pub features: Vec<String>,
    pub weight: u32,
    pub state: InitialState,
    pub reason: Option<String>,
}

/// A GPU or MIG instance, as its node reports it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gpu {
    pub kind: Option<String>,
    pub uuid: Option<String>,
    /// The cores near it, numbered as in a job's share; empty if all are equally near.
    pub cores: IndexSet,
}

/// Why a node was taken out of service.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeReason {
    pub text: String,
    pub by: Uid,
    pub at: Timestamp,
}

word_enum!(
    /// The first word of a node's `State`.
    #[derive(Default)]
    NodeBaseState, "node state" {
    #[default]
    Unknown = "UNKNOWN",
    Down = "DOWN",
    Idle = "IDLE",
    Allocated = "ALLOCATED",
    Mixed = "MIXED",
    Future = "FUTURE",
});

word_enum!(
    /// The words after `+` in a node's `State`, in the order shown.
    NodeFlag, "node flag" {
    Completing = "COMPLETING",
    Drain = "DRAIN",
    Fail = "FAIL",
    InvalidRegistration = "INVALID_REG",
    NotResponding = "NOT_RESPONDING",
});
