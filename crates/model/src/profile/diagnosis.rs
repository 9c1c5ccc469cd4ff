//! Says what kept a job's GPUs from working, from the means and peaks of its profiles.

use super::{GpuProfile, Measured, Metric, NodeProfile, bytes_text};

/// With fewer points than this, a job's start-up is all that has been seen.
const FEWEST_POINTS: f64 = 10.0;
/// GPUs that are less active than this, in percent, are waiting for something.
const WELL_FED: f64 = 60.0;
const UNUSED: f64 = 5.0;
/// In percent of what the job has, or of the time.
const CPUS_FULL: f64 = 85.0;
const NETWORK_FULL: f64 = 50.0;
const OFTEN_BLOCKED: f64 = 30.0;
const OFTEN_STALLED: f64 = 15.0;
const MEMORY_UNDERUSED: f64 = 25.0;
const FEWEST_STALLS: u32 = 4;
const HEAVY_DISK_BYTES_PER_SECOND: f64 = (200 << 20) as f64;
/// A straggler is this many points from the median, and every other GPU less than half as far.
const STRAGGLER_GAP: f64 = 25.0;
const MAX_NAMED_GPUS: usize = 8;

word_enum!(Pattern, "pattern" {
    NeverUsed = "gpus-never-used",
    Straggler = "straggling-rank",
    NetworkBound = "network-bound",
    IoBound = "io-bound",
    CpuBound = "cpu-bound",
    DataStalls = "data-loading-stalls",
    MemoryUnderused = "gpu-memory-underused",
});

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub pattern: Pattern,
    /// A sentence with the figures.
    pub evidence: String,
}

impl Pattern {
    pub fn title(self) -> &'static str {
        match self {
            Self::NeverUsed => "GPUs never used",
            Self::Straggler => "One rank straggles",
            Self::NetworkBound => "Network-bound",
            Self::IoBound => "I/O-bound",
            Self::CpuBound => "CPU-bound",
            Self::DataStalls => "Stalled on data loading",
            Self::MemoryUnderused => "GPU memory underused",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::NeverUsed => {
                "Ask for fewer GPUs, or start a process for each (srun --gpus-per-task=1, or torchrun)."
            }
            Self::Straggler => {
                "Check that rank's share of the data and its CPUs. If it is always the same GPU, tell an administrator."
            }
            Self::NetworkBound => {
                "Use fewer nodes, or exchange less often: larger batches, or gradient accumulation."
            }
            Self::IoBound => {
                "Copy the data to the node's disk first, pack small files, or write checkpoints less often."
            }
            Self::CpuBound => {
                "Ask for more CPUs (--cpus-per-gpu), or move preprocessing to the GPU or ahead of the job."
            }
            Self::DataStalls => "Load ahead of the GPU: more loader workers, prefetching and pinned memory.",
            Self::MemoryUnderused => "Use a larger batch, or ask for a MIG instance or a smaller GPU.",
        }
    }
}

/// A GPU that is the job's alone, and was measured.
struct Own<'a> {
    node: &'a NodeProfile,
    gpu: &'a GpuProfile,
    /// In percent. A GPU that spins in a collective counts as busy, but leaves most of its SMs idle.
    activity: f64,
}

impl Own<'_> {
    fn name(&self) -> String {
        format!("{}:{}", self.node.node, self.gpu.gpu)
    }
}

