//! The GPUs that a node has: detected by their driver, listed in gres.conf, or made up.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sluice_config::{AutoDetect, Config, GpuLine, GresLine};
use sluice_model::gres::Gres;
use sluice_model::hostlist;
use sluice_model::node::NodeSpec;

use super::flexible::Card;
use super::{Device, amd, nvml, pretend};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Source {
    /// Only the configuration tells of them, so nothing is measured.
    #[default]
    Files,
    Nvml,
    Amd,
    Pretend,
}

#[derive(Debug, Default)]
pub struct Found {
    pub source: Source,
    /// The physical GPUs, where they can have MIG instances.
    pub cards: Vec<Card>,
    /// In CUDA's order, so that a position is a node-wide ordinal.
    pub devices: Vec<Device>,
    /// Further files that no confined job may open, unless they are its GPUs'.
    pub guarded: Vec<PathBuf>,
    /// CUDA may number the devices otherwise, so they must be named by UUID.
    pub ordinals_mislead: bool,
    pub warnings: Vec<String>,
}

impl Found {
    /// `wanted` are the GPUs of the node's `Gres=`.
    pub(super) fn on(
        config: &Config,
        node: &NodeSpec,
        ours: &[&GresLine],
        wanted: &[Gres],
    ) -> anyhow::Result<Self> {
        // The last line that names the node, or else the last for all nodes.
        let detect =
            ours.iter().filter(|line| line.autodetect.is_some()).max_by_key(|line| line.nodes.is_some());
        let lines: Vec<_> = ours.iter().filter_map(|line| line.gpus.as_ref()).collect();
        let (agent, count) = (&config.agent, wanted.iter().map(|gres| gres.count as usize).sum());
        let detected = match detect.and_then(|line| line.autodetect) {
            _ if config.gpus.are_pretend => {
                Ok(pretend::discover(&node.name, count, &agent.daemon.for_node(node).state_dir))
            }
            Some(AutoDetect::Nvml) => nvml::cards(agent.nvml_library.as_deref(), &agent.driver_root),
            Some(AutoDetect::Amd) => amd::discover(&agent.driver_root),
            _ if lines.is_empty() && agent.config_overrides => {
                return Ok(Self { devices: vec![Device::default(); count], ..Self::default() });
            }
            _ => return Ok(Self::from_lines(&lines)),
        };
        // One gres.conf usually serves nodes with and without GPUs.
        let mut found = if wanted.is_empty() { detected.unwrap_or_default() } else { detected? };
        found.list(config.gpus.repartitions(&node.name));
        found.amend(&lines);
        Ok(found)
    }

    /// The GPUs that gres.conf's lines describe.
    pub(super) fn from_lines(lines: &[&GpuLine]) -> Self {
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

    /// Lays gres.conf's lines over what was detected: by their files, or without files by their type.
    pub(super) fn amend(&mut self, lines: &[&GpuLine]) {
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

/// The files whose names are a prefix and a number.
pub(super) fn numbered_files(folder: &Path, prefix: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(move |path| {
        let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix(prefix));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    })
}

/// Every GPU's and capability's file in `dev`, with those of lost GPUs and those that change MIG.
pub(super) fn nvidia_files(dev: &Path) -> Vec<PathBuf> {
    numbered_files(dev, "nvidia").chain(numbered_files(&dev.join("nvidia-caps"), "nvidia-cap")).collect()
}
