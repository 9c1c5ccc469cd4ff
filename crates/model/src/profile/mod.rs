//! What a job did on one node over time, in a bounded size.

pub mod diagnosis;
mod recording;
#[cfg(test)]
mod tests;

pub use self::recording::{GpuSample, HostSample, IdleRule, Moment};
use crate::ids::{AttemptId, StepId};
use crate::index_set::IndexSet;
use crate::time::Timestamp;

/// A series that would grow longer has its points merged in pairs.
pub const MAX_POINTS: usize = 256;

word_enum!(Metric, "metric" {
    /// The part of the time in which a kernel ran.
    Busy = "gpu_busy_percent",
    SmActive = "sm_active_percent",
    TensorActive = "tensor_active_percent",
    MemoryBusy = "gpu_memory_busy_percent",
    GpuMemory = "gpu_memory_bytes",
    Power = "power_watts",
    NvLink = "nvlink_bytes_per_second",
    Pcie = "pcie_bytes_per_second",
    Cpu = "cpus_busy",
    Memory = "memory_bytes",
    DiskRead = "disk_read_bytes_per_second",
    DiskWrite = "disk_write_bytes_per_second",
    /// The part of the samples in which a process was blocked on storage.
    DiskWait = "disk_wait_percent",
    NetworkIn = "network_in_bytes_per_second",
    NetworkOut = "network_out_bytes_per_second",
});

/// A mean over time, and a peak. Neither loses anything when points are merged.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tally {
    /// Each value multiplied by its seconds.
    pub sum: f64,
    pub seconds: f64,
    pub peak: f64,
}

impl Tally {
    pub fn add(&mut self, value: f64, seconds: f64) {
        *self = self.merge(Self { sum: value * seconds, seconds, peak: value });
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            sum: self.sum + other.sum,
            seconds: self.seconds + other.seconds,
            peak: self.peak.max(other.peak),
        }
    }

    /// `None` if nothing was measured.
    pub fn mean(self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.sum / self.seconds)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Series {
    /// A [`Metric`]'s name, so that a reader can pass over those of a newer release.
    pub metric: String,
    pub total: Tally,
    /// One mean for each [`NodeProfile::step_ms`] from its start; NaN where nothing was measured.
    pub points: Vec<f32>,
    /// The seconds that the last point has so far.
    pub last_seconds: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stretch {
    pub from: Timestamp,
    pub until: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct GpuProfile {
    /// Its position on the node.
    pub gpu: u32,
    pub kind: Option<String>,
    pub uuid: Option<String>,
    /// The job has shards or MPS of it, so its figures include other jobs' work.
    pub is_shared: bool,
    pub memory_mb: Option<u64>,
    pub series: Vec<Series>,
    pub joules: Option<f64>,
    /// Idle spells that lasted long enough to count as waste.
    pub wasted: Vec<Stretch>,
    /// The present idle spell: how long it is, and its parts that do not count yet.
    pub idle_ms: u64,
    pub not_yet_wasted: Vec<Stretch>,
    /// Short drops from busy to idle and back, which merged points would hide.
    pub stalls: u32,
    pub stalled_seconds: f64,
    /// Since it was last busy; `None` until it has been.
    pub lull_seconds: Option<f64>,
}

/// What one of srun's steps did with its GPUs on the node.
#[derive(Debug, Clone, PartialEq)]
pub struct StepUse {
    pub step: StepId,
    pub gpus: IndexSet,
    /// These two are sums over its GPUs.
    pub busy: Tally,
    pub memory: Tally,
    pub joules: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeProfile {
    pub attempt: AttemptId,
    pub node: String,
    /// The attempt's start, which tells it from an earlier job of the same id.
    pub start: Timestamp,
    /// The last sample.
    pub until: Timestamp,
    pub step_ms: u64,
    /// What the job has on the node.
    pub cpus: u32,
    pub memory_mb: u64,
    /// Of the node's links together, each way.
    pub network_bytes_per_second: Option<f64>,
    pub series: Vec<Series>,
    pub gpus: Vec<GpuProfile>,
    pub steps: Vec<StepUse>,
    pub is_final: bool,
}

/// Something with series.
pub trait Measured {
    fn all_series(&self) -> &[Series];

    fn series_of(&self, metric: Metric) -> Option<&Series> {
        self.all_series().iter().find(|series| series.metric == metric.name())
    }

    fn tally(&self, metric: Metric) -> Tally {
        self.series_of(metric).map(|series| series.total).unwrap_or_default()
    }

    fn mean(&self, metric: Metric) -> Option<f64> {
        self.tally(metric).mean()
    }

    fn peak(&self, metric: Metric) -> Option<f64> {
        self.series_of(metric).map(|series| series.total.peak)
    }
}

impl Measured for NodeProfile {
    fn all_series(&self) -> &[Series] {
        &self.series
    }
}

impl Measured for GpuProfile {
    fn all_series(&self) -> &[Series] {
        &self.series
    }
}

impl Stretch {
    pub fn millis(self) -> u64 {
        self.until.since(self.from).as_millis() as u64
    }

    pub fn within(self, other: Self) -> Self {
        Self { from: self.from.max(other.from), until: self.until.min(other.until) }
    }
}

impl GpuProfile {
    pub fn wasted_ms(&self, period: Stretch) -> u64 {
        self.wasted.iter().map(|spell| spell.within(period).millis()).fold(0, u64::saturating_add)
    }
}

impl NodeProfile {
    /// All but the points, which is what sacct and the reports read.
    pub fn summary(mut self) -> Self {
        self.series_mut().for_each(|series| series.points = Vec::new());
        self
    }

    fn series_mut(&mut self) -> impl Iterator<Item = &mut Series> {
        self.series.iter_mut().chain(self.gpus.iter_mut().flat_map(|gpu| &mut gpu.series))
    }
}

pub fn gpus_of(profiles: &[NodeProfile]) -> impl Iterator<Item = &GpuProfile> {
    profiles.iter().flat_map(|profile| &profile.gpus)
}

/// Over every GPU of a job.
pub fn gpu_tally(profiles: &[NodeProfile], metric: Metric) -> Tally {
    gpus_of(profiles).map(|gpu| gpu.tally(metric)).fold(Tally::default(), Tally::merge)
}

/// `None` if none was measured.
pub fn joules<'a>(gpus: impl Iterator<Item = &'a GpuProfile>) -> Option<f64> {
    gpus.filter_map(|gpu| gpu.joules).reduce(|sum, more| sum + more)
}

/// `1.5 GiB`
pub fn bytes_text(bytes: f64) -> String {
    let power = (bytes.max(1.0).log2() / 10.0).min(4.0) as usize;
    let (amount, unit) = (bytes / 1024_f64.powi(power as i32), ["B", "KiB", "MiB", "GiB", "TiB"][power]);
    format!("{amount:.0$} {unit}", usize::from(power > 0 && amount < 100.0))
}

/// A node's profile on its way to dbd.
#[derive(Debug, Clone, PartialEq)]
pub struct ProfileDelivery {
    pub cluster: String,
    pub profile: NodeProfile,
}

/// Names one attempt's profiles.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProfileQuery {
    pub cluster: String,
    pub attempt: AttemptId,
    pub created: Timestamp,
}
