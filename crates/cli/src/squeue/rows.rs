//! From the controller's records to the lines of the listing.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

use sluice_model::index_set::IndexSet;
use sluice_model::job::{ArrayPart, ArrayTasks, JobState};
use sluice_model::time::Timestamp;
use sluice_model::view::{ClusterView, JobView};

use super::fields::{Row, Scene};
use super::request::Request;
use crate::format::job::{is_waiting, unfold_chosen_task};
use crate::format::sorted;

pub fn write(
    out: impl Write,
    request: &Request,
    mut jobs: Vec<JobView>,
    cluster: &ClusterView,
    now: Timestamp,
) -> io::Result<()> {
    narrow(&mut jobs, request);
    if !request.each_task {
        fold_waiting_tasks(&mut jobs);
    }
    jobs.iter_mut().for_each(|job| unfold_chosen_task(job, &request.query.filter.jobs));
    let scene = Scene { request, cluster: &cluster.name, now };
    let mut rows = Vec::with_capacity(jobs.len());
    for job in &jobs {
        push_rows(
            &mut rows,
            Row { scene: &scene, job, task: None, partition: &job.partition, tier: 0 },
            cluster,
        );
    }
    rows.sort_by_cached_key(|row| tie_order(row.job));

    let mut table = request.layout.table(out, request.listing.header)?;
    let mut print = |row: Row<'_>| table.row(request.layout.fields.iter().map(|field| field.value.of(row)));
    for &row in sorted(&rows, &request.sort, |row, key| key.field.sort_value().of(*row)) {
        match folded(row.job).filter(|_| request.each_task) {
            Some(tasks) => tasks.iter().try_for_each(|task| print(Row { task: Some(task), ..row }))?,
            None => print(row)?,
        }
    }
    Ok(())
}

/// Applies the filters that the controller does not.
pub fn narrow(jobs: &mut Vec<JobView>, request: &Request) {
    jobs.retain(|job| request.ran_as_long_as_asked((!is_waiting(job)).then_some(job.run_seconds)));
}

fn folded(job: &JobView) -> Option<&IndexSet> {
    match &job.array {
        Some(ArrayPart { tasks: ArrayTasks::Folded(tasks), .. }) => Some(tasks),
        _ => None,
    }
}

/// A waiting task with a record of its own rejoins its array's line, if it waits in the same partition
/// for the same reason.
fn fold_waiting_tasks(jobs: &mut Vec<JobView>) {
    let likeness =
        |job: &JobView| Some((job.array.as_ref()?.array, job.state, job.reason, job.partition.clone()));
    let mut joiners: HashMap<_, Vec<u32>> =
        jobs.iter().filter(|job| folded(job).is_some()).map(|job| (likeness(job), Vec::new())).collect();
    jobs.retain(|job| {
        let index = job.array.as_ref().and_then(ArrayPart::index).filter(|_| job.state == JobState::Pending);
        index.and_then(|index| joiners.get_mut(&likeness(job)).map(|tasks| tasks.push(index))).is_none()
    });
    for job in jobs.iter_mut().filter(|job| folded(job).is_some()) {
        let joined = joiners.remove(&likeness(job)).unwrap_or_default();
        if let Some(ArrayPart { tasks: ArrayTasks::Folded(tasks), .. }) = &mut job.array {
            *tasks = tasks.union(&joined.into_iter().collect());
        }
    }
}

/// With `--priority`, a job has a row for each of its partitions that was asked for.
fn push_rows<'a>(rows: &mut Vec<Row<'a>>, row: Row<'a>, cluster: &ClusterView) {
    let request = row.scene.request;
    if !request.each_partition {
        return rows.push(row);
    }
    let wanted = &request.query.filter.partitions;
    for name in
        row.partition.split(',').filter(|name| wanted.is_empty() || wanted.iter().any(|own| own == name))
    {
        let partition = cluster.partitions.iter().map(|view| &view.partition).find(|own| own.name == name);
        rows.push(Row { partition: name, tier: partition.map_or(0, |own| own.priority_tier), ..row });
    }
}

/// Slurm's order for jobs that the sort keys do not tell apart: the latest start first, and then the
/// newest of those that have none.
fn tie_order(job: &JobView) -> (Reverse<Option<i64>>, i64) {
    let id = i64::from(job.id.0);
    (Reverse(job.start.map(Timestamp::seconds)), if job.start.is_some() { id } else { -id })
}
