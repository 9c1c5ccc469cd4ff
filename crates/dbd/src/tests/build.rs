//! Records for tests. Times are in seconds.

use std::sync::Arc;

use sluice_model::accounting::{AttemptRecord, HistoryQuery, LedgerEntry, StepRecord};
use sluice_model::ids::{AttemptId, JobId, JobRef, StepId, Uid};
use sluice_model::job::{ArrayPart, ArrayTasks, JobState, Owner};
use sluice_model::spec::JobSpec;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::Tres;

pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_seconds(1_800_000_000 + seconds)
}

/// Waits for two GPUs of any type.
pub fn job(id: u32, submitted: i64) -> AttemptRecord {
    let mut requested = Tres { cpus: 4, memory_mb: 8192, nodes: 1, ..Tres::default() };
    requested.add_gpus(None, 2);
    AttemptRecord {
        attempt: AttemptId { job: JobId(id), number: 0 },
        created: at(submitted),
        gpu_worth: Vec::new(),
        usage_factor_millionths: None,
        array: None,
        owner: Owner { uid: Uid(1000), ..Owner::default() },
        spec: Arc::new(JobSpec {
            name: format!("job{id}"),
            qos: Some("normal".into()),
            ..JobSpec::default()
        }),
        partition: "training".into(),
        state: JobState::Pending,
        reason: Default::default(),
        priority: 1,
        exit: Default::default(),
        cancelled_by: None,
        failed_node: None,
        system_comment: None,
        time_limit: TimeLimit(60),
        submitted: at(submitted),
        eligible: Some(at(submitted)),
        start: None,
        end: None,
        suspended_ms: 0,
        suspended_at: None,
        node_list: String::new(),
        requested,
        allocated: Tres::default(),
        derived_exit: Default::default(),
        het: None,
        earlier_sizes: Vec::new(),
        association: None,
        qos: None,
    }
}

pub fn running(job: AttemptRecord, start: i64) -> AttemptRecord {
    let mut allocated = Tres { named: Vec::new(), ..job.requested };
    allocated.add_gpus(Some("h100"), 2);
    AttemptRecord {
        state: JobState::Running,
        start: Some(at(start)),
        node_list: "dgx[01-02]".into(),
        allocated,
        ..job
    }
}

pub fn ran(job: AttemptRecord, start: i64, end: i64) -> AttemptRecord {
    AttemptRecord { state: JobState::Completed, end: Some(at(end)), ..running(job, start) }
}

pub fn in_array(job: AttemptRecord, array: u32, tasks: ArrayTasks) -> AttemptRecord {
    AttemptRecord { array: Some(ArrayPart { array: JobId(array), tasks, throttle: None }), ..job }
}

pub fn step(job: &AttemptRecord, step: StepId) -> StepRecord {
    StepRecord {
        attempt: job.attempt,
        created: job.created,
        step,
        name: step.to_string(),
        state: job.state,
        exit: job.exit,
        start: job.start.unwrap(),
        end: job.end,
        node_list: "dgx01".into(),
        tasks: 1,
        allocated: job.allocated.clone(),
        usage: None,
        cancelled_by: None,
        distribution: None,
        origin: None,
        suspended_before_ms: 0,
        suspended_by_end_ms: None,
        time_limit: None,
    }
}

/// With a batch step for each attempt that has started.
pub fn entry(sequence: u64, attempts: impl IntoIterator<Item = AttemptRecord>) -> LedgerEntry {
    let attempts = Vec::from_iter(attempts);
    let steps =
        attempts.iter().filter(|job| job.start.is_some()).map(|job| step(job, StepId::Batch)).collect();
    LedgerEntry { sequence, attempts, steps, ..LedgerEntry::default() }
}

pub fn everything() -> HistoryQuery {
    HistoryQuery { steps: true, ..HistoryQuery::default() }
}

pub fn window(from: i64, until: i64) -> HistoryQuery {
    HistoryQuery { from: Some(at(from)), until: Some(at(until)), ..everything() }
}

pub fn naming(jobs: &str) -> HistoryQuery {
    let mut query = everything();
    query.filter.jobs = JobRef::parse_list(jobs).unwrap();
    query
}
