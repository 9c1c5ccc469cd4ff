//! Jobs and their steps as accounting has them.

use std::cell::RefCell;
use std::fmt::Display;

use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};
use sluice_model::accounting::{AttemptRecord, HistoryEntry, StepRecord};
use sluice_model::hostlist;
use sluice_model::ids::{StepId, Uid};
use sluice_model::job::{ArrayPart, JobState};
use sluice_model::resources::{Memory, MemoryUnit};
use sluice_model::time::{TimeLimit, Timestamp};

use super::value::{List, NO_ITEMS, Number, exit_code, flags, merged, or_empty, seconds};
use super::{Document, job, step, tres};
use crate::format::{self, record, user_name};

/// What is the same for every job.
pub struct HistoryScene<'a> {
    pub now: Timestamp,
    /// The window that times are cut to.
    pub cut_to: Option<(Timestamp, Timestamp)>,
    /// `AccountingStorageTRES`; `None` shows every resource.
    pub tracked_gres: Option<&'a [String]>,
    /// Without them, a job's steps still count towards its CPU time.
    pub with_steps: bool,
}

/// Takes each entry only when the one before is written. An error leaves the document unfinished.
pub fn history<E: Display>(
    entries: impl Iterator<Item = Result<HistoryEntry, E>>,
    scene: &HistoryScene<'_>,
) -> Document<impl Serialize> {
    Document::new(object! { jobs: Entries { entries: RefCell::new(entries), scene } })
}

struct Entries<'a, I> {
    entries: RefCell<I>,
    scene: &'a HistoryScene<'a>,
}

impl<E: Display, I: Iterator<Item = Result<HistoryEntry, E>>> Serialize for Entries<'_, I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        for entry in &mut *self.entries.borrow_mut() {
            let entry = entry.map_err(|why| S::Error::custom(format_args!("{why:#}")))?;
            let (job, scene) = (&entry.attempt, self.scene);
            let what = merged(identity(&entry), outcome(&entry, scene));
            list.serialize_element(&merged(what, merged(request(job, scene), script(job))))?;
        }
        list.end()
    }
}

fn identity(entry: &HistoryEntry) -> impl Serialize {
    let (job, spec, array) = (&entry.attempt, &entry.attempt.spec, entry.attempt.array.as_ref());
    let folded = array.filter(|part| part.index().is_none());
    object! {
        account: or_empty(&spec.account),
        array: object! {
            job_id: array.map_or(0, |part| part.array.0),
            limits: object! {
                max: object! { running: object! { tasks: folded.and_then(|part| part.throttle).unwrap_or(0) } },
            },
            task_id: Number::or_unset(array.and_then(ArrayPart::index)),
            task: folded.map(ArrayPart::task_text).unwrap_or_default(),
        },
        association: object! { account: "", cluster: &entry.cluster, partition: "", user: "", id: job.association.unwrap_or_default().0 },
        cluster: &entry.cluster,
        comment: object! {
            administrator: or_empty(&spec.admin_comment),
            job: or_empty(&spec.comment),
            system: or_empty(&job.system_comment),
        },
        group: &job.owner.group,
        het: object! {
            job_id: job.het.map_or(0, |part| part.leader.0),
            job_offset: Number::or_unset(job.het.map(|part| part.offset)),
        },
        job_id: job.attempt.job.0,
        name: &spec.name,
        partition: &job.partition,
        qos: or_empty(&spec.qos),
        user: &job.owner.user,
        wckey: object! { wckey: or_empty(&spec.wckey), flags: NO_ITEMS },
        block: "",
        container: or_empty(&spec.image),
        extra: "",
        licenses: crate::format::job::licenses(&spec.resources),
        mcs: object! { label: "" },
        original_sluid: "",
        qosreq: "",
        reservation: object! {
            id: spec.reservation.as_ref().map_or(0, |own| own.id),
            name: spec.reservation.as_ref().map_or("", |own| &own.name),
            requested: spec.resources.reservations.join(","),
        },
        script: "",
        segment_size: spec.resources.segment_size.unwrap_or(0),
        sluid: "",
        used_gres: "",
    }
}

fn name_of(user: Option<Uid>) -> String {
    user.map(|uid| user_name(uid).to_string()).unwrap_or_default()
}

fn cpu_times(steps: &[StepRecord]) -> impl Serialize + use<> {
    let (user, system) = steps.iter().filter_map(|step| step.usage).fold((0u64, 0u64), |sums, usage| {
        (sums.0.saturating_add(usage.user_cpu_us), sums.1.saturating_add(usage.system_cpu_us))
    });
    let split = |time: u64| object! { seconds: time / 1_000_000, microseconds: time % 1_000_000 };
    object! { system: split(system), total: split(user.saturating_add(system)), user: split(user) }
}

