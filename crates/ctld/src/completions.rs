//! `jobcomp/elasticsearch`: a document for each finished attempt, stored with its end and kept until it is taken.
//!
//! A document has a fixed id and is only ever created, so one that is sent twice is there once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use sluice_model::accounting::AttemptRecord;
use sluice_model::time::Timestamp;

use crate::handle::Handle;
use crate::storage::Storage;

const BATCH: u32 = 500;
const PACE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 16 << 20;
const CONFLICT: u16 = 409;

pub fn id(cluster: &str, job: &AttemptRecord) -> String {
    format!("{cluster}-{}-{}-{}", job.created.0, job.attempt.job, job.attempt.number)
}

/// With the names that Slurm gives the fields.
pub fn document(cluster: &str, job: &AttemptRecord) -> Value {
    let date = |time: Timestamp| {
        Some(jiff::Timestamp::from_second(time.seconds()).ok()?.strftime("%FT%T").to_string())
    };
    let (spec, ran, array) = (&job.spec, job.start.zip(job.end), job.array.as_ref());
    let elapsed =
        ran.map_or(0, |(start, end)| end.whole_seconds_since(start).saturating_sub(job.suspended_ms / 1000));
    let mut document = json!({
        "jobid": job.attempt.job.0, "cluster": cluster, "job_name": spec.name,
        "username": job.owner.user, "user_id": job.owner.uid.0, "groupname": job.owner.group, "group_id": job.owner.gid.0,
        "@submit": date(job.submitted), "@eligible": job.eligible.and_then(date),
        "@start": job.start.or(job.end).and_then(date), "@end": job.end.and_then(date),
        "@queue_wait": job.start.zip(job.eligible).map(|(start, eligible)| start.whole_seconds_since(eligible)),
        "elapsed": elapsed, "time_limit": job.time_limit.seconds(), "partition": job.partition,
        "alloc_node": *spec.submit_host, "nodes": job.node_list,
        "total_cpus": job.allocated.cpus, "total_nodes": job.allocated.nodes,
        "cpu_hours": job.allocated.cpus as f64 * elapsed as f64 / 3600.0,
        "state": job.state.name(), "exit_code": job.exit.to_string(), "derived_ec": job.derived_exit.to_string(),
    });
    let rest = json!({
        "tres_req": job.requested.to_string(), "tres_alloc": job.allocated.to_string(),
        "account": spec.account.as_deref(), "qos": spec.qos.as_deref(), "wc_key": spec.wckey.as_deref(),
        "work_dir": *spec.work_dir, "std_in": spec.stdin.as_deref(), "std_out": spec.stdout.as_deref(), "std_err": spec.stderr.as_deref(),
        "ntasks": spec.resources.tasks, "ntasks_per_node": spec.resources.tasks_per_node, "cpus_per_task": spec.resources.cpus_per_task,
        "array_job_id": array.map(|part| part.array.0), "array_task_id": array.and_then(|part| part.index()),
        "het_job_id": job.het.map(|het| het.leader.0), "het_job_offset": job.het.map(|het| het.offset),
        "reservation_name": spec.reservation.as_ref().map(|own| &own.name), "container": spec.image.as_deref(),
        "failed_node": job.failed_node, "restart_cnt": job.attempt.number,
    });
    if let (Value::Object(fields), Value::Object(rest)) = (&mut document, rest) {
        fields.extend(rest);
        fields.retain(|_, value| !value.is_null());
    }
    document
}

#[derive(Deserialize)]
struct Reply {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    create: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    #[serde(default)]
    error: Value,
}

/// Runs until the engine stops.
pub async fn deliver(mut handle: Handle, storage: Arc<Storage>) {
    let (mut pause, mut client, mut last_failure) = (PACE, None, None);
    loop {
        let sink = handle.snapshots.borrow_and_update().state.config.completion_sink.clone();
        let failure = match sink {
            Some(url) => send_all(&storage, &mut client, &url).await.err().map(|error| format!("{error:#}")),
            None => None,
        };
        handle.counters.meters.sink_fails.set(failure.is_some().into());
        match &failure {
            Some(why) if last_failure.is_none() => {
                tracing::warn!("finished jobs are kept until Elasticsearch takes them: {why}")
            }
            None if last_failure.is_some() => tracing::info!("Elasticsearch has taken every finished job"),
            _ => {}
        }
        pause = if failure.is_some() { LONGEST_PAUSE.min(pause * 2) } else { PACE };
        tokio::time::sleep(pause).await;
        if failure.is_none() && handle.snapshots.changed().await.is_err() {
            return;
        }
        last_failure = failure;
    }
}

/// Goes once through all that waits, so that a document that is refused for good holds up no other.
async fn send_all(storage: &Storage, client: &mut Option<reqwest::Client>, url: &reqwest::Url) -> Result<()> {
    let (mut after, mut refusal, mut batch) = (String::new(), None, BATCH);
    loop {
        let documents = storage.completions_after(&after, batch).await?;
        let Some((last, _)) = documents.last() else { return refusal.map_or(Ok(()), Err) };
        let client = match client {
            Some(client) => client,
            None => client.insert(open_client()?),
        };
        let sent = send(client, url, &documents).await?;
        if sent.is_none() && documents.len() > 1 {
            batch = documents.len() as u32 / 2;
            continue;
        }
        after.clone_from(last);
        let Some(outcomes) = sent else {
            refusal = Some(anyhow::anyhow!("{after} is too large for it"));
            continue;
        };
        let mut taken = Vec::new();
        for ((id, _), Item { create }) in documents.into_iter().zip(outcomes) {
            match create.status {
                200..300 | CONFLICT => taken.push(id),
                status => refusal = Some(anyhow::anyhow!("it answers {status} for {id}: {}", create.error)),
            }
        }
        storage.forget_completions(taken).await?;
    }
}

fn open_client() -> Result<reqwest::Client> {
    sluice_rpc::install_tls_provider();
    Ok(reqwest::Client::builder().timeout(TIMEOUT).build()?)
}

/// `None` if the request is too large for it, or for a proxy before it.
async fn send(
    client: &reqwest::Client,
    url: &reqwest::Url,
    documents: &[(String, Vec<u8>)],
) -> Result<Option<Vec<Item>>> {
    let lines = |(id, document): &(String, Vec<u8>)| {
        [json!({ "create": { "_id": id } }).to_string().as_bytes(), b"\n", document, b"\n"].concat()
    };
    let request = client.post(url.clone()).header("content-type", "application/x-ndjson");
    let sent = request.body(Vec::from_iter(documents.iter().flat_map(lines))).send().await;
    // The URL may hold a password.
    let (mut response, mut body) = (sent.map_err(reqwest::Error::without_url)?, Vec::new());
    if response.status() == reqwest::StatusCode::PAYLOAD_TOO_LARGE {
        return Ok(None);
    }
    ensure!(response.status().is_success(), "it answers {}", response.status());
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_REPLY_BYTES, "its answer is too long");
    }
    let reply: Reply = serde_json::from_slice(&body).context("its answer is not the bulk API's")?;
    ensure!(
        reply.items.len() == documents.len(),
        "it answers for {} of {} jobs",
        reply.items.len(),
        documents.len()
    );
    Ok(Some(reply.items))
}