/// `None` if too little was measured to tell, and empty for a healthy job.
pub fn diagnose(profiles: &[NodeProfile]) -> Option<Vec<Finding>> {
    let own = |(node, gpu): (_, _)| {
        let (node, gpu): (&NodeProfile, &GpuProfile) = (node, gpu);
        let points = gpu.tally(Metric::Busy).seconds * 1000.0 / node.step_ms.max(1) as f64;
        let activity = gpu.mean(Metric::SmActive).or(gpu.mean(Metric::Busy))?;
        (points >= FEWEST_POINTS && !gpu.is_shared).then_some(Own { node, gpu, activity })
    };
    let all = profiles.iter().flat_map(|node| node.gpus.iter().map(move |gpu| (node, gpu)));
    let (unused, used): (Vec<_>, Vec<_>) =
        all.filter_map(own).partition(|own| own.gpu.tally(Metric::Busy).peak < UNUSED);
    if unused.is_empty() && used.is_empty() {
        return None;
    }
    let activity = mean(used.iter().map(|own| own.activity));
    let waits = |cause: fn(&[Own<'_>]) -> Option<String>| {
        let activity = activity.filter(|activity| *activity < WELL_FED)?;
        Some(format!("The GPUs were {activity:.0}% active, and {}.", cause(&used)?))
    };
    let findings = [
        (Pattern::NeverUsed, never_used(&unused, used.len())),
        (Pattern::Straggler, straggler(&used)),
        (Pattern::NetworkBound, waits(full_network)),
        (Pattern::IoBound, waits(slow_storage)),
        (Pattern::CpuBound, waits(full_cpus)),
        (Pattern::DataStalls, stalls(&used)),
        (Pattern::MemoryUnderused, spare_memory(&used)),
    ];
    let found =
        findings.into_iter().filter_map(|(pattern, evidence)| Some(Finding { pattern, evidence: evidence? }));
    Some(found.collect())
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The node on which a figure is highest, since one slow node holds up all the others.
fn worst<'a>(
    used: &[Own<'a>],
    figure: impl Fn(&NodeProfile) -> Option<f64>,
) -> Option<(&'a NodeProfile, f64)> {
    used.iter().filter_map(|own| Some((own.node, figure(own.node)?))).max_by(|a, b| a.1.total_cmp(&b.1))
}

fn never_used(unused: &[Own<'_>], used: usize) -> Option<String> {
    let names: Vec<_> = unused.iter().take(MAX_NAMED_GPUS).map(Own::name).collect();
    let (count, more) = (unused.len(), if unused.len() > names.len() { ", ..." } else { "" });
    (count > 0).then(|| {
        format!("{count} of {} never reached {UNUSED}% busy: {}{more}.", count + used, names.join(", "))
    })
}

/// The slow rank is either the starved one, or the only one at work while the others wait.
fn straggler(used: &[Own<'_>]) -> Option<String> {
    let mut sorted: Vec<_> = used.iter().map(|own| own.activity).collect();
    sorted.sort_by(f64::total_cmp);
    let median = *sorted.get(sorted.len() / 2).filter(|_| used.len() >= 3)?;
    let mut apart = used.iter().filter(|own| (own.activity - median).abs() >= STRAGGLER_GAP / 2.0);
    let only = apart
        .next()
        .filter(|own| (own.activity - median).abs() >= STRAGGLER_GAP && apart.next().is_none())?;
    Some(format!(
        "{} was {:.0}% active, and the other {} about {median:.0}%.",
        only.name(),
        only.activity,
        used.len() - 1
    ))
}

fn full_network(used: &[Own<'_>]) -> Option<String> {
    let traffic =
        |node: &NodeProfile| Some(node.mean(Metric::NetworkIn)?.max(node.mean(Metric::NetworkOut)?));
    let (node, percent) = worst(used, |node| Some(100.0 * traffic(node)? / node.network_bytes_per_second?))?;
    let rate = bytes_text(traffic(node)?);
    (percent >= NETWORK_FULL)
        .then(|| format!("the network of {} carried {rate}/s, {percent:.0}% of its speed", node.node))
}

fn slow_storage(used: &[Own<'_>]) -> Option<String> {
    let traffic = |node: &NodeProfile| Some(node.mean(Metric::DiskRead)? + node.mean(Metric::DiskWrite)?);
    let severity = |node: &NodeProfile| {
        Some((node.mean(Metric::DiskWait)? / OFTEN_BLOCKED).max(traffic(node)? / HEAVY_DISK_BYTES_PER_SECOND))
    };
    let (node, _) = worst(used, severity).filter(|(_, severity)| *severity >= 1.0)?;
    let (rate, blocked) = (bytes_text(traffic(node)?), node.mean(Metric::DiskWait)?);
    Some(format!(
        "on {} the job moved {rate}/s to or from storage, blocked on it {blocked:.0}% of the time",
        node.node
    ))
}

fn full_cpus(used: &[Own<'_>]) -> Option<String> {
    let (node, percent) =
        worst(used, |node| Some(100.0 * node.mean(Metric::Cpu)? / f64::from(node.cpus.max(1))))?;
    let (busy, cpus) = (node.mean(Metric::Cpu)?, crate::counted(node.cpus.into(), "CPU"));
    (percent >= CPUS_FULL).then(|| format!("on {} the job kept {busy:.1} of its {cpus} busy", node.node))
}

fn stalls(used: &[Own<'_>]) -> Option<String> {
    let count = mean(used.iter().map(|own| own.gpu.stalls.into()))?;
    let lost = mean(used.iter().map(|own| own.gpu.stalled_seconds))?;
    let seconds = mean(used.iter().map(|own| own.gpu.tally(Metric::Busy).seconds))?;
    let (percent, period) = (100.0 * lost / seconds, seconds / count);
    (count >= FEWEST_STALLS.into() && percent >= OFTEN_STALLED).then(|| {
        format!(
            "The GPUs fell idle {count:.0} times, about every {period:.1} s, for {percent:.0}% of the run."
        )
    })
}

fn spare_memory(used: &[Own<'_>]) -> Option<String> {
    let sizes =
        |own: &Own<'_>| Some((own.gpu.peak(Metric::GpuMemory)?, own.gpu.memory_mb? as f64 * 1_048_576.0));
    let (peak, size) = used.iter().filter_map(sizes).max_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)))?;
    let percent = 100.0 * peak / size;
    (percent < MEMORY_UNDERUSED).then(|| {
        format!("No GPU held more than {} of its {} ({percent:.0}%).", bytes_text(peak), bytes_text(size))
    })
}
