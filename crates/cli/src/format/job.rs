//! The parts of a job that squeue and scontrol word alike.

use std::sync::LazyLock;

use sluice_model::file_pattern::{PatternValues, StandardFiles};
use sluice_model::gres::{Gres, format_count};
use sluice_model::hostlist;
use sluice_model::ids::JobRef;
use sluice_model::index_set::IndexSet;
use sluice_model::job::{ArrayPart, ArrayTasks, HetPart};
use sluice_model::reason::Reason;
use sluice_model::resources::{Memory, MemoryUnit, Resources, Sharing};
use sluice_model::spec::JobSpec;
use sluice_model::time::Timestamp;
use sluice_model::view::{JobDetail, JobView};

use super::{Value, joined};

/// The room for a list of tasks, as Slurm counts it: one more than its longest length. Zero is no limit.
static TASK_LIST_ROOM: LazyLock<usize> = LazyLock::new(|| {
    std::env::var("SLURM_BITSTR_LEN").ok().and_then(|text| text.trim().parse().ok()).unwrap_or(64)
});

pub fn is_waiting(job: &JobView) -> bool {
    job.state.is_waiting()
}

/// `3`, or `1,3,5-7%2`, with a long list cut short.
pub fn task_list(array: &ArrayPart) -> String {
    let ArrayTasks::Folded(indexes) = &array.tasks else { return array.task_text() };
    let throttle = array.throttle.map(|throttle| format!("%{throttle}"));
    let list = stepped(indexes).unwrap_or_else(|| shortened(indexes.to_string(), *TASK_LIST_ROOM));
    list + throttle.as_deref().unwrap_or_default()
}

/// `0-12:2`, which Slurm writes for more than five evenly spaced tasks that span more than ten.
fn stepped(indexes: &IndexSet) -> Option<String> {
    let (first, last) = (indexes.first()?, indexes.last()?);
    let is_long = indexes.bounds().len() > 5 && last - first > 10;
    let step = is_long.then(|| indexes.stride())??;
    Some(format!("{first}-{last}:{step}"))
}

/// A task that was asked for by its index is `7_3`, not `7_[3]`, even while it waits with the others.
pub fn unfold_chosen_task(job: &mut JobView, chosen: &[JobRef]) {
    if let Some(array) = &mut job.array
        && let ArrayTasks::Folded(tasks) = &array.tasks
        && let Some(index) = tasks.first().filter(|_| tasks.len() == 1)
        && chosen.iter().any(|chosen| chosen.id == array.array && chosen.tasks.is_some())
    {
        array.tasks = ArrayTasks::One(index);
    }
}

fn shortened(mut list: String, room: usize) -> String {
    if room > 0 && list.len() >= room {
        list.truncate(room.saturating_sub(4));
        list.push_str("...");
    }
    list
}

pub fn reason(job: &JobView) -> Value<'_> {
    Value::Text(job.reason.with(&job.reason_suffix))
}

/// As they were asked for.
pub fn licenses(resources: &Resources) -> String {
    resources.licenses.as_ref().map(ToString::to_string).unwrap_or_default()
}

/// `nim:2;scratch:1`
pub fn licenses_given(detail: &JobDetail) -> String {
    detail.licenses.iter().map(|one| format!("{}:{}", one.name, one.count)).collect::<Vec<_>>().join(";")
}

/// When it ended or will; `None` for a job without a limit.
pub fn end(job: &JobView) -> Option<Timestamp> {
    job.end.filter(|end| *end != Timestamp::NEVER)
}

/// When the scheduler settled it: at its start, or else on its arrival.
pub fn last_considered(job: &JobView) -> Timestamp {
    job.start.filter(|_| !is_waiting(job)).unwrap_or(job.submitted)
}

/// The most that a waiting job may get. No job has more nodes than tasks. A held job is taken to have as many as its size implies.
pub fn most_nodes(job: &JobView, resources: &Resources) -> Option<u32> {
    let is_held = matches!(job.reason, Reason::JobHeldUser | Reason::JobHeldAdmin);
    let for_tasks = resources.tasks.map(|tasks| tasks.div_ceil(resources.tasks_per_node.unwrap_or(1).max(1)));
    resources.max_nodes.or(for_tasks).or(is_held.then_some(job.node_count)).filter(|_| is_waiting(job))
}

/// `7-9`
pub fn component_ids(part: HetPart) -> String {
    format!("{}-{}", part.leader, part.components().last().unwrap_or(part.leader))
}

pub fn batch_host(detail: &JobDetail) -> Option<&str> {
    detail.allocation.nodes().next()
}

pub fn qos(detail: &JobDetail) -> Value<'_> {
    (&detail.spec.qos).into()
}

pub fn dependency(detail: &JobDetail) -> Value<'static> {
    Value::shown(&detail.dependency).or(Value::NULL)
}

pub fn features(resources: &Resources) -> Value<'static> {
    resources.constraint.as_ref().map_or(Value::NULL, Value::shown)
}

