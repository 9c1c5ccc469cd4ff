//! The node's GPUs: which it has, which jobs may ask for, and how a job is shown and kept to its own.

mod device;
mod nvlink;
pub mod nvml;
mod others;
mod portions;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sluice_config::{AutoDetect, Config, GpuEnvironment, GpuLine};
use sluice_model::gres::{GPU, Gres};
use sluice_model::hostlist;
use sluice_model::index_set::IndexSet;
use sluice_model::node::{Gpu, NodeSpec};

pub use self::device::Device;
use self::others::Others;
pub use self::portions::PORTION_VARIABLES;
use crate::cgroup::DeviceNumber;

/// In the order of [`GpuEnvironment`]'s vendors.
pub const VISIBILITY_VARIABLES: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL"];

#[derive(Debug, Default)]
pub struct Found {
    /// In CUDA's order, so that a position is a node-wide ordinal.
    pub devices: Vec<Device>,
    /// Further files that no confined job may open, unless they are its GPUs'.
    pub guarded: Vec<PathBuf>,
    /// CUDA may number the devices otherwise, so they must be named by UUID.
    pub ordinals_mislead: bool,
    pub warnings: Vec<String>,
}

impl Found {
    /// The GPUs that gres.conf's lines describe.
    fn from_lines(lines: &[&GpuLine]) -> Self {
        let mut found = Self::default();
        for (line, files) in lines.iter().flat_map(|line| line.devices.iter().map(move |files| (line, files)))
        {
            match files.iter().find(|file| !file.exists()) {
                Some(missing) => found
                    .warnings
                    .push(format!("gres.conf names {}, which does not exist", missing.display())),
                None => {
                    found.devices.push(Device { files: files.clone(), ..Device::default() }.amended(line))
                }
            }
        }
        let first_file =
            |device: &Device| device.files.first().map(|file| file.display().to_string()).unwrap_or_default();
        found
            .devices
            .sort_by(|a, b| hostlist::sort_key(&first_file(a)).cmp(&hostlist::sort_key(&first_file(b))));
        // Links tell each GPU's place on the bus, which its file's number need not.
        if found.devices.iter().all(|device| device.links.is_some()) {
            found.devices.sort_by_key(|device| device.links.as_ref().map(|links| links.own_number));
        }
        // CUDA would count a GPU that is left out, and the job's numbers would then mean others.
        let folders = found.devices.iter().filter_map(|device| device.files.first()?.parent());
        found.guarded = folders.collect::<BTreeSet<_>>().into_iter().flat_map(nvidia_files).collect();
        found
    }

    /// Lays gres.conf's lines over what NVML found: by their files, or without files by their type.
    fn amend(&mut self, lines: &[&GpuLine]) {
        for device in &mut self.devices {
            let same_files = |files: &Vec<PathBuf>| {
                !files.is_empty() && files.iter().all(|file| device.files.contains(file))
            };
            let by_files = |line: &&&GpuLine| line.devices.iter().any(same_files);
            let by_kind = |line: &&&GpuLine| {
                line.devices.iter().all(Vec::is_empty)
                    && line.kind.as_ref().is_none_or(|kind| device.likeness(kind).is_some())
            };
            if let Some(line) = lines.iter().find(by_files).or_else(|| lines.iter().find(by_kind)) {
                *device = device.clone().amended(line);
            }
        }
    }
}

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
        // The last line that names the node, or else the last for all nodes.
        let detect =
            ours.iter().filter(|line| line.autodetect.is_some()).max_by_key(|line| line.nodes.is_some());
        let lines: Vec<_> = ours.iter().filter_map(|line| line.gpus.as_ref()).collect();
        let wanted: Vec<_> = node.gres.iter().filter(|gres| gres.name == GPU).cloned().collect();
        let agent = &config.agent;
        let found = if detect.is_some_and(|line| line.autodetect == Some(AutoDetect::Nvml)) {
            let mut found = match nvml::discover(agent.nvml_library.as_deref(), &agent.driver_root) {
                // One gres.conf usually serves nodes with and without GPUs.
                Err(_) if wanted.is_empty() => Found::default(),
                found => found?,
            };
            found.amend(&lines);
            found
        } else if lines.is_empty() && agent.config_overrides {
            let count = wanted.iter().map(|gres| gres.count as usize).sum();
            Found { devices: vec![Device::default(); count], ..Found::default() }
        } else {
            Found::from_lines(&lines)
        };
        found.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let other_lines: Vec<_> = ours.iter().filter_map(|line| line.other.as_ref()).collect();
        let mut inventory =
            Self { others: Others::find(&node.gres, &other_lines), ..Self::offer(found, wanted, cores) };
        inventory.divide(&node.gres, &other_lines);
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
        share.iter().map(|index| device(index).filter(|_| !self.disputed.contains(index))).collect()
    }

    /// The variables that list a share's GPUs. `None` if the node has no such GPUs.
    pub fn variables(&self, share: &IndexSet, confined: bool) -> Option<Vec<(&'static str, String)>> {
        let granted = self.granted(share)?;
        let Some((_, first)) = granted.first() else { return Some(Vec::new()) };
        let flags = first.environment();
        let by_uuid = flags.uuid || self.found.ordinals_mislead;
        let name = |(rank, (ordinal, device)): (usize, &(usize, &Device))| match &device.uuid {
            Some(uuid) if by_uuid => uuid.clone(),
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

/// Every GPU's and capability's file in `dev`, with those of lost GPUs and those that change MIG.
fn nvidia_files(dev: &Path) -> Vec<PathBuf> {
    let numbered = |(folder, prefix): (PathBuf, &'static str)| {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(move |path| {
            let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix(prefix));
            number.is_some_and(|number| number.parse::<u32>().is_ok())
        })
    };
    [(dev.into(), "nvidia"), (dev.join("nvidia-caps"), "nvidia-cap")].into_iter().flat_map(numbered).collect()
}

fn device_number(file: &Path) -> anyhow::Result<DeviceNumber> {
    let metadata = file.metadata().with_context(|| file.display().to_string())?;
    ensure!(metadata.file_type().is_char_device(), "{} is not a character device", file.display());
    Ok(DeviceNumber { major: libc::major(metadata.rdev()), minor: libc::minor(metadata.rdev()) })
}
