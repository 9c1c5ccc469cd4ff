//! The fields that say what a job's GPUs did. What was not measured is blank.

use sluice_model::hostlist;
use sluice_model::ids::StepId;
use sluice_model::job::JobState;
use sluice_model::profile::{Measured, Metric, NodeProfile, gpu_tally, gpus_of, joules};

use super::line::Line;
use crate::format::usage::Summary;

/// What a step did with its GPUs on one node: sums over them.
struct NodeUse<'a> {
    node: &'a str,
    gpus: u32,
    percent: Option<f64>,
    peak_bytes: Option<f64>,
    joules: Option<f64>,
}

fn add(sum: f64, more: f64) -> f64 {
    sum + more
}

/// A script has all of its job's GPUs on its node.
fn of_step<'a>(line: &Line<'a>) -> Vec<NodeUse<'a>> {
    let Some(step) = line.step else { return Vec::new() };
    let on_node = |profile: &'a NodeProfile| match step.step {
        StepId::Batch => (profile.node == step.node_list).then(|| NodeUse {
            node: &profile.node,
            gpus: profile.gpus.len() as u32,
            percent: profile.gpus.iter().filter_map(|gpu| gpu.mean(Metric::Busy)).reduce(add),
            peak_bytes: profile.gpus.iter().filter_map(|gpu| gpu.peak(Metric::GpuMemory)).reduce(add),
            joules: joules(profile.gpus.iter()),
        }),
        _ => profile.steps.iter().find(|own| own.step == step.step).map(|own| NodeUse {
            node: &profile.node,
            gpus: own.gpus.len(),
            percent: own.busy.mean(),
            peak_bytes: own.memory.mean().map(|_| own.memory.peak),
            joules: own.joules,
        }),
    };
    line.entry.profiles.iter().filter_map(on_node).collect()
}

/// A job that was resized has its figures once, on its last line.
fn of_job<'a>(line: &Line<'a>) -> Option<&'a [NodeProfile]> {
    line.job().filter(|job| job.state != JobState::Resizing).map(|_| &line.entry.profiles[..])
}

pub fn fraction(line: &Line<'_>) -> Option<String> {
    let percent = match line.step {
        None => gpu_tally(of_job(line)?, Metric::Busy).mean()?,
        Some(_) => {
            let measured = of_step(line).into_iter().filter_map(|own| Some((own.percent?, own.gpus)));
            measured
                .reduce(|sum, more| (sum.0 + more.0, sum.1 + more.1))
                .map(|(sum, gpus)| sum / f64::from(gpus))?
        }
    };
    Some(format!("{:.2}", percent / 100.0))
}

pub fn energy(line: &Line<'_>) -> Option<u64> {
    let joules = match line.step {
        None => joules(gpus_of(of_job(line)?))?,
        Some(_) => of_step(line).iter().filter_map(|own| own.joules).reduce(add)?,
    };
    Some(joules.round() as u64)
}

/// `123.46K`, in powers of a thousand.
pub fn energy_text(joules: u64) -> String {
    match (joules.max(1).ilog10() / 3).min(4) {
        0 => joules.to_string(),
        power => format!(
            "{:.2}{}",
            joules as f64 / 1000_f64.powi(power as i32),
            ["K", "M", "G", "T"][power as usize - 1]
        ),
    }
}

/// As in Slurm, a task's figure is the sum over its GPUs. Tasks can be compared only if each has a node to itself.
pub fn tres_usage(line: &Line<'_>, summary: Summary) -> Vec<String> {
    let (Some(step), nodes) = (line.step, of_step(line)) else { return Vec::new() };
    let are_apart = !nodes.is_empty()
        && hostlist::expand(&step.node_list).is_ok_and(|names| names.len() == step.tasks as usize);
    let entry = |name: &str, figure: fn(&NodeUse<'_>) -> Option<f64>, write: &dyn Fn(u64) -> String| {
        let values = || nodes.iter().filter_map(|own| Some((figure(own)?, own.node)));
        let total = values().map(|(value, _)| value).reduce(add)?;
        let most = values().max_by(|a, b| a.0.total_cmp(&b.0)).filter(|_| are_apart);
        let least = values().min_by(|a, b| a.0.total_cmp(&b.0)).filter(|_| are_apart);
        let amount = match summary {
            Summary::Total => total,
            Summary::Average => total / f64::from(step.tasks.max(1)),
            Summary::Most => most?.0,
            Summary::Least => least?.0,
            Summary::MostNode => return Some(format!("{name}={}", most?.1)),
            Summary::LeastNode => return Some(format!("{name}={}", least?.1)),
            Summary::MostTask | Summary::LeastTask => return None,
        };
        Some(format!("{name}={}", write(amount.round() as u64)))
    };
    let entries = [
        entry("energy", |own| own.joules, &|joules| joules.to_string()),
        entry("gres/gpumem", |own| own.peak_bytes, &|bytes| line.display.units.megabytes(bytes >> 20)),
        entry("gres/gpuutil", |own| own.percent, &|percent| percent.to_string()),
    ];
    entries.into_iter().flatten().collect()
}
