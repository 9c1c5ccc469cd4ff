//! The words and figures of a profile that both its text and its page give.

use sluice_model::counted;
use sluice_model::profile::{Measured, Metric, NodeProfile, Stretch, bytes_text, gpu_tally, gpus_of, joules};
use sluice_model::time::{Timestamp, long_form};
use sluice_model::tres::GPU;

use super::Subject;
use crate::format::record;
use crate::format::sheet::{Cell, Sheet};

const MIB: f64 = (1 << 20) as f64;

pub fn title(subject: &Subject) -> String {
    let job = &subject.entry.attempt;
    format!("Job {} ({})", record::job_label(job), job.spec.name)
}

pub fn subtitle(subject: &Subject) -> String {
    let job = &subject.entry.attempt;
    let elapsed = long_form(job.run_time(None, subject.now, None).elapsed);
    let run = if job.attempt.number > 0 {
        format!(", after {}", counted(job.attempt.number.into(), "restart"))
    } else {
        String::new()
    };
    let note = job.system_comment.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
    format!("{}{note}, {elapsed} on {}{run}, by {}", job.state, job.node_list, job.owner.user)
}

/// `None` unless every node has the figure.
fn sum(profiles: &[NodeProfile], figure: impl Fn(&NodeProfile) -> Option<f64>) -> Option<f64> {
    profiles.iter().map(figure).sum::<Option<f64>>().filter(|_| !profiles.is_empty())
}

pub fn resources(subject: &Subject) -> Sheet {
    let (job, profiles) = (&subject.entry.attempt, &subject.entry.profiles[..]);
    let row = |name: &str, asked: String, used: Option<String>, part: Option<f64>| {
        vec![
            Cell::text(name),
            Cell::text(asked),
            Cell::text(used.unwrap_or_default()),
            Cell::decimal(part.map(|part| 100.0 * part), 0),
        ]
    };
    let mut rows = Vec::new();
    let gpus = job.allocated.get(GPU).max(gpus_of(profiles).count() as u64);
    if gpus > 0 {
        let busy = gpu_tally(profiles, Metric::Busy).mean().map(|percent| percent / 100.0);
        rows.push(row(
            "GPUs",
            gpus.to_string(),
            busy.map(|part| format!("{:.1} on average", part * gpus as f64)),
            busy,
        ));
        let sizes = gpus_of(profiles)
            .filter_map(|gpu| Some((gpu.peak(Metric::GpuMemory)?, gpu.memory_mb? as f64 * MIB)));
        let sizes = sizes.reduce(|sum, more| (sum.0 + more.0, sum.1 + more.1));
        rows.extend(sizes.map(|(peak, size)| {
            row(
                "GPU memory",
                bytes_text(size),
                Some(format!("{} at most", bytes_text(peak))),
                Some(peak / size),
            )
        }));
    }
    // A node on which nothing of the job ran has used nothing.
    let is_measured = profiles.iter().any(|node| node.mean(Metric::Cpu).is_some());
    let cpus = sum(profiles, |node| node.mean(Metric::Cpu).or(Some(0.0))).filter(|_| is_measured);
    let cpu_part = cpus.map(|used| used / job.allocated.cpus as f64);
    rows.push(row(
        "CPUs",
        job.allocated.cpus.to_string(),
        cpus.map(|used| format!("{used:.1} on average")),
        cpu_part,
    ));
    let memory = sum(profiles, |node| node.peak(Metric::Memory).or(Some(0.0))).filter(|_| is_measured);
    let size = job.allocated.memory_mb as f64 * MIB;
    rows.push(row(
        "Memory",
        if size > 0.0 { bytes_text(size) } else { String::new() },
        memory.map(|peak| format!("{} at most", bytes_text(peak))),
        memory.filter(|_| size > 0.0).map(|peak| peak / size),
    ));
    let elapsed = job.run_time(None, subject.now, None).elapsed;
    let time_part = job.time_limit.seconds().map(|limit| elapsed as f64 / limit as f64);
    rows.push(row("Time", job.time_limit.to_string(), Some(long_form(elapsed)), time_part));
    let columns =
        vec![("resource", "Resource"), ("requested", "Requested"), ("used", "Used"), ("percent", "%")];
    Sheet { title: "Requested and used".into(), columns, rows, ..Sheet::default() }
}

/// Sentences on what else there is to know.
pub fn remarks(subject: &Subject) -> Vec<String> {
    let (job, profiles) = (&subject.entry.attempt, &subject.entry.profiles[..]);
    let always = Stretch { from: Timestamp(0), until: Timestamp::NEVER };
    let wasted = gpus_of(profiles).map(|gpu| gpu.wasted_ms(always) / 1000).fold(0, u64::saturating_add);
    let energy = |joules: f64| {
        if joules < 3.6e5 {
            format!("{:.1} Wh", joules / 3600.0)
        } else {
            format!("{:.2} kWh", joules / 3.6e6)
        }
    };
    let missing = job.allocated.nodes.saturating_sub(profiles.len() as u64);
    let remarks = [
        joules(gpus_of(profiles)).map(|joules| format!("Its GPUs took {}.", energy(joules))),
        (wasted > 0).then(|| format!("{} of GPU time counts as wasted.", long_form(wasted))),
        gpus_of(profiles)
            .any(|gpu| gpu.is_shared)
            .then(|| "It shares a GPU, whose figures include other jobs' work.".into()),
        profiles.is_empty().then(|| {
            "There are no samples: the run is too short, or its nodes have yet to send them.".into()
        }),
        (missing > 0 && !profiles.is_empty())
            .then(|| format!("There are no samples from {}.", counted(missing, "node"))),
    ];
    remarks.into_iter().flatten().collect()
}

/// For a job without findings.
pub fn verdict(subject: &Subject) -> &'static str {
    let profiles = &subject.entry.profiles;
    let has_wasted = gpus_of(profiles).any(|gpu| !gpu.wasted.is_empty());
    match (&subject.findings, gpu_tally(profiles, Metric::Busy).mean()) {
        (Some(_), _) if has_wasted => {
            "Its GPUs stood idle for long stretches. Give them back meanwhile: run that work as a job without GPUs."
        }
        (Some(_), Some(percent)) if percent < 60.0 => {
            "Its GPUs were often idle, for no cause that these figures show."
        }
        (Some(_), _) => "Nothing held its GPUs back.",
        (None, None)
            if subject.entry.attempt.allocated.get(GPU) == 0 && gpus_of(profiles).next().is_none() =>
        {
            "It has no GPUs."
        }
        (None, None) => "Its GPUs were not measured.",
        (None, Some(_)) if gpus_of(profiles).all(|gpu| gpu.is_shared) => "None is given for a shared GPU.",
        (None, Some(_)) => "Too little has been measured to tell.",
    }
}
