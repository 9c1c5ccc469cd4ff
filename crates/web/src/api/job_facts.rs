//! A job in one shape, whether the controller or the history tells of it.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Serialize;
use sluice_model::access::Action;
use sluice_model::accounting::{AttemptRecord, HistoryEntry, StepRecord};
use sluice_model::file_pattern::{PatternValues, StandardFiles};
use sluice_model::ids::{JobId, Uid};
use sluice_model::job::ArrayPart;
use sluice_model::reason::Reason;
use sluice_model::time::Timestamp;
use sluice_model::tres::{GPU, Tres};
use sluice_model::view::JobView;

use crate::call::Call;

const MAX_STEPS: usize = 200;

#[derive(Serialize, JsonSchema)]
pub struct Row {
    id: u32,
    /// As squeue shows it, such as `7_3`.
    label: String,
    name: String,
    pub user: String,
    account: Option<String>,
    partition: String,
    state: &'static str,
    reason: Option<String>,
    nodes: String,
    gpus: u64,
    cpus: u64,
    submitted: i64,
    /// For a job that waits, when it is expected to.
    start: Option<i64>,
    run_seconds: u64,
    limit_seconds: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct Run {
    state: &'static str,
    submitted: i64,
    eligible: Option<i64>,
    start: Option<i64>,
    end: Option<i64>,
    nodes: String,
    note: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Step {
    id: String,
    name: String,
    state: &'static str,
    start: i64,
    end: Option<i64>,
    nodes: String,
    exit: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Facts {
    #[serde(flatten)]
    pub row: Row,
    #[serde(skip)]
    pub uid: Uid,
    /// False once the controller has forgotten it.
    is_in_queue: bool,
    may_control: bool,
    may_read_output: bool,
    qos: Option<String>,
    resources: String,
    exit: String,
    note: Option<String>,
    work_dir: String,
    image: Option<String>,
    datasets: Vec<String>,
    pub output_file: Option<String>,
    pub error_file: Option<String>,
    /// One for each attempt, and for each size of it.
    runs: Vec<Run>,
    /// The last 200.
    steps: Vec<Step>,
}

fn label(id: JobId, array: Option<&ArrayPart>) -> String {
    array.map_or_else(|| id.to_string(), ToString::to_string)
}

fn held_or_asked<'a>(allocated: &'a Tres, requested: &'a Tres) -> &'a Tres {
    if allocated.nodes > 0 { allocated } else { requested }
}

impl Row {
    pub fn of_view(job: &JobView) -> Self {
        let detail = job.detail.as_deref();
        Self {
            id: job.id.0,
            label: label(job.id, job.array.as_ref()),
            name: job.name.clone(),
            user: job.user.clone(),
            account: detail.and_then(|own| own.spec.account.as_deref()).map(Into::into),
            partition: job.partition.clone(),
            state: job.state.name(),
            reason: (job.reason != Reason::None).then(|| job.reason.with(&job.reason_suffix).to_string()),
            nodes: job.node_list.clone(),
            gpus: detail.map_or(0, |own| held_or_asked(&own.allocated, &own.requested).get(GPU)),
            cpus: job.cpu_count.into(),
            submitted: job.submitted.seconds(),
            start: job.start.map(Timestamp::seconds),
            run_seconds: job.run_seconds,
            limit_seconds: job.time_limit.seconds(),
        }
    }

    pub fn of_record(job: &AttemptRecord, now: Timestamp) -> Self {
        let tres = held_or_asked(&job.allocated, &job.requested);
        Self {
            id: job.attempt.job.0,
            label: label(job.attempt.job, job.array.as_ref()),
            name: job.spec.name.clone(),
            user: job.owner.user.clone(),
            account: job.spec.account.as_deref().map(Into::into),
            partition: job.partition.clone(),
            state: job.state.name(),
            reason: None,
            nodes: job.node_list.clone(),
            gpus: tres.get(GPU),
            cpus: tres.cpus,
            submitted: job.submitted.seconds(),
            start: job.start.map(Timestamp::seconds),
            run_seconds: job.run_time(None, now, None).elapsed,
            limit_seconds: job.time_limit.seconds(),
        }
    }
}

fn run(HistoryEntry { attempt: job, .. }: &HistoryEntry) -> Run {
    let [eligible, start, end] = [job.eligible, job.start, job.end].map(|time| time.map(Timestamp::seconds));
    Run {
        state: job.state.name(),
        submitted: job.submitted.seconds(),
        eligible,
        start,
        end,
        nodes: job.node_list.clone(),
        note: job.system_comment.clone(),
    }
}

fn step(own: &StepRecord) -> Step {
    Step {
        id: own.step.to_string(),
        name: own.name.clone(),
        state: own.state.name(),
        start: own.start.seconds(),
        end: own.end.map(Timestamp::seconds),
        nodes: own.node_list.clone(),
        exit: own.exit.to_string(),
    }
}

impl Facts {
    pub fn new(view: Option<&JobView>, runs: &[HistoryEntry], call: &Call) -> Option<Self> {
        let (row, uid, spec, array, tres, exit, note, restarts, node) =
            match view.and_then(|view| Some((view, view.detail.as_deref()?))) {
                Some((view, own)) => {
                    let (tres, node) = (
                        held_or_asked(&own.allocated, &own.requested),
                        own.allocation.shares.first().map(|share| share.node.clone()),
                    );
                    (
                        Row::of_view(view),
                        view.uid,
                        &own.spec,
                        &view.array,
                        tres,
                        own.exit,
                        &own.system_comment,
                        own.restarts,
                        node,
                    )
                }
                None => {
                    let own = &runs.last()?.attempt;
                    let (tres, node) = (
                        held_or_asked(&own.allocated, &own.requested),
                        sluice_model::hostlist::expand(&own.node_list)
                            .ok()
                            .and_then(|all| all.into_iter().next()),
                    );
                    (
                        Row::of_record(own, SystemTime::now().into()),
                        own.owner.uid,
                        &own.spec,
                        &own.array,
                        tres,
                        own.exit,
                        &own.system_comment,
                        own.attempt.number,
                        node,
                    )
                }
            };
        let array = array.as_ref().map(|part| (part.array, part.index()));
        let values = PatternValues {
            job: JobId(row.id),
            array,
            name: &row.name,
            user: &row.user,
            node: node.as_deref(),
            restarts,
        };
        let (output_file, error_file) = spec
            .holder
            .is_none()
            .then(|| StandardFiles::expanded(spec, &values))
            .map(|files| (files.output, files.error))
            .unzip();
        let steps = Vec::from_iter(runs.iter().flat_map(|run| &run.steps));
        Some(Self {
            is_in_queue: view.is_some(),
            may_control: call.may(Action::ControlJobOf(uid))
                || call.may(Action::Coordinate(spec.account.as_deref())),
            may_read_output: call.may(Action::ReadOutputOf(uid)),
            qos: spec.qos.as_deref().map(Into::into),
            resources: tres.to_string(),
            exit: exit.to_string(),
            note: note.clone(),
            work_dir: spec.work_dir.to_string(),
            image: spec.image.as_deref().map(Into::into),
            datasets: spec.resources.datasets.iter().map(|own| own.title()).collect(),
            runs: runs.iter().map(run).collect(),
            steps: steps[steps.len().saturating_sub(MAX_STEPS)..].iter().copied().map(step).collect(),
            row,
            uid,
            output_file,
            error_file,
        })
    }
}