fn outcome<'a>(entry: &'a HistoryEntry, scene: &'a HistoryScene<'a>) -> impl Serialize {
    let job = &entry.attempt;
    let run = job.run_time(None, scene.now, scene.cut_to);
    let has_limit = job.spec.time_limit.is_some() || job.start.is_some();
    object! {
        derived_exit_code: exit_code(job.derived_exit),
        exit_code: exit_code(job.exit),
        failed_node: or_empty(&job.failed_node),
        flags: flags([(job.start.is_some(), "STARTED_ON_SCHEDULE"), (true, "START_RECEIVED")]),
        hold: job.state == JobState::Pending && job.priority == 0,
        kill_request_user: name_of(job.cancelled_by),
        priority: Number::of(job.priority),
        restart_cnt: job.attempt.number,
        state: object! { current: [job.state.name()], reason: job.recorded_reason().name() },
        time: merged(cpu_times(&entry.steps), object! {
            elapsed: run.elapsed,
            eligible: seconds(job.eligible),
            end: seconds(run.end),
            planned: Number::of(job.planned_seconds(scene.now)),
            start: seconds(run.start),
            submission: seconds(Some(job.submitted)),
            suspended: run.suspended,
            limit: if has_limit { Number::minutes(job.time_limit) } else { Number::UNSET },
        }),
        steps: List(entry.steps.iter().filter(|_| scene.with_steps).map(|own| step(job, own, scene))),
    }
}

/// A default is not recorded as such, but shows in the memory that the job was taken to ask for.
fn memory(job: &AttemptRecord) -> Memory {
    let Some(memory) = job.spec.resources.memory else {
        let (total, cpus) = (job.requested.memory_mb, job.requested.cpus.max(1));
        return match total % cpus {
            0 => Memory { megabytes: total / cpus, per: MemoryUnit::Cpu },
            _ => Memory { megabytes: total / job.requested.nodes.max(1), per: MemoryUnit::Node },
        };
    };
    memory
}

fn request<'a>(job: &'a AttemptRecord, scene: &HistoryScene<'a>) -> impl Serialize {
    let (asked, memory) = (&job.spec.resources, job::memory(memory(job)));
    object! {
        allocation_nodes: job.allocated.nodes,
        constraints: asked.constraint.as_ref().map(ToString::to_string).unwrap_or_default(),
        exclusive: record::exclusive(asked),
        nodes: record::node_list(job),
        oversubscribe: format::job::oversubscribe(asked),
        required: object! { CPUs: job.requested.cpus, memory_per_cpu: memory.0, memory_per_node: memory.1 },
        tres: object! {
            allocated: tres::amounts(&job.allocated, scene.tracked_gres, false),
            requested: tres::amounts(&job.requested, scene.tracked_gres, false),
        },
    }
}

fn script(job: &AttemptRecord) -> impl Serialize {
    let [patterns, paths] = [false, true].map(|expand| record::files(job, None, expand));
    object! {
        stdin: patterns.input,
        stdout: patterns.output,
        stderr: patterns.error,
        stdin_expanded: paths.input,
        stdout_expanded: paths.output,
        stderr_expanded: paths.error,
        submit_line: &job.spec.submit_line,
        working_directory: &job.spec.work_dir,
    }
}

fn step<'a>(job: &AttemptRecord, step: &'a StepRecord, scene: &HistoryScene<'a>) -> impl Serialize {
    let run = job.run_time(Some(step), scene.now, scene.cut_to);
    let (nodes, frequency) =
        (hostlist::expand(&step.node_list).unwrap_or_default(), step::frequency(step.step));
    object! {
        time: merged(cpu_times(std::slice::from_ref(step)), object! {
            elapsed: run.elapsed,
            end: Number::time(run.end),
            start: Number::time(run.start),
            suspended: run.suspended,
            limit: Number::minutes(step.time_limit.unwrap_or(TimeLimit::UNLIMITED)),
        }),
        exit_code: exit_code(step.exit),
        tres: merged(tres::usage(step.statistics(), &nodes), object! {
            allocated: tres::amounts(&step.allocated, scene.tracked_gres, true),
        }),
        nodes: object! { count: nodes.len(), range: &step.node_list, list: nodes },
        tasks: object! { count: step.tasks },
        CPU: object! {
            requested_frequency: object! { min: frequency, max: frequency },
            governor: if step.step == StepId::Batch { "0" } else { "Unknown" },
        },
        kill_request_user: name_of(step.cancelled_by),
        state: [job.state_of(step).name()],
        statistics: object! { CPU: object! { actual_frequency: 0 }, energy: object! { consumed: Number::ZERO } },
        step: object! {
            id: format::step::raw_id(step),
            name: &step.name,
            stderr: "",
            stdin: "",
            stdout: "",
            stderr_expanded: "",
            stdin_expanded: "",
            stdout_expanded: "",
        },
        submit_line: step.origin.as_ref().map_or("", |origin| &origin.submit_line),
        task: object! { distribution: format::step::distribution(step) },
    }
}
