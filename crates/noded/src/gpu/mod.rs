//! The node's GPUs: which it has, which jobs may ask for, and how a job is shown and kept to its own.

pub mod amd;
mod device;
mod flexible;
mod found;
mod mig;
mod nvlink;
pub mod nvml;
mod others;
mod portions;
mod pretend;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sluice_config::{Config, GpuEnvironment};
use sluice_model::gres::{GPU, Gres};
use sluice_model::index_set::IndexSet;
use sluice_model::node::{Gpu, NodeSpec};

pub use self::device::Device;
pub use self::found::{Found, Source};
use self::found::{numbered_files, nvidia_files};
use self::others::Others;
pub use self::portions::{MPS_FOLDER_VARIABLE, PORTION_VARIABLES};
use crate::cgroup::DeviceNumber;

/// In the order of [`GpuEnvironment`]'s vendors.
pub const VISIBILITY_VARIABLES: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL"];

#[derive(Debug, Default)]
pub struct Inventory {
    found: Found,
    /// What the node registers, each with its position in `found`.
    offered: Vec<(usize, Gpu)>,
    others: Others,
    /// Positions of the registered list that meant another device when they were granted.
    pub disputed: IndexSet,
}

impl Inventory {
    /// `cores` has the CPUs of each configured core.
    pub fn take(config: &Config, node: &NodeSpec, cores: &[IndexSet]) -> anyhow::Result<Self> {
        let mut ours: Vec<_> = config.gres_lines.iter().collect();
        ours.retain(|line| line.nodes.as_ref().is_none_or(|nodes| nodes.contains(&node.name)));
        let wanted: Vec<_> = node.gres.iter().filter(|gres| gres.name == GPU).cloned().collect();
        let found = Found::on(config, node, &ours, &wanted)?;
        found.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let other_lines: Vec<_> = ours.iter().filter_map(|line| line.other.as_ref()).collect();
        let mut inventory =
            Self { others: Others::find(&node.gres, &other_lines), ..Self::offer(found, wanted, cores) };
        inventory.divide(&node.gres, &other_lines);
        if config.gpus.repartitions(&node.name) {
            let has_mig = inventory.offered.iter().any(|(_, gpu)| gpu.is_flexible);
            ensure!(has_mig, "mig.nodes names the node, but AutoDetect=nvml finds no GPU that has MIG");
            inventory.add_instances(&config.gpus.mig_profiles, cores)?;
        }
        Ok(inventory)
    }

    /// How the node's resources other than GPUs fall short of those configured.
    pub fn shortfall(&self) -> Option<String> {
        self.others.shortfall.clone()
    }

    /// Offers at most the count that slurm.conf gives each type.
    fn offer(found: Found, mut wanted: Vec<Gres>, cores: &[IndexSet]) -> Self {
        let mut offered = Vec::new();
        for (position, device) in found.devices.iter().enumerate() {
            let likeness = |gres: &Gres| device.likeness(gres.kind.as_deref()?);
            // A device belongs to the type that it is most like, even when that type's count is used up.
            let best = wanted.iter().filter_map(likeness).max();
            let typed =
                wanted.iter().position(|gres| gres.count > 0 && best.is_some() && likeness(gres) == best);
            let untyped = || {
                wanted
                    .iter()
                    .position(|gres| gres.count > 0 && (gres.kind.is_none() || device.own_kind().is_none()))
            };
            if let Some(gres) = typed.or_else(untyped).map(|index| &mut wanted[index]) {
                gres.count -= 1;
                offered.push((
                    position,
                    device.describe(gres.kind.clone().or_else(|| device.own_kind()), cores),
                ));
            }
        }
        // An instance's card is of the type that the node's whole GPUs of that model are.
        for (position, gpu) in &mut offered {
            let model = found.devices[*position].model.as_deref().unwrap_or_default();
            let named = wanted
                .iter()
                .filter_map(|gres| gres.kind.clone())
                .find(|kind| model.contains(&kind.to_lowercase()));
            if let Some(instance) = gpu.instance.as_mut().filter(|_| named.is_some()) {
                instance.card_kind = named;
            }
        }
        let devices: Vec<_> = offered.iter().map(|(position, _)| &found.devices[*position]).collect();
        for ((_, gpu), device) in offered.iter_mut().zip(&devices) {
            gpu.links = devices.iter().map(|other| device.links_to(other).unwrap_or(0)).collect();
            if gpu.links.iter().all(|links| *links == 0) {
                gpu.links.clear();
            }
        }
        Self { found, offered, ..Self::default() }
    }

    pub fn registered(&self) -> Vec<Gpu> {
        self.offered.iter().map(|(_, gpu)| gpu.clone()).collect()
    }

    pub fn source(&self) -> Source {
        if self.offered.is_empty() { Source::Files } else { self.found.source }
    }

    /// By their registered positions.
    pub fn devices(&self) -> Vec<Device> {
        self.offered.iter().map(|(at, _)| self.found.devices[*at].clone()).collect()
    }

