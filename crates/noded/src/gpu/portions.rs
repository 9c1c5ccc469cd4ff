//! Parts of devices: how GPUs divide into shards or MPS, and what a job with some is told and denied.

use sluice_config::ResourceLine;
use sluice_model::allocation::NodeShare;
use sluice_model::gres::{Gres, MPS, SHARD, is_of_kind, is_shared};
use sluice_model::node::Gpu;

use super::{Inventory, device_number};
use crate::cgroup::DeviceNumber;

pub const PORTION_VARIABLES: [&str; 2] = ["SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"];

pub const MPS_FOLDER_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";

impl Inventory {
    /// Spreads shards or MPS over the GPUs as gres.conf's lines say, or without any as slurm.conf does.
    pub(super) fn divide(&mut self, configured: &[Gres], lines: &[&ResourceLine]) {
        let Some(name) = configured.iter().map(|gres| &gres.name).find(|name| is_shared(name)) else {
            return;
        };
        let says_how =
            |line: &&&ResourceLine| line.name == *name && (line.count.is_some() || !line.devices.is_empty());
        let lines: Vec<_> = lines.iter().filter(says_how).collect();
        for gres in configured.iter().filter(|gres| gres.name == *name && lines.is_empty()) {
            let gpus = self.offered.iter_mut().map(|(_, gpu)| gpu);
            Gpu::divide_by_kind(gpus, gres);
        }
        for line in lines {
            let is_meant = |(at, gpu): &&mut (usize, Gpu)| match line.devices.as_slice() {
                [] => is_of_kind(&line.kind, &gpu.kind),
                devices => devices
                    .iter()
                    .any(|files| files.iter().all(|file| self.found.devices[*at].files.contains(file))),
            };
            let gpus = self.offered.iter_mut().filter(is_meant).map(|(_, gpu)| gpu);
            Gpu::divide(gpus.collect(), name, line.count.unwrap_or(line.devices.len() as u64));
        }
    }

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
        let mut denied = self.denied(&share.visible_gpus())?;
        denied.extend(self.others.denied_to(share).filter_map(|file| device_number(file).ok()));
        Ok(denied)
    }
}
