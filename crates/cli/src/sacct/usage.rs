//! The fields that say what steps used. What was not measured is blank.

use sluice_model::agent::Usage;

use super::line::Line;
use crate::format::units::cpu_time;
use crate::format::usage::{INWARD, Measure, StepUsage, Summary};

pub fn one(line: &Line<'_>, measure: Measure, summary: Summary) -> Option<String> {
    of_tasks(line)?.one(measure, summary)
}

pub fn list(line: &Line<'_>, measures: &[(&str, Measure)], summary: Summary) -> Option<String> {
    Some(of_tasks(line)?.list(measures, summary))
}

/// With what its GPUs did, all in the order of their names.
pub fn inward(line: &Line<'_>, summary: Summary) -> Option<String> {
    let (of_tasks, of_gpus) = (list(line, INWARD, summary), super::gpus::tres_usage(line, summary));
    let mut entries: Vec<_> =
        of_tasks.iter().flat_map(|list| list.split(',')).chain(of_gpus.iter().map(String::as_str)).collect();
    entries.retain(|entry| !entry.is_empty());
    entries.sort_unstable();
    (!entries.is_empty()).then(|| entries.join(","))
}

fn of_tasks<'a>(line: &Line<'a>) -> Option<StepUsage<'a>> {
    let step = line.step?;
    Some(StepUsage { statistics: step.statistics()?, node_list: &step.node_list, units: line.display.units })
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
