//! What the watcher asks of a GPU's driver, whichever that is.

use std::path::Path;

use sluice_model::agent::Grant;
use sluice_model::profile::{GpuSample, HostSample};

use super::{nvidia, pretend, sysfs};
use crate::gpu::{Device, Source, nvml};

/// The state of a physical GPU. `None` is what it does not tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Vitals {
    pub is_lost: bool,
    /// Since the driver was loaded.
    pub uncorrectable_errors: Option<u64>,
    /// A bit for each NVLink. One that does not answer is in neither.
    pub links_up: u64,
    pub links_down: u64,
}

/// An error that NVIDIA's driver has logged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Xid {
    /// Any position on the physical GPU.
    pub position: usize,
    pub gpu_instance: Option<u32>,
    pub number: u32,
}

/// Positions are those of the devices that it was opened with.
pub trait Driver {
    fn sample(&mut self, position: usize, holder: Option<&Grant>) -> GpuSample;

    fn vitals(&mut self, position: usize) -> Vitals;

    /// Does not wait.
    fn next_xid(&mut self) -> Option<Xid> {
        None
    }

    /// Stands in for a job's own CPU, storage and network figures, and the speed of the network.
    fn made_up_host(&self, _job: &Grant) -> Option<(HostSample, f64)> {
        None
    }
}

/// For GPUs that gres.conf only lists, or whose library has failed.
pub struct Unmeasured;

impl Driver for Unmeasured {
    fn sample(&mut self, _: usize, _: Option<&Grant>) -> GpuSample {
        GpuSample::default()
    }

    fn vitals(&mut self, _: usize) -> Vitals {
        Vitals::default()
    }
}

/// Lends the driver to `work`, and lets go of it afterwards.
pub fn with<T>(
    source: Source,
    devices: &[Device],
    library: Option<&Path>,
    work: impl FnOnce(&mut dyn Driver) -> T,
) -> anyhow::Result<T> {
    Ok(match source {
        Source::Files => work(&mut Unmeasured),
        Source::Amd => work(&mut sysfs::Amd(devices)),
        Source::Pretend => work(&mut pretend::Pretend::new(devices)),
        Source::Nvml => {
            let nvml = nvml::load(library)?;
            work(&mut nvidia::Nvidia::open(&nvml, devices))
        }
    })
}
