//! Steps that are running.

use serde::Serialize;
use sluice_model::ids::{JobId, StepId};
use sluice_model::job::ArrayPart;
use sluice_model::step::StepView;
use sluice_model::time::{TimeLimit, Timestamp};

use super::Document;
use super::value::{List, Number, Text};
use crate::format::{job, step as text};

/// The `task_id` of a job that is not in an array.
const NO_TASK: u32 = u32::MAX - 1;

pub fn steps(steps: &[StepView], cluster: &str, now: Timestamp) -> Document<impl Serialize> {
    let each = steps.iter().map(move |view| step(view, cluster));
    Document::new(object! { steps: List(each), last_update: Number::time(Some(now)) })
}

pub fn jobs_on_node(jobs: &[JobId]) -> Document<impl Serialize> {
    Document::new(object! { jobs: List(jobs.iter().map(|job| object! { job_id: job.0 })) })
}

pub fn steps_on_node(steps: &[StepView]) -> Document<impl Serialize> {
    let each = steps
        .iter()
        .map(|view| object! { job_id: view.record.attempt.job.0, step_id: Text(view.record.step) });
    Document::new(object! { steps: List(each) })
}

pub struct Process {
    pub pid: u32,
    pub job: JobId,
    pub step: StepId,
    /// For a task: its rank on its node, and in its step.
    pub ranks: Option<(u32, u32)>,
}

pub fn processes(processes: &[Process]) -> Document<impl Serialize> {
    let each = processes.iter().map(|process| {
        object! {
            global_task_id: Number::or_unset(process.ranks.map(|ranks| ranks.1)),
            local_task_id: Number::or_unset(process.ranks.map(|ranks| ranks.0)),
            job_id: process.job.0,
            pid: process.pid,
            step_id: Text(process.step),
        }
    });
    Document::new(object! { pids: List(each) })
}

/// No frequency can be asked for. These are Slurm's two ways of saying that none was.
pub(super) fn frequency(step: StepId) -> Number {
    if step == StepId::Batch { Number::ZERO } else { Number::UNSET }
}

fn step(view: &StepView, cluster: &str) -> impl Serialize {
    let (record, asked, array) = (&view.record, &view.resources, view.array.as_ref());
    let (origin, frequency) = (record.origin.as_ref(), frequency(record.step));
    object! {
        array: object! {
            job_id: array.map_or(0, |part| part.array.0),
            task_id: array.and_then(ArrayPart::index).unwrap_or(NO_TASK),
        },
        cluster: cluster,
        container: "",
        container_id: "",
        container_type: "",
        cpu: object! { frequency: object! { min: frequency, max: frequency, governor: frequency } },
        tres: object! {
            per: object! {
                cpu: Text(job::cpus_per_tres(asked)),
                memory: Text(job::memory_per_tres(asked)),
                step: Text(text::tres_per_step(view)),
                node: Text(job::gres_request(&asked.gres_per_node)),
                socket: Text(job::gres_request(&asked.gres_per_socket)),
                task: Text(job::tres_per_task(asked)),
            },
            allocation: text::held_tres(record),
            binding: Text(job::tres_binding(asked)),
            frequency: "",
        },
        name: &record.name,
        network: "",
        nodes: &record.node_list,
        number_cpus: text::cpus(record),
        number_tasks: record.tasks,
        partition: &view.partition,
        reserved_ports: Text(&view.ports),
        time: object! {
            running: Number::of(view.run_seconds),
            start: Number::time(Some(record.start)),
            limit: Number::minutes(record.time_limit.unwrap_or(TimeLimit::UNLIMITED)),
        },
        srun: object! {
            host: origin.map_or("", |origin| &origin.host),
            pid: origin.map_or(0, |origin| origin.pid),
        },
        state: [record.state.name()],
        sluid: "",
        id: text::raw_id(record),
        stderr: "",
        stdin: "",
        stdout: "",
        stdin_expanded: "",
        stdout_expanded: "",
        stderr_expanded: "",
        submit_line: origin.map_or("", |origin| &origin.submit_line),
        task: object! { distribution: text::distribution(record) },
        user: &view.user,
    }
}
