//! An explanation for programs. Times are Unix seconds.

use serde_json::{Map, Value, json};
use sluice_model::explanation::{Cause, Explanation, JobAhead, NodeGroup, Remedy};
use sluice_model::time::Timestamp;

pub fn of(explanation: &Explanation) -> Value {
    let Explanation { job, causes, expected_start, remedies, is_complete } = explanation;
    let remedy = |Remedy { change, command, preempts }: &Remedy| json!({ "change": change, "command": command, "preempts": preempts });
    json!({
        "job_id": job.id.0,
        "job": super::job_name(explanation),
        "name": job.name,
        "user": job.user,
        "state": job.state.name(),
        "reason": job.reason.with(&job.reason_suffix),
        "priority": job.priority,
        "causes": causes.iter().map(cause).collect::<Vec<_>>(),
        "expected_start": expected_start.map(Timestamp::seconds),
        "remedies": remedies.iter().map(remedy).collect::<Vec<_>>(),
        "all_changes_tried": is_complete,
    })
}

fn cause(cause: &Cause) -> Value {
    let numbers: Map<_, _> =
        cause.numbers.iter().map(|number| (number.name.clone(), number.count.into())).collect();
    let group = |NodeGroup { condition, count, names }: &NodeGroup| json!({ "condition": condition, "count": count, "names": names });
    let ahead = |JobAhead { id, user, priority, nodes, expected_start }: &JobAhead| {
        let expected_start = expected_start.map(Timestamp::seconds);
        json!({ "job_id": id.0, "user": user, "priority": priority, "nodes": nodes, "expected_start": expected_start })
    };
    json!({
        "reason": cause.reason,
        "partition": cause.partition,
        "text": cause.text,
        "numbers": numbers,
        "until": cause.until.map(Timestamp::seconds),
        "nodes": cause.nodes.iter().map(group).collect::<Vec<_>>(),
        "jobs_ahead": cause.jobs_ahead,
        "first_ahead": cause.first_ahead.iter().map(ahead).collect::<Vec<_>>(),
    })
}
