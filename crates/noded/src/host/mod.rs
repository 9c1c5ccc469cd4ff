//! What the machine itself has and is doing.

mod topology;

use std::fs;
use std::path::Path;

use anyhow::Context;
use sluice_model::node::{Gpu, Hardware};
use sluice_model::time::Timestamp;
use sluice_model::view::{AgentView, Load};

pub use self::topology::Topology;
use crate::gpu::{Source, amd, nvml};

/// This machine, as a `NodeName=` line would describe it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    /// Without its domain.
    pub name: String,
    pub hardware: Hardware,
    /// What `AutoDetect=nvml` finds, or else `AutoDetect=rsmi`; none without a driver.
    pub gpus: Vec<Gpu>,
    pub has_amd_gpus: bool,
}

pub fn describe_host() -> anyhow::Result<Host> {
    let full_name = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let topology = Topology::read()?;
    let hardware = hardware(&topology, Path::new("/tmp"))?;
    let cores = topology.map_cores(&hardware);
    let found =
        nvml::discover(None, Path::new("/")).or_else(|_| amd::discover(Path::new("/"))).unwrap_or_default();
    let has_amd_gpus = found.source == Source::Amd;
    let gpus = found.devices.iter().map(|device| device.describe(device.own_kind(), &cores)).collect();
    Ok(Host { name: full_name.split('.').next().unwrap_or_default().into(), hardware, gpus, has_amd_gpus })
}

/// The number that follows `key` at the start of a line, as the kernel's files have them.
pub fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

fn number_in(file: &str, key: &str) -> Option<u64> {
    number_after(&fs::read_to_string(file).ok()?, key)
}

pub fn hardware(topology: &Topology, tmp_fs: &Path) -> anyhow::Result<Hardware> {
    let [sockets, cores_per_socket, threads_per_core] = topology.shape();
    let memory_mb = number_in("/proc/meminfo", "MemTotal:").context("cannot read /proc/meminfo")? / 1024;
    let tmp_disk_mb =
        nix::sys::statvfs::statvfs(tmp_fs).map_or(0, |disk| (disk.blocks() * disk.fragment_size()) >> 20);
    Ok(Hardware { sockets, cores_per_socket, threads_per_core, memory_mb, tmp_disk_mb })
}

pub fn boot_id() -> anyhow::Result<String> {
    const FILE: &str = "/proc/sys/kernel/random/boot_id";
    Ok(fs::read_to_string(FILE).with_context(|| format!("cannot read {FILE}"))?.trim().into())
}

pub fn load() -> Load {
    let averages = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    Load {
        // Over five minutes, as Slurm's CPULoad is.
        cpu_load: averages.split(' ').nth(1).and_then(|average| average.parse().ok()).unwrap_or(0.0),
        free_memory_mb: number_in("/proc/meminfo", "MemFree:").unwrap_or(0) / 1024,
    }
}

pub fn agent_view(started: Timestamp) -> AgentView {
    let system = nix::sys::utsname::uname().ok();
    let operating_system = system.map(|system| {
        [system.sysname(), system.release(), system.version()].map(|part| part.to_string_lossy()).join(" ")
    });
    AgentView {
        version: sluice_model::VERSION.into(),
        architecture: std::env::consts::ARCH.into(),
        operating_system: operating_system.unwrap_or_default(),
        booted: Timestamp::from_seconds(number_in("/proc/stat", "btime ").unwrap_or(0) as i64),
        started,
        load: load(),
    }
}
