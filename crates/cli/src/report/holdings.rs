//! The GPUs that a job held, by type, and its seconds between given times.

use sluice_model::accounting::{AttemptRecord, HistoryEntry};
use sluice_model::gpu::GpuWorth;
use sluice_model::profile::Stretch;
use sluice_model::time::Timestamp;
use sluice_model::tres::GPU;

pub struct Holding<'a> {
    /// `h100`, `3g.40gb` or `shard:h100`; empty for GPUs without a type.
    pub kind: &'a str,
    pub count: u64,
    /// False for shards and MPS, which are no GPU-hours.
    pub is_gpu: bool,
    /// For what is less than a whole GPU.
    pub worth: Option<&'a GpuWorth>,
}

pub fn of(job: &AttemptRecord) -> Vec<Holding<'_>> {
    let worth = |tres: &str| job.gpu_worth.iter().find(|worth| worth.tres == tres);
    let typed = job.allocated.named.iter().filter_map(|own| {
        let kind = own.name.strip_prefix(GPU)?.strip_prefix(':')?;
        Some(Holding { kind, count: own.count, is_gpu: true, worth: worth(&own.name) })
    });
    let mut all: Vec<_> = typed.collect();
    let untyped = all.iter().fold(job.allocated.get(GPU), |left, own| left.saturating_sub(own.count));
    all.push(Holding { kind: "", count: untyped, is_gpu: true, worth: worth(GPU) });
    all.extend(job.gpu_worth.iter().filter(|worth| !worth.tres.starts_with(GPU)).map(|worth| Holding {
        kind: worth.tres.trim_start_matches("gres/"),
        count: job.allocated.get(&worth.tres),
        is_gpu: false,
        worth: Some(worth),
    }));
    all.retain(|own| own.count > 0);
    all
}

/// Its seconds in one part of a period. The parts add up to the whole exactly, however its suspensions are shared out.
pub fn seconds_in_part(entry: &HistoryEntry, part: Stretch, period: Stretch, now: Timestamp) -> u64 {
    let by = |until| entry.seconds_within(Stretch { from: period.from, until }, now);
    by(part.until).saturating_sub(by(part.from))
}
