//! Why a job could not start even if no other job were running.

use std::collections::BTreeMap;
use std::fmt;

use sluice_model::reason::Reason;
use sluice_model::rejection::{Rejection, RejectionKind};

use crate::topology::Scattered;

/// Why one node will not do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unfit {
    Excluded,
    Features,
    Unreserved,
    Layout,
    TmpDisk,
    Gpus,
    Shares,
    Gres,
    Cpus,
    Sockets,
    Memory,
}

/// A total of GPUs that is more than the best `nodes` nodes have, which are as many as the job could use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GpuShortage {
    pub asked: u64,
    pub nodes: u32,
    pub found: u64,
    /// Whether it could use more nodes if it had more tasks.
    pub lacks_tasks: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Obstacle {
    /// The request makes no sense, or names something that does not exist.
    Invalid(Rejection),
    NodeLimit {
        asked: u32,
        min: u32,
        max: u32,
    },
    TooManyCpus {
        asked: u64,
        in_partition: u64,
    },
    /// No choice of the partition's nodes is enough. `unfit` counts those that are of no use at all.
    NeverFits {
        nodes: u32,
        unfit: BTreeMap<Unfit, u32>,
        shortage: Option<GpuShortage>,
    },
    /// Even on an empty cluster, its nodes would be too far apart.
    Topology(Scattered),
    /// Nodes that it names are down or drained.
    RequiredNodesClosed {
        nodes: String,
    },
    /// It needs some of the nodes that are down or drained.
    TooFewOpen {
        closed: u32,
    },
}

impl Obstacle {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Invalid(_) | Self::NeverFits { .. } | Self::Topology(_) => Reason::BadConstraints,
            Self::NodeLimit { .. } => Reason::PartitionNodeLimit,
            Self::TooManyCpus { .. } => Reason::PartitionConfig,
            Self::RequiredNodesClosed { .. } => Reason::ReqNodeNotAvail,
            Self::TooFewOpen { closed: 0 } => Reason::Resources,
            Self::TooFewOpen { .. } => Reason::NodesUnavailable,
        }
    }

    /// Whether only a change of the partition's limits or nodes would let the job run. Slurm queues
    /// such a job unless `EnforcePartLimits` is set.
    pub fn is_partition_limit(&self) -> bool {
        matches!(self, Self::NodeLimit { .. } | Self::TooManyCpus { .. })
    }

    /// How to refuse a job for it; `None` if it is expected to pass.
    pub fn rejection(&self, partition: &str) -> Option<Rejection> {
        let kind = match self {
            Self::Invalid(rejection) => return Some(rejection.clone()),
            Self::NodeLimit { .. } => RejectionKind::InvalidNodeCount,
            Self::TooManyCpus { .. } => RejectionKind::TooManyCpus,
            Self::NeverFits { .. } | Self::Topology(_) => RejectionKind::NodeConfigUnavailable,
            Self::RequiredNodesClosed { .. } | Self::TooFewOpen { .. } => return None,
        };
        Some(kind.because(format!("in partition {partition}, {self}")))
    }
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Excluded => "excluded",
            Self::Features => "without the features",
            Self::Unreserved => "outside the reservation",
            Self::Layout => "with too few sockets, cores or threads",
            Self::TmpDisk => "with too little temporary disk",
            Self::Gpus => "with too few GPUs of the type asked for",
            Self::Shares => "with no GPU that has enough shards or MPS",
            Self::Gres => "with too little of a generic resource",
            Self::Sockets => "whose sockets cannot hold the CPUs and GPUs as asked",
            Self::Cpus => "with too few CPUs",
            Self::Memory => "with too little memory",
        })
    }
}

impl fmt::Display for GpuShortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { asked, nodes, found, lacks_tasks } = self;
        write!(f, "it asks for {asked} GPUs, and the {nodes} that it can use would give it at most {found}")?;
        f.write_str(if *lacks_tasks { "; a job has no more nodes than tasks" } else { "" })
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(rejection) => rejection.fmt(f),
            Self::NodeLimit { asked, min, max } => {
                write!(f, "a job may have {} to {max} nodes, and this one asks for {asked}", min.max(&1))
            }
            Self::TooManyCpus { asked, in_partition } => {
                write!(f, "there are {in_partition} CPUs, and the job asks for {asked}")
            }
            Self::NeverFits { nodes, unfit, shortage } => {
                write!(f, "no choice of the {nodes} nodes holds the job")?;
                let counts: Vec<_> = unfit.iter().map(|(why, count)| format!("{count} {why}")).collect();
                if !counts.is_empty() {
                    write!(f, " ({})", counts.join(", "))?;
                }
                shortage.map_or(Ok(()), |shortage| write!(f, ": {shortage}"))
            }
            Self::Topology(scattered) => scattered.fmt(f),
            Self::RequiredNodesClosed { nodes } => write!(f, "it needs {nodes}, down or drained"),
            Self::TooFewOpen { closed: 0 } => {
                write!(f, "it needs GPUs that are out of service or in another MIG layout; see `sluice gpus`")
            }
            Self::TooFewOpen { closed } => {
                write!(f, "it needs nodes that are down or drained, of which there are {closed}")
            }
        }
    }
}
