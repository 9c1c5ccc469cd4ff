//! A job as the table that job_submit.lua is given, with Slurm's names and its marks for what is not set.

use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};
use sluice_model::command::{JobChanges, Replacement};
use sluice_model::dependency::Dependency;
use sluice_model::gres::Gres;
use sluice_model::hostlist;
use sluice_model::resources::{Memory, MemoryUnit, Sharing};
use sluice_model::spec::{JobSpec, Submission, Text};
use sluice_model::time::{TimeLimit, Timestamp};

pub type Table = Map<String, Value>;

pub const NO_VAL: u32 = u32::MAX - 1;
pub const NO_VAL16: u32 = 0xfffe;
/// Lua has no integer that large.
pub const NO_VAL64: f64 = u64::MAX as f64;
pub const NICE_OFFSET: i64 = 1 << 31;

fn replacement<T>(items: Vec<T>) -> Option<Replacement<T>> {
    Some(Replacement { items })
}

fn unless_empty<T: Clone>(items: &[T]) -> Option<Replacement<T>> {
    replacement(items.to_vec()).filter(|_| !items.is_empty())
}

/// What a job asks for, as the changes that would make a blank one so.
pub fn describe(spec: &JobSpec, dependency: &Dependency, begin: Option<Timestamp>) -> JobChanges {
    let (asked, text) = (&spec.resources, |text: &Option<Text>| text.as_deref().map(String::from));
    JobChanges {
        name: Some(spec.name.clone()),
        comment: text(&spec.comment),
        admin_comment: text(&spec.admin_comment),
        account: text(&spec.account),
        qos: text(&spec.qos),
        wckey: text(&spec.wckey),
        partitions: unless_empty(&spec.partitions),
        time_limit: spec.time_limit,
        time_min: spec.time_min,
        begin,
        dependency: (!dependency.is_empty()).then(|| dependency.clone()),
        nice: Some(spec.nice).filter(|nice| *nice != 0),
        priority: spec.priority,
        site_factor: Some(spec.site_factor).filter(|factor| *factor != 0),
        requeue: spec.requeue,
        mail_user: text(&spec.mail_user),
        work_dir: Some(spec.work_dir.to_string()),
        stdin: text(&spec.stdin),
        stdout: text(&spec.stdout),
        stderr: text(&spec.stderr),
        min_nodes: asked.min_nodes,
        max_nodes: asked.max_nodes,
        tasks: asked.tasks,
        tasks_per_node: asked.tasks_per_node,
        cpus_per_task: asked.cpus_per_task,
        min_cpus_per_node: asked.min_cpus_per_node,
        memory: asked.memory,
        gres_per_node: unless_empty(&asked.gres_per_node),
        gres_per_job: unless_empty(&asked.gres_per_job),
        gres_per_task: unless_empty(&asked.gres_per_task),
        sharing: Some(asked.sharing).filter(|sharing| *sharing != Sharing::Default),
        constraint: asked.constraint.clone().and_then(|own| replacement(vec![*own])),
        required_nodes: unless_empty(&asked.required_nodes),
        excluded_nodes: unless_empty(&asked.excluded_nodes),
        reservations: unless_empty(&asked.reservations),
        licenses: asked.licenses.clone().and_then(|own| replacement(vec![*own])),
        ..JobChanges::default()
    }
}

/// The reverse of [`describe`].
pub fn rewrite(submission: &mut Submission, job: JobChanges) {
    fn items<T>(list: Option<Replacement<T>>) -> Vec<T> {
        list.map(|list| list.items).unwrap_or_default()
    }
    let (spec, text) =
        (&mut submission.spec, |text: Option<String>| text.filter(|text| !text.is_empty()).map(Text::from));
    (submission.begin, submission.dependency) = (job.begin, job.dependency.unwrap_or_default());
    (spec.name, spec.partitions, spec.work_dir) =
        (job.name.unwrap_or_default(), items(job.partitions), job.work_dir.unwrap_or_default().into());
    [spec.comment, spec.admin_comment, spec.account, spec.qos, spec.wckey] =
        [job.comment, job.admin_comment, job.account, job.qos, job.wckey].map(text);
    [spec.mail_user, spec.stdin, spec.stdout, spec.stderr] =
        [job.mail_user, job.stdin, job.stdout, job.stderr].map(text);
    (spec.time_limit, spec.time_min, spec.priority, spec.requeue) =
        (job.time_limit, job.time_min, job.priority, job.requeue);
    (spec.nice, spec.site_factor) = (job.nice.unwrap_or_default(), job.site_factor.unwrap_or_default());
    let asked = Arc::make_mut(&mut spec.resources);
    (asked.min_nodes, asked.max_nodes, asked.tasks, asked.tasks_per_node) =
        (job.min_nodes, job.max_nodes, job.tasks, job.tasks_per_node);
    (asked.cpus_per_task, asked.min_cpus_per_node, asked.memory) =
        (job.cpus_per_task, job.min_cpus_per_node, job.memory);
    [asked.gres_per_node, asked.gres_per_job, asked.gres_per_task] =
        [job.gres_per_node, job.gres_per_job, job.gres_per_task].map(items);
    [asked.required_nodes, asked.excluded_nodes, asked.reservations] =
        [job.required_nodes, job.excluded_nodes, job.reservations].map(items);
    (asked.constraint, asked.licenses) =
        (items(job.constraint).pop().map(Box::new), items(job.licenses).pop().map(Box::new));
    asked.sharing = job.sharing.unwrap_or_default();
}

