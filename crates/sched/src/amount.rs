//! Quantities of one node's resources.

use sluice_model::gres::MAX_GPU_KINDS_PER_NODE;

/// Plans count cores and GPUs; which ones a job gets is decided only when it starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amount {
    pub cores: u32,
    pub memory_mb: u64,
    /// By the node's own list of GPU types.
    pub gpus: [u8; MAX_GPU_KINDS_PER_NODE],
}

impl Amount {
    pub fn gpu_count(&self) -> u32 {
        self.gpus.iter().map(|count| u32::from(*count)).sum()
    }

    pub fn covers(&self, need: &Self) -> bool {
        self.least(need) == *need
    }

    pub fn least(&self, other: &Self) -> Self {
        Self {
            cores: self.cores.min(other.cores),
            memory_mb: self.memory_mb.min(other.memory_mb),
            gpus: std::array::from_fn(|kind| self.gpus[kind].min(other.gpus[kind])),
        }
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self {
            cores: self.cores.saturating_add(other.cores),
            memory_mb: self.memory_mb.saturating_add(other.memory_mb),
            gpus: std::array::from_fn(|kind| self.gpus[kind].saturating_add(other.gpus[kind])),
        }
    }

    /// Stops at zero: a resumed job, or a node that shrank, can leave more held than there is.
    pub fn less(&self, other: &Self) -> Self {
        Self {
            cores: self.cores.saturating_sub(other.cores),
            memory_mb: self.memory_mb.saturating_sub(other.memory_mb),
            gpus: std::array::from_fn(|kind| self.gpus[kind].saturating_sub(other.gpus[kind])),
        }
    }
}
