//! Nodes: how they are configured, and what is found on them.

use crate::gres::{GPU, Gres, GresRule, MPS, SHARD};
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
    pub gres_rules: Vec<GresRule>,
    pub features: Vec<String>,
    pub weight: u32,
    pub state: InitialState,
    pub reason: Option<String>,
}

impl NodeSpec {
    /// Its `Gres=`, with the GPUs counted by the types that these have.
    pub fn gres_with(&self, gpus: &[Gpu]) -> Vec<Gres> {
        let mut gres = Gres::count_gpus(gpus.iter().map(|gpu| gpu.kind.as_deref()));
        gres.extend(self.gres.iter().filter(|gres| gres.name != GPU).cloned());
        gres
    }

    pub fn gres_rule(&self, name: &str) -> Option<&GresRule> {
        self.gres_rules.iter().find(|rule| rule.name == name)
    }
}

/// A GPU or MIG instance, as its node reports it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gpu {
    pub kind: Option<String>,
    pub uuid: Option<String>,
    /// The cores near it, numbered as in a job's share; empty if all are equally near.
    pub cores: IndexSet,
    /// How many links it has to each of its node's GPUs, by position; empty if that is unknown.
    pub links: Vec<u32>,
    /// Into how many shards, and how many parts under MPS, it may be divided.
    pub shards: u32,
    pub mps: u32,
}

impl Gpu {
    /// How many it has of the shared resource with this name.
    pub fn capacity(&self, name: &str) -> u32 {
        match name {
            SHARD => self.shards,
            MPS => self.mps,
            _ => 0,
        }
    }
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
