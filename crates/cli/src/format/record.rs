//! The parts of an accounting record that sacct's table and JSON word alike.

use sluice_model::accounting::AttemptRecord;
use sluice_model::file_pattern::{PatternValues, StandardFiles};
use sluice_model::hostlist;
use sluice_model::resources::{Resources, Sharing};
use sluice_model::tres::{GPU, Tres};

pub fn node_list(job: &AttemptRecord) -> &str {
    if job.node_list.is_empty() { "None assigned" } else { &job.node_list }
}

pub fn exclusive(resources: &Resources) -> &'static str {
    match resources.sharing {
        Sharing::Exclusive => "NODE",
        Sharing::ExclusiveUser => "USER",
        Sharing::Default | Sharing::Oversubscribe => "NO",
    }
}

/// The amounts that `AccountingStorageTRES` lists, or all of them if it is not known. Steps are not billed.
pub fn tracked<'a>(
    tres: &'a Tres,
    tracked_gres: Option<&'a [String]>,
    is_step: bool,
) -> impl Iterator<Item = (&'a str, u64)> {
    tres.entries().filter(move |&(name, _)| match tracked_gres {
        Some(tracked) if name.starts_with("gres/") => {
            name == GPU || tracked.iter().any(|tracked| tracked.eq_ignore_ascii_case(name))
        }
        _ => name != "billing" || !is_step,
    })
}

/// As [`super::job::standard_files`].
pub fn files(job: &AttemptRecord, task: Option<u32>, expand: bool) -> StandardFiles {
    let nodes = hostlist::expand(&job.node_list).unwrap_or_default();
    let values = PatternValues {
        job: job.attempt.job,
        array: job.array.as_ref().map(|part| (part.array, task.or(part.index()))),
        name: &job.spec.name,
        user: &job.owner.user,
        node: nodes.first().map(String::as_str),
        restarts: job.attempt.number,
    };
    super::job::spec_files(&job.spec, &values, expand)
}

/// As sacct names it: `7`, `7_3` or `7+1`.
pub fn job_label(job: &AttemptRecord) -> String {
    job.array
        .as_ref()
        .map(ToString::to_string)
        .or(job.het.map(|het| het.to_string()))
        .unwrap_or_else(|| job.attempt.job.to_string())
}
