//! seff: how much of its CPUs, memory and GPUs a job used.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, bail};
use sluice_model::accounting::HistoryEntry;
use sluice_model::job::JobState;
use sluice_model::profile::{Measured, Metric, NodeProfile, gpu_tally, gpus_of, joules};
use sluice_model::time::long_form;
use sluice_model::tres::GPU;

use crate::options::{OptionSpec, Syntax};
use crate::{format, input, profile, session};

pub const SYNTAX: Syntax = Syntax {
    after_help: "Example:\n  seff 1234",
    operands: "JOB",
    ..Syntax::new("seff", "Show how much of its CPUs, memory and GPUs a job used", OPTIONS)
};

const OPTIONS: &[OptionSpec] = &[];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, |options| {
        let [job] = &input::texts(options.operands)?[..] else { bail!("name one job, as in `seff 1234`") };
        let entry = profile::runs_of(SYNTAX.name, &job.parse()?)?.pop().context("Job not found.")?;
        let mut text = String::new();
        for line in heading(&entry).into_iter().chain(efficiency(&entry)) {
            format::push_printable(&mut text, &line);
            text.push('\n');
        }
        session::print(text).map(|()| ExitCode::SUCCESS)
    })
}

fn size(bytes: f64) -> String {
    let power = ((bytes.max(1.0).log2() / 10.0) as usize).clamp(2, 4);
    format!("{:.2} {}", bytes / 1024_f64.powi(power as i32), ["MB", "GB", "TB"][power - 2])
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.2}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

fn heading(HistoryEntry { cluster, attempt: job, .. }: &HistoryEntry) -> Vec<String> {
    let size = if job.start.is_some() { &job.allocated } else { &job.requested };
    let exit = if job.end.is_some() { format!(" (exit code {})", job.exit.code) } else { String::new() };
    let mut lines = vec![format!("Job ID: {}", job.attempt.job)];
    lines.extend(job.array.as_ref().map(|_| format!("Array Job ID: {}", format::record::job_label(job))));
    lines.extend([
        format!("Cluster: {cluster}"),
        format!("User/Group: {}/{}", job.owner.user, job.owner.group),
        format!("State: {}{exit}", job.state),
    ]);
    match size.cpus {
        ..=1 => lines.push(format!("Cores: {}", size.cpus)),
        cpus => lines.extend([
            format!("Nodes: {}", size.nodes),
            format!("Cores per node: {}", cpus / size.nodes.max(1)),
        ]),
    }
    lines
}

/// A line is left out if its figure was not measured.
fn efficiency(HistoryEntry { attempt: job, steps, profiles, .. }: &HistoryEntry) -> Vec<String> {
    if job.state == JobState::Pending {
        return vec!["Efficiency not available for jobs in the PENDING state.".into()];
    }
    let elapsed = job.run_time(None, format::now(), None).elapsed;
    let (mut lines, core_seconds) = (Vec::new(), elapsed.saturating_mul(job.allocated.cpus));
    let usages = steps.iter().filter_map(|step| step.usage);
    // The samples serve while steps run, and where no JobAcctGatherType counts for them.
    let sampled = |figure: fn(&NodeProfile) -> Option<f64>| {
        profiles.iter().filter_map(figure).reduce(|sum, more| sum + more)
    };
    let counted = usages
        .map(|usage| usage.user_cpu_us as f64 + usage.system_cpu_us as f64)
        .reduce(|sum, more| sum + more);
    if let Some(used) =
        counted.or(sampled(|node| Some(node.mean(Metric::Cpu)? * 1e6)).map(|rate| rate * elapsed as f64))
    {
        let part = percent(used / 1e6, core_seconds as f64);
        lines.push(format!("CPU Utilized: {}", long_form((used / 1e6).round() as u64)));
        lines.push(format!("CPU Efficiency: {part} of {} core-walltime", long_form(core_seconds)));
    }
    lines.push(format!("Job Wall-clock time: {}", long_form(elapsed)));
    let counted = steps.iter().filter_map(|step| Some(step.statistics()?.resident_bytes.total)).max();
    if let Some(peak) = counted.map(|bytes| bytes as f64).or(sampled(|node| node.peak(Metric::Memory))) {
        let given = job.allocated.memory_mb as f64 * 1_048_576.0;
        lines.push(format!("Memory Utilized: {}", size(peak)));
        lines.push(format!("Memory Efficiency: {} of {}", percent(peak, given), size(given)));
    }
    let gpus = job.allocated.get(GPU);
    lines.extend((gpus > 0).then(|| format!("GPUs: {gpus}")));
    if let Some(busy) = gpu_tally(profiles, Metric::Busy).mean() {
        let held = long_form(elapsed.saturating_mul(gpus_of(profiles).count() as u64));
        lines.push(format!("GPU Efficiency: {} of {held} GPU-walltime", percent(busy, 100.0)));
    }
    let memory = gpu_tally(profiles, Metric::GpuMemory);
    if let Some(megabytes) =
        gpus_of(profiles).filter_map(|gpu| gpu.memory_mb).max().filter(|_| memory.mean().is_some())
    {
        let given = megabytes as f64 * 1_048_576.0;
        lines.push(format!(
            "GPU Memory Efficiency: {} of {} on the fullest GPU",
            percent(memory.peak, given),
            size(given)
        ));
    }
    lines.extend(joules(gpus_of(profiles)).map(|joules| format!("GPU Energy: {:.3} kWh", joules / 3.6e6)));
    if job.end.is_none() {
        lines.push(format!("WARNING: Efficiency statistics may be misleading for {} jobs.", job.state));
    }
    lines
}
