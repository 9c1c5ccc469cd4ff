//! slurmrestd's routes to accounting.

use axum::http::Method;
use schemars::JsonSchema;
use serde::Deserialize;

use super::document::{Like, sampled};
use super::jobs::job_named;
use super::{Nothing, Printed, Route, options, printed, route};
use crate::call::Call;
use crate::failure::{Answer, Failure};

sampled!(History: history, Records: envelope);

pub fn routes() -> Vec<Route> {
    vec![
        route(
            Method::GET,
            "/slurmdb/{version}/jobs/",
            "List jobs of the history, as sacct selects them",
            jobs,
        ),
        route(Method::GET, "/slurmdb/{version}/job/{job_id}", "Show a job of the history", job),
        route(Method::GET, "/slurmdb/{version}/accounts/", "List the accounts", async |call, _: Nothing| {
            list(call, "account").await
        }),
        route(
            Method::GET,
            "/slurmdb/{version}/associations/",
            "List the associations",
            async |call, _: Nothing| list(call, "association").await,
        ),
        route(Method::GET, "/slurmdb/{version}/users/", "List the users", async |call, _: Nothing| {
            list(call, "user").await
        }),
        route(Method::GET, "/slurmdb/{version}/qos/", "List the QOS", async |call, _: Nothing| {
            list(call, "qos").await
        }),
    ]
}

async fn list(call: Call, entity: &str) -> Answer<Printed<Like<Records>>> {
    printed(call.command(["sacctmgr", "--json", "show", entity])).await
}

/// Lists have commas.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Selection {
    account: Option<String>,
    association: Option<String>,
    constraints: Option<String>,
    groups: Option<String>,
    job_name: Option<String>,
    node: Option<String>,
    partition: Option<String>,
    qos: Option<String>,
    reason: Option<String>,
    state: Option<String>,
    /// Jobs or steps.
    step: Option<String>,
    users: Option<String>,
    wckey: Option<String>,
    /// Unix seconds, or any form that sacct takes. By default, midnight.
    start_time: Option<String>,
    end_time: Option<String>,
    show_duplicates: Option<bool>,
    skip_steps: Option<bool>,
    disable_truncate_usage_time: Option<bool>,
    whole_hetjob: Option<bool>,
    disable_whole_hetjob: Option<bool>,
}

fn time(text: Option<String>) -> Answer<Option<String>> {
    let Some(seconds) = text.as_ref().and_then(|text| text.parse().ok()) else { return Ok(text) };
    super::local_time(seconds).map(Some).ok_or_else(|| Failure::invalid(format!("{seconds} is no time")))
}

async fn jobs(call: Call, asked: Selection) -> Answer<Printed<Like<History>>> {
    let mut command = call.command(["sacct", "--json", "--allusers"])?;
    let flags = [
        ("--duplicates", asked.show_duplicates),
        ("--allocations", asked.skip_steps),
        ("--truncate", Some(asked.start_time.is_some() && asked.disable_truncate_usage_time != Some(true))),
        ("--whole-hetjob=yes", asked.whole_hetjob),
        ("--whole-hetjob=no", asked.disable_whole_hetjob),
    ];
    command.words(flags.into_iter().filter(|(_, is_on)| *is_on == Some(true)).map(|(flag, _)| flag));
    command.words(options([
        ("clusters", call.cluster.clone()),
        ("accounts", asked.account),
        ("associations", asked.association),
        ("constraints", asked.constraints),
        ("group", asked.groups),
        ("name", asked.job_name),
        ("nodelist", asked.node),
        ("partition", asked.partition),
        ("qos", asked.qos),
        ("reason", asked.reason),
        ("state", asked.state),
        ("jobs", asked.step),
        ("user", asked.users),
        ("wckeys", asked.wckey),
        ("starttime", time(asked.start_time)?),
        ("endtime", time(asked.end_time)?),
    ]));
    printed(Ok(command)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Job {
    job_id: String,
}

async fn job(call: Call, asked: Job) -> Answer<Printed<Like<History>>> {
    let mut command = call.command(["sacct", "--json", "--allusers"])?;
    command.words(options([
        ("clusters", call.cluster.clone()),
        ("jobs", Some(job_named(&asked.job_id)?.to_string())),
    ]));
    printed(Ok(command)).await
}
