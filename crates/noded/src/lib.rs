//! The node agent: it registers a node, runs its jobs and reports on them.

use std::path::PathBuf;

use sluice_config::{Config, Source};
use sluice_model::node::{Gpu, Hardware};

/// This machine, as a `NodeName=` line would describe it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    /// Without its domain.
    pub name: String,
    pub hardware: Hardware,
    /// What `AutoDetect=nvml` finds; none without a driver.
    pub gpus: Vec<Gpu>,
}

/// The options of `sluice hardware-check`.
#[derive(Debug, Clone, clap::Args)]
pub struct HardwareCheck {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    /// The NVML library, if libnvidia-ml.so.1 is not on the library path
    #[arg(long, value_name = "FILE")]
    pub nvml_library: Option<PathBuf>,
}

pub fn run(_source: Source, _config: Config, node: &str) -> anyhow::Result<()> {
    anyhow::bail!("the agent of {node} cannot run jobs yet")
}

/// Takes over, and never returns, if the agent started this process as one of its helpers.
pub fn run_helper_if_asked() {}

pub fn describe_host() -> anyhow::Result<Host> {
    anyhow::bail!("the agent cannot describe a host yet")
}

/// Prints its findings, and returns whether every check passed.
pub fn hardware_check(_options: &HardwareCheck) -> anyhow::Result<bool> {
    anyhow::bail!("the hardware check cannot run yet")
}