fn joined<T: Display>(list: &Option<Replacement<T>>, prefix: &str) -> Option<String> {
    list.as_ref()
        .map(|list| Vec::from_iter(list.items.iter().map(|item| format!("{prefix}{item}"))).join(","))
}

pub fn gres_text(gres: &[Gres]) -> Option<String> {
    joined(&unless_empty(gres), "gres/")
}

pub fn table(job: &JobChanges) -> Table {
    let (wide, narrow) = (
        |number: Option<u32>| json!(number.unwrap_or(NO_VAL)),
        |number: Option<u32>| json!(number.unwrap_or(NO_VAL16)),
    );
    let memory = |unit| job.memory.filter(|memory| memory.per == unit).map(|memory| memory.megabytes);
    // For each CPU, Slurm sets the highest bit.
    let flagged = memory(MemoryUnit::Cpu).map_or(NO_VAL64, |megabytes| megabytes as f64 + NO_VAL64 / 2.0);
    let shared = |sharing| match sharing {
        Sharing::Default => NO_VAL16,
        Sharing::Exclusive => 0,
        Sharing::Oversubscribe => 1,
        Sharing::ExclusiveUser => 2,
    };
    let fields = [
        ("name", json!(job.name)),
        ("comment", json!(job.comment)),
        ("admin_comment", json!(job.admin_comment)),
        ("account", json!(job.account)),
        ("qos", json!(job.qos)),
        ("wckey", json!(job.wckey)),
        ("mail_user", json!(job.mail_user)),
        ("work_dir", json!(job.work_dir)),
        ("std_in", json!(job.stdin)),
        ("std_out", json!(job.stdout)),
        ("std_err", json!(job.stderr)),
        ("partition", json!(joined(&job.partitions, ""))),
        ("reservation", json!(joined(&job.reservations, ""))),
        ("features", json!(joined(&job.constraint, ""))),
        ("licenses", json!(joined(&job.licenses, ""))),
        ("req_nodes", json!(joined(&job.required_nodes, ""))),
        ("exc_nodes", json!(joined(&job.excluded_nodes, ""))),
        ("gres", json!(joined(&job.gres_per_node, "gres/"))),
        ("tres_per_node", json!(joined(&job.gres_per_node, "gres/"))),
        ("tres_per_job", json!(joined(&job.gres_per_job, "gres/"))),
        ("tres_per_task", json!(joined(&job.gres_per_task, "gres/"))),
        ("dependency", json!(job.dependency.as_ref().map(ToString::to_string))),
        ("begin_time", json!(job.begin.map_or(0, Timestamp::seconds))),
        ("time_limit", wide(job.time_limit.map(|limit| limit.0))),
        ("time_min", wide(job.time_min.map(|limit| limit.0))),
        ("priority", wide(job.priority)),
        ("nice", json!(job.nice.map_or(NO_VAL.into(), |nice| NICE_OFFSET + i64::from(nice)))),
        ("site_factor", json!(job.site_factor.map_or(NO_VAL.into(), i64::from))),
        ("min_nodes", wide(job.min_nodes)),
        ("max_nodes", wide(job.max_nodes)),
        ("num_tasks", wide(job.tasks)),
        ("ntasks_per_node", narrow(job.tasks_per_node)),
        ("cpus_per_task", narrow(job.cpus_per_task)),
        ("pn_min_cpus", narrow(job.min_cpus_per_node)),
        ("requeue", narrow(job.requeue.map(u32::from))),
        ("shared", narrow(job.sharing.map(shared))),
        ("min_mem_per_node", json!(memory(MemoryUnit::Node))),
        ("min_mem_per_cpu", json!(memory(MemoryUnit::Cpu))),
        ("pn_min_memory", memory(MemoryUnit::Node).map_or(json!(flagged), Value::from)),
    ];
    fields.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// Takes one field that the script has changed.
pub fn set(job: &mut JobChanges, name: &str, value: &Value) -> Result<()> {
    let text = value.as_str().map(String::from).or_else(|| value.as_number().map(ToString::to_string));
    let number =
        || text.as_ref().map(|text| text.trim().parse::<f64>().context("expected a number")).transpose();
    let count = |unset: u32| {
        anyhow::Ok(number()?.map(|number| number as u32).filter(|count| ![unset, NO_VAL].contains(count)))
    };
    let signed = |offset: i64| {
        anyhow::Ok(number()?.filter(|own| *own != f64::from(NO_VAL)).map(|own| (own - offset as f64) as i32))
    };
    let memory = |per| {
        anyhow::Ok(
            number()?.filter(|own| *own < NO_VAL64 / 2.0).map(|own| Memory { megabytes: own as u64, per }),
        )
    };
    let given = text.as_deref().filter(|text| !text.is_empty());
    let names = || given.and_then(|text| replacement(text.split(',').map(Into::into).collect()));
    let nodes = || anyhow::Ok(given.map(hostlist::expand).transpose()?.and_then(replacement));
    let bare = |text: &str| text.replace("gres/", "").replace("gres:", "").replace('=', ":");
    let gres =
        || anyhow::Ok(given.map(|text| Gres::parse_list(&bare(text))).transpose()?.and_then(replacement));
    match name {
        "name" => job.name = text,
        "comment" => job.comment = text,
        "admin_comment" => job.admin_comment = text,
        "account" => job.account = text,
        "qos" => job.qos = text,
        "wckey" => job.wckey = text,
        "mail_user" => job.mail_user = text,
        "work_dir" => job.work_dir = text,
        "std_in" => job.stdin = text,
        "std_out" => job.stdout = text,
        "std_err" => job.stderr = text,
        "partition" => job.partitions = names(),
        "reservation" => job.reservations = names(),
        "features" => {
            job.constraint = given.map(str::parse).transpose()?.and_then(|own| replacement(vec![own]))
        }
        "licenses" => {
            job.licenses = given.map(str::parse).transpose()?.and_then(|own| replacement(vec![own]))
        }
        "req_nodes" => job.required_nodes = nodes()?,
        "exc_nodes" => job.excluded_nodes = nodes()?,
        "gres" | "tres_per_node" => job.gres_per_node = gres()?,
        "tres_per_job" => job.gres_per_job = gres()?,
        "tres_per_task" => job.gres_per_task = gres()?,
        "dependency" => job.dependency = given.map(str::parse).transpose()?,
        "begin_time" => job.begin = count(0)?.map(|seconds| Timestamp::from_seconds(seconds.into())),
        "time_limit" => job.time_limit = count(NO_VAL)?.map(TimeLimit),
        "time_min" => job.time_min = count(NO_VAL)?.map(TimeLimit),
        "priority" => job.priority = count(NO_VAL)?,
        "nice" => job.nice = signed(NICE_OFFSET)?,
        "site_factor" => job.site_factor = signed(0)?,
        "min_nodes" => job.min_nodes = count(NO_VAL)?,
        "max_nodes" => job.max_nodes = count(NO_VAL)?,
        "num_tasks" => job.tasks = count(NO_VAL)?,
        "ntasks_per_node" => job.tasks_per_node = count(NO_VAL16)?,
        "cpus_per_task" => job.cpus_per_task = count(NO_VAL16)?,
        "pn_min_cpus" => job.min_cpus_per_node = count(NO_VAL16)?,
        "requeue" => job.requeue = count(NO_VAL16)?.map(|flag| flag != 0),
        "shared" => {
            let choices = [Sharing::Exclusive, Sharing::Oversubscribe, Sharing::ExclusiveUser];
            job.sharing = count(NO_VAL16)?
                .map(|at| choices.get(at as usize).copied().context("expected 0, 1 or 2"))
                .transpose()?;
        }
        "min_mem_per_node" | "pn_min_memory" => job.memory = memory(MemoryUnit::Node)?,
        "min_mem_per_cpu" => job.memory = memory(MemoryUnit::Cpu)?,
        _ => bail!("Sluice lets no rule set that"),
    }
    Ok(())
}
