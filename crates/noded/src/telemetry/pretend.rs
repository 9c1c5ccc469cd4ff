//! Makes up the load of GPUs that do not exist. A job chooses its own with `--comment=pretend:PATTERN`.

use sluice_model::agent::Grant;
use sluice_model::gpu::profile_size;
use sluice_model::profile::{GpuSample, HostSample, Metric};

use super::driver::{Driver, Vitals, Xid};
use super::now;
use crate::gpu::Device;

const GIB: f64 = (1 << 30) as f64;
/// Eight links of 400 Gb/s.
const NETWORK_BYTES_PER_SECOND: f64 = 4e11;
/// How long a job with `pretend:ecc` runs before its first GPU fails.
const SECONDS_TO_A_FAULT: f64 = 8.0;
const DOUBLE_BIT_ERROR: u32 = 48;

pub struct Pretend<'a> {
    devices: &'a [Device],
    due: Option<Xid>,
}

fn pattern(job: &Grant) -> &str {
    job.spec.comment.as_deref().and_then(|comment| comment.strip_prefix("pretend:")).unwrap_or_default()
}

impl<'a> Pretend<'a> {
    pub fn new(devices: &'a [Device]) -> Self {
        Self { devices, due: None }
    }

    /// How busy it is, and how full, from 0 to 1.
    fn load(&mut self, position: usize, job: &Grant) -> (f64, f64) {
        let seconds = now().since(job.start).as_secs_f64();
        let is_first = job.share.visible_gpus().first() == Some(position as u32);
        if pattern(job) == "ecc" && job.attempt.number == 0 && is_first && seconds > SECONDS_TO_A_FAULT {
            self.due = Some(Xid { position, gpu_instance: None, number: DOUBLE_BIT_ERROR });
        }
        let (busy, full) = match pattern(job) {
            "unused" => (0.0, 0.0),
            "cpu" | "io" | "network" => (0.33, 0.6),
            "data" if seconds % 6.0 >= 3.5 => (0.02, 0.7),
            "straggler" if is_first => (0.5, 0.8),
            "memory" => (0.9, 0.08),
            _ => (0.93, 0.8),
        };
        (busy * (1.0 + 0.05 * (seconds / 3.0 + position as f64).sin()), full)
    }
}

impl Driver for Pretend<'_> {
    fn sample(&mut self, position: usize, holder: Option<&Grant>) -> GpuSample {
        let device = &self.devices[position];
        if device.is_absent {
            return GpuSample::default();
        }
        let instance = device.profile.as_deref().and_then(profile_size);
        let memory_mb = instance.map_or(device.memory_mb, |(_, gigabytes)| u64::from(gigabytes) * 1000);
        let (busy, full) = holder.map_or((0.0, 0.0), |job| self.load(position, job));
        let mut values = vec![
            (Metric::Busy, 100.0 * busy),
            (Metric::SmActive, 90.0 * busy),
            (Metric::TensorActive, 55.0 * busy),
            (Metric::MemoryBusy, 45.0 * busy),
            (Metric::GpuMemory, full * (memory_mb << 20) as f64),
            (Metric::Pcie, 3.0 * GIB * busy),
        ];
        if instance.is_none() {
            values.extend([(Metric::Power, 70.0 + 600.0 * busy), (Metric::NvLink, 120.0 * GIB * busy)]);
        }
        GpuSample { values, memory_mb: Some(memory_mb) }
    }

    fn vitals(&mut self, _: usize) -> Vitals {
        Vitals::default()
    }

    fn next_xid(&mut self) -> Option<Xid> {
        self.due.take()
    }

    fn made_up_host(&self, job: &Grant) -> Option<(HostSample, f64)> {
        let either = |name, then: f64, otherwise| if pattern(job) == name { then } else { otherwise };
        let traffic = NETWORK_BYTES_PER_SECOND * either("network", 0.85, 0.02);
        let sample = vec![
            (Metric::Cpu, f64::from(job.share.cpus) * either("cpu", 0.99, 0.45)),
            (Metric::Memory, 0.4 * (job.share.memory_mb << 20) as f64),
            (Metric::DiskRead, GIB * either("io", 1.5, 0.03)),
            (Metric::DiskWrite, 0.002 * GIB),
            (Metric::DiskWait, either("io", 65.0, 1.0)),
            (Metric::NetworkIn, traffic),
            (Metric::NetworkOut, traffic),
        ];
        (!job.share.visible_gpus().is_empty()).then_some((sample, NETWORK_BYTES_PER_SECOND))
    }
}
