//! The fields that say what steps used. What was not measured is blank.

use sluice_model::accounting::StepRecord;
use sluice_model::agent::Usage;
use sluice_model::time::long_form;

use super::line::Line;
use super::units::{Units, cpu_time};

#[derive(Clone, Copy)]
pub enum Measure {
    Cpu,
    DiskRead,
    DiskWrite,
    Pages,
    Memory,
}

/// What is told of a measure across a step's tasks.
#[derive(Clone, Copy)]
pub enum Summary {
    Total,
    Average,
    /// The most or least of any task, and where that task was. Usage is measured for a step as a whole,
    /// so these are known for a step of one task.
    Extreme,
    Node,
    Task,
}

/// The measures of the `TRESUsageIn` and `TRESUsageOut` fields, by their TRES names.
pub const INWARD: &[(&str, Measure)] = &[
    ("cpu", Measure::Cpu),
    ("fs/disk", Measure::DiskRead),
    ("mem", Measure::Memory),
    ("pages", Measure::Pages),
];
pub const OUTWARD: &[(&str, Measure)] = &[("fs/disk", Measure::DiskWrite)];

pub fn one(line: &Line<'_>, measure: Measure, summary: Summary) -> Option<String> {
    summarize(line.step?, measure, summary, line.display.units, Units::traffic)
}

pub fn list(line: &Line<'_>, measures: &[(&str, Measure)], summary: Summary) -> Option<String> {
    let entries = measures.iter().map(|(name, measure)| {
        Some(format!(
            "{name}={}",
            summarize(line.step?, *measure, summary, line.display.units, Units::bytes)?
        ))
    });
    Some(entries.collect::<Option<Vec<_>>>()?.join(","))
}

fn summarize(
    step: &StepRecord,
    measure: Measure,
    summary: Summary,
    units: Units,
    disk: fn(Units, u64) -> String,
) -> Option<String> {
    let usage = step.usage?;
    let tasks = match summary {
        Summary::Total => 1,
        Summary::Average => u64::from(step.tasks.max(1)),
        _ if step.tasks != 1 => return None,
        Summary::Extreme => 1,
        Summary::Node => return Some(step.node_list.clone()),
        Summary::Task => return Some("0".into()),
    };
    Some(match measure {
        Measure::Cpu => long_form(total_cpu(&usage) / tasks / 1_000_000),
        Measure::DiskRead => disk(units, usage.read_bytes / tasks),
        Measure::DiskWrite => disk(units, usage.written_bytes / tasks),
        Measure::Pages => (usage.major_faults / tasks).to_string(),
        Measure::Memory => units.bytes(usage.max_rss_bytes / tasks),
    })
}

pub fn total_cpu(usage: &Usage) -> u64 {
    usage.user_cpu_us.saturating_add(usage.system_cpu_us)
}

/// A step's CPU time, or the sum over a job's steps. A job that never started used none.
pub fn cpu(line: &Line<'_>, microseconds: fn(&Usage) -> u64) -> Option<String> {
    let steps = line.step.map_or(&line.entry.steps[..], std::slice::from_ref);
    let total =
        steps.iter().filter_map(|step| step.usage.as_ref().map(microseconds)).reduce(u64::saturating_add);
    total.or(line.record().start.is_none().then_some(0)).map(cpu_time)
}