pub fn hosts(names: &[String]) -> Value<'static> {
    hostlist::fold(names).into()
}

/// `*` for an option that was left out.
pub fn or_any(count: Option<u32>) -> Value<'static> {
    count.map_or("*".into(), Value::from)
}

pub fn cpus_per_task(resources: &Resources) -> u32 {
    resources.cpus_per_task.unwrap_or(1)
}

pub fn min_cpus_per_node(resources: &Resources) -> u32 {
    let for_tasks = cpus_per_task(resources).saturating_mul(resources.tasks_per_node.unwrap_or(1));
    for_tasks.max(resources.min_cpus_per_node.unwrap_or(1))
}

/// Zero megabytes is all of each node's.
pub fn memory(detail: &JobDetail) -> Memory {
    detail.memory.unwrap_or(Memory { megabytes: 0, per: MemoryUnit::Node })
}

pub fn oversubscribe(resources: &Resources) -> &'static str {
    if resources.sharing == Sharing::Oversubscribe { "YES" } else { "NO" }
}

pub fn exclusive(detail: &JobDetail) -> &'static str {
    match detail.spec.resources.sharing {
        _ if detail.whole_nodes => "NODE",
        Sharing::ExclusiveUser => "USER",
        _ => "NO",
    }
}

/// `gres/gpu:h100:2`. This and the three below are empty if the job made no such request.
pub fn gres_request(list: &[Gres]) -> Value<'static> {
    let count =
        |gres: &Gres| if gres.is_counted() { format_count(gres.count) } else { gres.count.to_string() };
    joined(list.iter().map(|gres| format!("gres/{}:{}", gres.label(), count(gres)))).into()
}

/// `cpu=4,gres/gpu=1`
pub fn tres_per_task(resources: &Resources) -> Value<'static> {
    let gres = resources.gres_per_task.iter().map(|gres| match &gres.kind {
        Some(kind) => format!("gres/{}:{kind}={}", gres.name, gres.count),
        None => format!("gres/{}={}", gres.name, gres.count),
    });
    joined(resources.cpus_per_task.map(|cpus| format!("cpu={cpus}")).into_iter().chain(gres)).into()
}

/// The binding that `--gpus-per-task` implies.
pub fn tres_binding(asked: &Resources) -> Value<'static> {
    joined(asked.gres_per_task.iter().map(|gres| format!("gres/{}:per_task:{}", gres.name, gres.count)))
        .into()
}

pub fn cpus_per_tres(resources: &Resources) -> Value<'static> {
    per_gpu(resources.cpus_per_gpu.map(u64::from))
}

pub fn memory_per_tres(resources: &Resources) -> Value<'static> {
    per_gpu(resources.memory.filter(|memory| memory.per == MemoryUnit::Gpu).map(|memory| memory.megabytes))
}

fn per_gpu(amount: Option<u64>) -> Value<'static> {
    gres_request(amount.map(|amount| Gres::gpus(None, amount)).as_slice())
}

/// The paths of its standard files, with `%` patterns filled in if `expand`, for one task if it is given.
/// The error file is empty unless the job named one, and all are for a job without a script.
pub fn standard_files(job: &JobView, detail: &JobDetail, task: Option<u32>, expand: bool) -> StandardFiles {
    let values = PatternValues {
        job: job.id,
        array: job.array.as_ref().map(|array| (array.array, task.or(array.index()))),
        name: &job.name,
        user: &job.user,
        node: batch_host(detail),
        restarts: detail.restarts,
    };
    spec_files(&detail.spec, &values, expand)
}

pub fn spec_files(spec: &JobSpec, values: &PatternValues<'_>, expand: bool) -> StandardFiles {
    if spec.holder.is_some() {
        return StandardFiles { input: String::new(), output: String::new(), error: String::new() };
    }
    let mut files = match expand {
        true => StandardFiles::expanded(spec, values),
        false => StandardFiles::patterns(spec, values.array.is_some()),
    };
    // Slurm gives the default pattern without its directory.
    if !expand && spec.stdout.is_none() {
        files.output = files.output.rsplit('/').next().unwrap_or_default().into();
    }
    if spec.stderr.is_none() {
        files.error.clear();
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_even_list_is_written_with_its_step() {
        let written = ["0-12:2", "0-25:5", "1-11:2", "0-20:5", "0-20", "0-22:2,23"]
            .map(|list| stepped(&list.parse().unwrap()).unwrap_or_default());
        assert_eq!(written, ["0-12:2", "0-25:5", "", "", "", ""]);
    }

    #[test]
    fn a_long_task_list_ends_in_dots() {
        let list = || "1,4,7,10,13,16,19,22".to_owned();
        assert_eq!(shortened(list(), 20), "1,4,7,10,13,16,1...");
        assert_eq!(shortened(list(), 21), list());
        assert_eq!(shortened(list(), 0), list());
        assert_eq!(shortened(list(), 1), "...");
    }
}
