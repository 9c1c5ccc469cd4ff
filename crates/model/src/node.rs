//! Nodes: how they are configured, and what is found on them.

use crate::gres::{GPU, Gres, GresRule, MPS, SHARD, is_of_kind, is_shared};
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
    /// It does not run until a job needs it.
    Cloud = "CLOUD",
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
    /// Those of one name are next to each other.
    pub gres: Vec<Gres>,
    pub gres_rules: Vec<GresRule>,
    pub features: Vec<String>,
    pub weight: u32,
    pub state: InitialState,
    pub reason: Option<String>,
}

impl NodeSpec {
    /// Its `Gres=`, with GPUs and their parts counted by the types that these have.
    pub fn gres_with(&self, gpus: &[Gpu]) -> Vec<Gres> {
        let of_name = |same: &[Gres]| match same[0].name.as_str() {
            GPU => Gres::count_gpus(gpus.iter().map(|gpu| gpu.kind.as_deref())),
            name if is_shared(name) => Gpu::count_shared(gpus, name),
            _ => same.to_vec(),
        };
        self.gres.chunk_by(|a, b| a.name == b.name).flat_map(of_name).collect()
    }

    /// Its GPUs as `Gres=` alone describes them.
    pub fn configured_gpus(&self) -> Vec<Gpu> {
        let of_kind =
            |gres: &Gres| vec![Gpu { kind: gres.kind.clone(), ..Gpu::default() }; gres.count as usize];
        let mut gpus: Vec<_> = self.gres.iter().filter(|gres| gres.name == GPU).flat_map(of_kind).collect();
        self.gres.iter().for_each(|gres| Gpu::divide_by_kind(&mut gpus, gres));
        gpus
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
    pub instance: Option<Box<MigInstance>>,
    /// Its node repartitions it, and so lists every instance that it could have, after all the whole GPUs.
    pub is_flexible: bool,
    /// It is not part of the present layout.
    pub is_absent: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MigInstance {
    /// The UUID and the type of the physical GPU.
    pub card: String,
    pub card_kind: Option<String>,
    /// How many compute slices the instance has, and how many that GPU.
    pub slices: u32,
    pub card_slices: u32,
}

impl Gpu {
    /// The UUID of the physical GPU.
    pub fn card(&self) -> Option<&str> {
        self.instance.as_ref().map(|instance| instance.card.as_str()).or(self.uuid.as_deref())
    }

    /// Such an instance is given only to a job that names its type, and adds nothing to its node's size.
    pub fn is_made_on_demand(&self) -> bool {
        self.is_flexible && self.instance.is_some()
    }

    /// How many it has of the shared resource with this name.
    pub fn capacity(&self, name: &str) -> u32 {
        match name {
            SHARD => self.shards,
            MPS => self.mps,
            _ => 0,
        }
    }

    /// The shards or MPS of these GPUs, by type.
    pub fn count_shared(gpus: &[Self], name: &str) -> Vec<Gres> {
        let of_gpu =
            |gpu: &Self| Gres { name: name.into(), kind: gpu.kind.clone(), count: gpu.capacity(name).into() };
        Gres::sum(&gpus.iter().map(of_gpu).filter(|gres| gres.count > 0).collect::<Vec<_>>())
    }

    /// Spreads shards or MPS evenly over GPUs. As in Slurm, the last get any that are left over.
    pub fn divide(gpus: Vec<&mut Self>, name: &str, mut count: u64) {
        for (others, gpu) in (0..gpus.len() as u64).rev().zip(gpus) {
            let own = count / (others + 1);
            count -= own;
            let capacity = match name {
                SHARD => &mut gpu.shards,
                MPS => &mut gpu.mps,
                _ => return,
            };
            *capacity = capacity.saturating_add(own.try_into().unwrap_or(u32::MAX));
        }
    }

    /// Spreads them over the GPUs of their type, or over all if they have none.
    pub fn divide_by_kind<'a>(gpus: impl IntoIterator<Item = &'a mut Self>, shared: &Gres) {
        let of_kind = gpus.into_iter().filter(|gpu| is_of_kind(&shared.kind, &gpu.kind));
        Self::divide(of_kind.collect(), &shared.name, shared.count);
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
    Cloud = "CLOUD",
    Completing = "COMPLETING",
    Drain = "DRAIN",
    Fail = "FAIL",
    InvalidRegistration = "INVALID_REG",
    NotResponding = "NOT_RESPONDING",
    Maintenance = "MAINTENANCE",
    PowerDown = "POWER_DOWN",
    PoweredDown = "POWERED_DOWN",
    PoweringDown = "POWERING_DOWN",
    PoweringUp = "POWERING_UP",
    Reserved = "RESERVED",
});
