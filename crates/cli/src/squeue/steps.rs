//! `squeue --steps`: its fields, and which steps it shows.

use std::io::{self, Write};

use sluice_model::hostlist;
use sluice_model::ids::StepId;
use sluice_model::job::ArrayPart;
use sluice_model::step::StepView;

use self::Get::{Cluster, Fixed, Step};
use super::request::Request;
use crate::format::{Field, Fields, Value, job, sorted, step as text};

pub const DEFAULT_FORMAT: &str = "%.15i %.8j %.9P %.8u %.9M %N";
pub const DEFAULT_SORT: &str = "P,i";

/// Where a field's value comes from.
#[derive(Clone, Copy)]
pub enum Get {
    Step(fn(&StepView) -> Value<'_>),
    Cluster,
    /// What Slurm shows for a step that does not use the feature.
    Fixed(&'static str),
}

impl Get {
    fn of<'a>(self, step: &'a StepView, cluster: &'a str) -> Value<'a> {
        match self {
            Step(get) => get(step),
            Cluster => cluster.into(),
            Fixed(text) => text.into(),
        }
    }
}

const NULL: Value = Value::NULL;

const fn field(name: &'static str, heading: &'static str, value: Get) -> Field<Get> {
    Field::new(name, heading, value)
}

#[rustfmt::skip]
pub const FIELDS: Fields<Get> = Fields(&[&[
    field("StepId", "STEPID", Step(|step| text::id(step).into())).letter('i').order(Step(id_order)),
    field("JobId", "JOB_ID", Step(|step| step.record.attempt.job.0.into())),
    field("ArrayJobId", "ARRAY_JOB_ID", Step(|step| step.array.as_ref().map_or(0, |part| part.array.0).into())),
    field("ArrayTaskId", "ARRAY_TASK_ID", Step(task)),
    field("StepName", "NAME", Step(|step| step.record.name.as_str().into())).letter('j'),
    field("StepState", "STATE", Step(|step| step.record.state.name().into())),
    field("UserName", "USER", Step(|step| step.user.as_str().into())).letter('u'),
    field("UserId", "UID", Step(|step| step.uid.0.into())).letter('U'),
    field("Partition", "PARTITION", Step(|step| step.partition.as_str().into())).letter('P'),
    field("Cluster", "CLUSTER", Cluster),
    field("StartTime", "START_TIME", Step(|step| Value::time(Some(step.record.start)))).letter('S'),
    field("TimeUsed", "TIME", Step(|step| Value::Seconds(step.run_seconds))).letter('M').overflowing(),
    field("TimeLimit", "TIME_LIMIT", Step(limit)).letter('l').overflowing(),
    field("Nodes", "NODELIST", Step(|step| step.record.node_list.as_str().into())).letter('N').order(Step(node_order)),
    field("NumCPUs", "NUM_CPUS", Step(|step| text::cpus(&step.record).into())),
    field("NumTasks", "TASKS", Step(|step| step.record.tasks.into())).letter('A'),
    field("ResvPorts", "RESERVED_PORTS", Step(|step| Value::shown(&step.ports).or(NULL))),
    field("CPUFreq", "CPU_FREQ", Step(frequency)),
    field("cpus-per-tres", "CPUS_PER_TRES", Step(|step| job::cpus_per_tres(&step.resources).or(NULL))),
    field("mem-per-tres", "MEM_PER_TRES", Step(|step| job::memory_per_tres(&step.resources).or(NULL))),
    field("tres-bind", "TRES_BIND", Step(|step| job::tres_binding(&step.resources).or(NULL))),
    field("tres-per-step", "TRES_PER_STEP", Step(|step| text::tres_per_step(step).or(NULL))).alias("tres-per-job"),
    // Slurm's heading, odd as it is.
    field("tres-per-node", "TRES_PER_JOB", Step(|step| job::gres_request(&step.resources.gres_per_node).or(NULL)))
        .letter('b').alias("gres"),
    field("tres-per-socket", "TRES_PER_SOCKET", Step(|step| job::gres_request(&step.resources.gres_per_socket).or(NULL))),
    field("tres-per-task", "TRES_PER_TASK", Step(|step| job::tres_per_task(&step.resources).or(NULL))),
    field("tres-freq", "TRES_FREQ", Fixed("(null)")),
    field("Container", "CONTAINER", Fixed("(null)")),
    field("ContainerId", "CONTAINERID", Fixed("(null)")),
    field("ContainerType", "CONTAINERTYPE", Fixed("(null)")),
    field("Network", "NETWORK", Fixed("(null)")),
    field("StdErr", "STDERR", Fixed("")),
    field("StdIn", "STDIN", Fixed("")),
    field("StdOut", "STDOUT", Fixed("")),
]]);

fn task(step: &StepView) -> Value<'_> {
    step.array.as_ref().and_then(ArrayPart::index).map_or(Value::NOT_APPLICABLE, Value::from)
}

/// By job, with the numbered steps before the named ones.
fn id_order(step: &StepView) -> Value<'_> {
    let place = match step.record.step {
        StepId::Numbered(number) => number,
        StepId::Interactive => u32::MAX - 2,
        StepId::Batch => u32::MAX - 1,
        StepId::Extern => u32::MAX,
    };
    Value::Ranked(u64::from(step.record.attempt.job.0) << 32 | u64::from(place), "".into())
}

fn limit(step: &StepView) -> Value<'_> {
    let seconds = step.record.time_limit.and_then(|limit| limit.seconds());
    seconds.map_or(Value::greatest("UNLIMITED"), Value::Seconds)
}

fn node_order(step: &StepView) -> Value<'_> {
    let nodes = hostlist::expand(&step.record.node_list).unwrap_or_default();
    Value::host_order(nodes.first().map(String::as_str))
}

/// No frequency can be asked for. These are Slurm's two ways of saying that none was.
fn frequency(step: &StepView) -> Value<'_> {
    if step.record.step == StepId::Batch { "0-0:0" } else { "Unknown-Unknown:Unknown" }.into()
}

/// The controller has chosen the jobs. This keeps those of their steps that were asked for.
pub fn narrow(steps: &mut Vec<StepView>, request: &Request<Get>) {
    let filter = &request.query.filter;
    let is_on_a_node = |step: &StepView| {
        let nodes = hostlist::expand(&step.record.node_list).unwrap_or_default();
        nodes.iter().any(|node| filter.nodes.contains(node))
    };
    steps.retain(|step| {
        (request.steps.is_empty() || request.steps.iter().any(|named| text::is_named(step, named)))
            && request.ran_as_long_as_asked(Some(step.run_seconds))
            && (filter.nodes.is_empty() || is_on_a_node(step))
    });
}

pub fn write(out: impl Write, request: &Request<Get>, steps: &[StepView], cluster: &str) -> io::Result<()> {
    let mut table = request.layout.table(out, request.listing.header)?;
    sorted(steps, &request.sort, |step, key| key.field.sort_value().of(step, cluster))
        .into_iter()
        .try_for_each(|step| {
            table.row(request.layout.fields.iter().map(|field| field.value.of(step, cluster)))
        })
}
