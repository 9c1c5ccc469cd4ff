//! What a job is told of its shards and MPS, and the devices that it is kept from.

use sluice_model::allocation::NodeShare;
use sluice_model::gres::{MPS, SHARD};

use super::Inventory;
use crate::cgroup::DeviceNumber;

pub const PORTION_VARIABLES: [&str; 2] = ["SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"];

impl Inventory {
    /// Those of [`PORTION_VARIABLES`] that apply to a share.
    pub fn portion_variables(&self, share: &NodeShare) -> Vec<(&'static str, String)> {
        let named = |name| share.portions.iter().filter(move |portion| portion.name == name);
        let shards = Some(named(SHARD).map(|portion| portion.count).sum()).filter(|count| *count > 0);
        // One figure serves all of a job's GPUs, so it is the least. Zero would mean no limit.
        let percentages = named(MPS).filter_map(|portion| {
            let (_, gpu) = self.offered.get(portion.device as usize)?;
            Some(portion.count.saturating_mul(100).checked_div(gpu.mps.into())?.clamp(1, 100))
        });
        let values = PORTION_VARIABLES.into_iter().zip([shards, percentages.min()]);
        values.filter_map(|(name, value)| Some((name, value?.to_string()))).collect()
    }

    /// The devices that a job or step with this share must not open.
    pub fn denied_to(&self, share: &NodeShare) -> anyhow::Result<Vec<DeviceNumber>> {
        self.denied(&share.visible_gpus())
    }
}
