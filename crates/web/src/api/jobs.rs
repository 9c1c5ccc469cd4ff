//! Finding jobs, and all about one.

use std::collections::BTreeMap;
use std::time::SystemTime;

use axum::http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sluice_model::access::Action;
use sluice_model::accounting::{HistoryPage, HistoryQuery};
use sluice_model::command::{JobAction, JobCommand, JobOutcomes, RequeueRequest};
use sluice_model::ids::JobRef;
use sluice_model::rejection::RejectionKind;
use sluice_model::time::Timestamp;
use sluice_model::view::{JobFilter, JobMatches, JobPage, JobQuery, JobSearch};
use sluice_rpc::client::read_all;
use sluice_rpc::{FromWire, ToWire, pb};

use super::job_facts::{Facts, Row};
use super::{Done, Json, Printed, Route, printed, route};
use crate::account::Account;
use crate::call::Call;
use crate::failure::{Answer, Failure};
use crate::output::Output;

const PAGE: u32 = 50;
/// The history is read from its oldest, and only this many matches are kept.
const MAX_OF_HISTORY: usize = 5000;

pub fn routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/sluice/v1/jobs", "Search the queue or the history, newest first", search),
        route(
            Method::GET,
            "/sluice/v1/job/{job_id}",
            "Show a job with its runs and steps, from the queue or the history",
            async |call: Call, asked: Named| facts(&call, &asked.job_id).await.map(Json),
        ),
        route(
            Method::GET,
            "/sluice/v1/job/{job_id}/why",
            "Say why a job waits, as `sluice why --json` does",
            async |call, asked| explain(call, "why", asked).await,
        ),
        route(
            Method::GET,
            "/sluice/v1/job/{job_id}/profile",
            "Show what a job's GPUs did, as `sluice profile --json` does",
            async |call, asked| explain(call, "profile", asked).await,
        ),
        route(Method::GET, "/sluice/v1/job/{job_id}/output", "Read part of one's own job's output", output),
        route(Method::POST, "/sluice/v1/jobs/action", "Cancel, hold, release or requeue a job", change),
    ]
}

pub fn job_named(text: &str) -> Answer<JobRef> {
    text.parse().map_err(Failure::invalid)
}

fn only(job: JobRef) -> JobFilter {
    JobFilter { jobs: vec![job], ..JobFilter::default() }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    /// Each word must be a job's id, or part of its name, user, account or partition.
    text: Option<String>,
    state: Option<String>,
    partition: Option<String>,
    /// Only the caller's.
    mine: Option<bool>,
    /// Search the history of this many days, and not the queue.
    days: Option<u8>,
    skip: Option<u32>,
    /// At most 500.
    count: Option<u32>,
}

#[derive(Default, Serialize, JsonSchema)]
struct Found {
    jobs: Vec<Row>,
    total: u64,
    /// Of all that match but for `state`.
    by_state: BTreeMap<String, u64>,
}

async fn search(call: Call, asked: Search) -> Answer<Json<Found>> {
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let filter = JobFilter {
        states: Vec::from_iter(
            given(asked.state).map(|state| state.parse()).transpose().map_err(Failure::invalid)?,
        ),
        partitions: Vec::from_iter(given(asked.partition)),
        users: Vec::from_iter((asked.mine == Some(true)).then_some(call.caller.uid)),
        ..JobFilter::default()
    };
    let search = JobSearch {
        filter,
        text: Vec::from_iter(asked.text.iter().flat_map(|text| text.split_whitespace()).map(array_of))
            .join(" "),
        skip: asked.skip.unwrap_or(0),
        count: asked.count.unwrap_or(PAGE),
    };
    if let Some(days) = asked.days {
        return search_history(&call, search, days).await.map(Json);
    }
    let found = call.controller().search_jobs(call.ask(search.to_wire())).await?.into_inner();
    let JobMatches { jobs, total, by_state } = JobMatches::from_wire(found)?;
    Ok(Json(Found {
        jobs: jobs.iter().map(Row::of_view).collect(),
        total,
        by_state: by_state.into_iter().map(|own| (own.name, own.count)).collect(),
    }))
}

/// A task's label finds its array, since tasks that wait share one record.
fn array_of(word: &str) -> &str {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    word.split_once('_')
        .filter(|(array, task)| is_number(array) && is_number(task))
        .map_or(word, |(array, _)| array)
}