    /// The positions of a GPU that may be repartitioned, and of its instances; none for any other.
    pub fn flexible_card(&self, position: u32) -> IndexSet {
        let whole =
            self.offered.get(position as usize).filter(|(_, gpu)| gpu.is_flexible && gpu.instance.is_none());
        let is_its = |gpu: &Gpu| whole.is_some_and(|(_, whole)| whole.card() == gpu.card());
        (0..).zip(&self.offered).filter(|(_, (_, gpu))| is_its(gpu)).map(|(position, _)| position).collect()
    }

    pub fn files_of(&self, share: &IndexSet) -> Vec<PathBuf> {
        self.granted(share).into_iter().flatten().flat_map(|(_, device)| device.files.clone()).collect()
    }

    /// For a process that is not confined: by UUID where they have one.
    pub fn names_for_cuda(&self, share: &IndexSet) -> String {
        let name =
            |(ordinal, device): (usize, &Device)| device.uuid.clone().unwrap_or_else(|| ordinal.to_string());
        self.granted(share).into_iter().flatten().map(name).collect::<Vec<_>>().join(",")
    }

    /// The files of each registered GPU, which tell one from another.
    pub fn files(&self) -> Vec<Vec<PathBuf>> {
        self.offered.iter().map(|(at, _)| self.found.devices[*at].files.clone()).collect()
    }

    /// The positions that no longer have the device they had in `earlier`, a result of [`Self::files`].
    pub fn changed_since(&self, earlier: &[Vec<PathBuf>]) -> IndexSet {
        let now = self.files();
        let has_changed = |at: &usize| !earlier[*at].is_empty() && now.get(*at) != Some(&earlier[*at]);
        (0..earlier.len()).filter(has_changed).map(|at| at as u32).collect()
    }

    /// The devices at these positions of the registered list, each with its node-wide ordinal.
    fn granted(&self, share: &IndexSet) -> Option<Vec<(usize, &Device)>> {
        let device = |index| self.offered.get(index as usize).map(|(at, _)| (*at, &self.found.devices[*at]));
        share
            .iter()
            .map(|index| device(index).filter(|(_, own)| !own.is_absent && !self.disputed.contains(index)))
            .collect()
    }

    /// The variables that list a share's GPUs. `None` if the node has no such GPUs.
    pub fn variables(&self, share: &IndexSet, confined: bool) -> Option<Vec<(&'static str, String)>> {
        let granted = self.granted(share)?;
        let Some((_, first)) = granted.first() else { return Some(Vec::new()) };
        let flags = first.environment();
        let by_uuid = flags.uuid || self.found.ordinals_mislead;
        let name = |(rank, (ordinal, device)): (usize, &(usize, &Device))| match &device.uuid {
            Some(uuid) if by_uuid && device.sysfs.is_none() => uuid.clone(),
            // CUDA counts only the devices that it can open.
            _ if confined && !device.files.is_empty() => rank.to_string(),
            _ => ordinal.to_string(),
        };
        let visible = granted.iter().enumerate().map(name).collect::<Vec<_>>().join(",");
        let ordinals = granted.iter().map(|(ordinal, _)| ordinal.to_string()).collect::<Vec<_>>().join(",");
        let GpuEnvironment { nvidia, amd, intel, opencl, .. } = flags;
        let chosen =
            VISIBILITY_VARIABLES.into_iter().zip([nvidia, amd, intel, opencl]).filter(|(_, set)| *set);
        Some(chosen.map(|(name, _)| (name, visible.clone())).chain([("SLURM_JOB_GPUS", ordinals)]).collect())
    }

    /// The devices that a job with this share must not open. MIG siblings share their parent's.
    fn denied(&self, share: &IndexSet) -> anyhow::Result<Vec<DeviceNumber>> {
        let numbers = |files: &mut dyn Iterator<Item = &PathBuf>| {
            // A file that has gone with its GPU cannot be opened.
            files
                .filter(|file| file.exists())
                .map(|file| device_number(file))
                .collect::<anyhow::Result<BTreeSet<_>>>()
        };
        let granted = self.granted(share).unwrap_or_default();
        let allowed = numbers(&mut granted.iter().flat_map(|(_, device)| &device.files))?;
        let all = numbers(
            &mut self.found.devices.iter().flat_map(|device| &device.files).chain(&self.found.guarded),
        )?;
        Ok(all.difference(&allowed).copied().collect())
    }
}

/// Gives an idle GPU as many instances of a profile as it holds, or with none makes it whole.
pub fn repartition(
    config: &Config,
    source: Source,
    spool: &Path,
    whole: &Device,
    profile: Option<&str>,
) -> anyhow::Result<()> {
    let uuid = whole.uuid.as_deref().context("it has no UUID")?;
    if source == Source::Pretend {
        return pretend::repartition(spool, uuid, profile);
    }
    let layout = profile.map(|profile| (profile, flexible::capacity(whole, profile)));
    mig::repartition(&nvml::load(config.agent.nvml_library.as_deref())?, uuid, layout)
}

fn device_number(file: &Path) -> anyhow::Result<DeviceNumber> {
    let metadata = file.metadata().with_context(|| file.display().to_string())?;
    ensure!(metadata.file_type().is_char_device(), "{} is not a character device", file.display());
    Ok(DeviceNumber { major: libc::major(metadata.rdev()), minor: libc::minor(metadata.rdev()) })
}
