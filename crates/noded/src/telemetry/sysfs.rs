//! Samples AMD's GPUs from the files that amdgpu keeps for each.

use std::fs;
use std::path::Path;

use sluice_model::agent::Grant;
use sluice_model::profile::{GpuSample, Metric};

use super::driver::{Driver, Vitals};
use crate::gpu::Device;
use crate::host::number_after;

pub struct Amd<'a>(pub &'a [Device]);

pub fn number_in(file: &Path) -> Option<u64> {
    number_after(&fs::read_to_string(file).ok()?, "")
}

impl Driver for Amd<'_> {
    fn sample(&mut self, position: usize, _: Option<&Grant>) -> GpuSample {
        let Some(folder) = &self.0[position].sysfs else { return GpuSample::default() };
        let read = |name: &str| number_in(&folder.join(name)).map(|number| number as f64);
        let monitor = fs::read_dir(folder.join("hwmon")).into_iter().flatten().flatten().next();
        let microwatts = monitor.and_then(|monitor| {
            ["power1_average", "power1_input"]
                .into_iter()
                .find_map(|name| number_in(&monitor.path().join(name)))
        });
        let values = [
            (Metric::Busy, read("gpu_busy_percent")),
            (Metric::MemoryBusy, read("mem_busy_percent")),
            (Metric::GpuMemory, read("mem_info_vram_used")),
            (Metric::Power, microwatts.map(|microwatts| microwatts as f64 / 1e6)),
        ];
        GpuSample {
            values: values.into_iter().filter_map(|(metric, value)| Some((metric, value?))).collect(),
            memory_mb: number_in(&folder.join("mem_info_vram_total")).map(|bytes| bytes >> 20),
        }
    }

    fn vitals(&mut self, position: usize) -> Vitals {
        let Some(folder) = &self.0[position].sysfs else { return Vitals::default() };
        let errors = fs::read_to_string(folder.join("ras/umc_err_count")).unwrap_or_default();
        let is_lost = folder.try_exists().is_ok_and(|exists| !exists);
        Vitals { is_lost, uncorrectable_errors: number_after(&errors, "ue:"), ..Vitals::default() }
    }
}