async fn search_history(call: &Call, mut search: JobSearch, days: u8) -> Answer<Found> {
    let (now, states) = (Timestamp::from(SystemTime::now()), std::mem::take(&mut search.filter.states));
    let from = Some(Timestamp(now.0 - i64::from(days) * 86_400_000));
    let query = HistoryQuery {
        filter: search.filter.clone(),
        clusters: vec![call.cluster_name().into()],
        from,
        ..HistoryQuery::default()
    };
    let mut pages = call.app.dbd().history(call.ask(query.to_wire())).await?.into_inner();
    let (mut found, mut newest) = (Found::default(), std::collections::VecDeque::new());
    while let Some(page) = pages.message().await? {
        for job in HistoryPage::from_wire(page)?.entries.into_iter().map(|entry| entry.attempt) {
            if search.mentions(
                [job.attempt.job, job.array.as_ref().map_or(job.attempt.job, |part| part.array)],
                &job.spec,
                &job.owner.user,
                [&job.partition],
            ) {
                *found.by_state.entry(job.state.name().into()).or_default() += 1;
                if states.is_empty() || states.contains(&job.state) {
                    newest.truncate(MAX_OF_HISTORY - 1);
                    newest.push_front(Row::of_record(&job, now));
                }
            }
        }
    }
    found.total = newest.len() as u64;
    found.jobs = newest
        .into_iter()
        .skip(search.skip as usize)
        .take(search.count.min(JobSearch::MAX_COUNT) as usize)
        .collect();
    Ok(found)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    job_id: String,
}

/// An array's id stands for the record that has that id itself.
async fn facts(call: &Call, name: &str) -> Answer<Facts> {
    let reference = job_named(name)?;
    let query = JobQuery { filter: only(reference.clone()), all_partitions: true, detail: true };
    let listed = async { read_all(call.controller().list_jobs(call.ask(query.to_wire())).await?).await }
        .await
        .map_err(Failure::from);
    let mut views = Vec::from_iter(
        Vec::<JobPage>::from_wire(listed.clone().unwrap_or_default())?.into_iter().flat_map(|page| page.jobs),
    );
    views.sort_by_key(|view| view.id == reference.id);
    let (view, clusters) = (views.pop(), vec![call.cluster_name().into()]);
    let query = HistoryQuery {
        filter: only(
            view.as_ref()
                .filter(|view| view.id != reference.id)
                .map_or(reference.clone(), |view| view.id.into()),
        ),
        clusters,
        from: Some(Timestamp(0)),
        duplicates: true,
        steps: true,
        whole_het: Some(false),
        ..HistoryQuery::default()
    };
    let pages = Vec::<HistoryPage>::from_wire(
        read_all(call.app.dbd().history(call.ask(query.to_wire())).await?).await?,
    )?;
    let mut runs = Vec::from_iter(pages.into_iter().flat_map(|page| page.entries));
    let own = runs.iter().rfind(|run| run.attempt.attempt.job == reference.id).or(runs.last());
    let own = own.map(|run| (run.attempt.attempt.job, run.attempt.created));
    runs.retain(|run| Some((run.attempt.attempt.job, run.attempt.created)) == own);
    let missing = || {
        listed
            .err()
            .unwrap_or_else(|| sluice_model::rejection::Rejection::from(RejectionKind::InvalidJobId).into())
    };
    Facts::new(view.as_ref(), &runs, call).ok_or_else(missing)
}

async fn explain(call: Call, command: &str, asked: Named) -> Answer<Printed> {
    printed(call.command([command, "--json", &job_named(&asked.job_id)?.to_string()])).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reading {
    job_id: String,
    /// Its standard error's file.
    error: Option<bool>,
    /// By default, the last 256 KiB are read.
    offset: Option<u64>,
}

async fn output(mut call: Call, asked: Reading) -> Answer<Printed<Output>> {
    let facts = facts(&call, &asked.job_id).await?;
    call.check(Action::ReadOutputOf(facts.uid))?;
    if facts.uid != call.caller.uid {
        let owner = call
            .app
            .accounts
            .named(&facts.row.user)
            .await
            .filter(|own: &std::sync::Arc<Account>| own.uid.as_raw() == facts.uid.0);
        call.account = owner.ok_or_else(|| Failure::invalid("this host does not know the job's owner"))?;
    }
    let file = if asked.error == Some(true) { facts.error_file } else { facts.output_file };
    let file =
        file.ok_or_else(|| Failure::invalid("an srun or salloc writes to its terminal, and to no file"))?;
    let offset = asked.offset.map(|offset| offset.to_string());
    printed(call.command(["web", "output", "--", &file].into_iter().chain(offset.as_deref()))).await
}

pub async fn act(call: &Call, job: &str, action: JobAction) -> Answer<()> {
    let request = sluice_cli::session::request_id().map_err(Failure::unavailable)?;
    let command: pb::JobCommand = JobCommand { request, filter: only(job_named(job)?), action }.to_wire();
    let outcomes =
        JobOutcomes::from_wire(call.controller().command_jobs(call.ask(command)).await?.into_inner())?;
    outcomes.failures.into_iter().next().map_or(Ok(()), |failure| Err(failure.rejection.into()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Act {
    Cancel,
    Hold,
    Release,
    Requeue,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Change {
    job_id: String,
    action: Act,
}

async fn change(call: Call, Change { job_id, action }: Change) -> Answer<Json<Done>> {
    let (action, done) = match action {
        Act::Cancel => (JobAction::Cancel, "cancelled"),
        Act::Hold => (JobAction::Hold, "held"),
        Act::Release => (JobAction::Release, "released"),
        Act::Requeue => (JobAction::Requeue(RequeueRequest::default()), "requeued"),
    };
    act(&call, &job_id, action).await.map(|()| Json(Done { message: format!("Job {job_id} is {done}") }))
}
