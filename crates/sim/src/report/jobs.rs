//! A row for each job of each replay. It can be replayed in its turn.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use sluice_model::time::Timestamp;

use super::Run;
use crate::replay::Fate;
use crate::trace::Trace;

/// Times are in seconds, on the trace's own clock.
#[derive(Default, Serialize)]
struct Row<'a> {
    config: &'a str,
    job: &'a str,
    user: &'a str,
    account: &'a str,
    state: String,
    submit: Option<f64>,
    start: Option<f64>,
    end: Option<f64>,
    wait: Option<f64>,
    run: Option<f64>,
    limit: Option<f64>,
    bounded_slowdown: Option<f64>,
    nodes: Option<u64>,
    cpus: Option<u64>,
    gpus: Option<u64>,
    preemptions: u32,
    node_list: &'a str,
    cause: Option<String>,
}

const SKIPPED: &str = "SKIPPED";

pub fn write_jobs(file: &Path, trace: &Trace, runs: &[Run]) -> Result<()> {
    let seconds = |time: Timestamp| time.0 as f64 / 1000.0;
    let mut writer = csv::Writer::from_path(file)?;
    for (summary, history) in runs {
        for ((job, member), outcome) in trace.jobs.iter().zip(&history.members).zip(&history.outcomes) {
            let size = outcome.first_start.map(|_| outcome.size);
            let (state, end) = match outcome.fate {
                Fate::Ended(state, end) => (state.to_string(), Some(end)),
                _ => (SKIPPED.into(), None),
            };
            writer.serialize(Row {
                config: &summary.config,
                job: &job.id,
                user: &member.owner.user,
                account: &member.account,
                state,
                submit: outcome.submit.map(seconds),
                start: outcome.first_start.map(seconds),
                end: end.map(seconds),
                wait: outcome.wait().map(|wait| wait.as_secs_f64()),
                run: end.map(|_| outcome.last_run.as_secs_f64()),
                limit: job.limit.map(|limit| limit.as_secs_f64()),
                bounded_slowdown: outcome.bounded_slowdown(),
                nodes: size.map(|size| size.nodes),
                cpus: size.map(|size| size.cpus),
                gpus: size.map(|size| size.gpus),
                preemptions: outcome.interruptions,
                node_list: &outcome.node_list,
                cause: outcome.fate.cause(),
            })?;
        }
        for row in &trace.unusable {
            let (config, state, cause) = (&summary.config, SKIPPED.into(), Some(row.cause.into()));
            writer.serialize(Row { config, job: &row.id, state, cause, ..Row::default() })?;
        }
    }
    Ok(writer.flush()?)
}
