//! slurmrestd's routes to the controller.

use axum::http::{Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sluice_cli::json::Meta;
use sluice_model::command::{JobAction, SignalRequest};
use sluice_model::signal::{Signal, SignalScope};

use super::document::{Like, sampled};
use super::job_description::JobDescription;
use super::jobs::{self, job_named};
use super::{Json, Nothing, Printed, Route, printed, route};
use crate::call::Call;
use crate::failure::{Answer, Failure};

sampled!(Jobs: jobs, Nodes: nodes, Partitions: partitions, Pings: pings, Statistics: diagnostics, Envelope: envelope);

pub fn routes() -> Vec<Route> {
    vec![
        route(Method::POST, "/slurm/{version}/job/submit", "Submit a batch job", submit),
        route(Method::GET, "/slurm/{version}/jobs/", "List the jobs", async |call: Call, _: Listing| {
            show::<Like<Jobs>>(&call, "job", None).await
        }),
        route(Method::GET, "/slurm/{version}/job/{job_id}", "Show a job, or an array's tasks", job),
        route(Method::DELETE, "/slurm/{version}/job/{job_id}", "Cancel or signal a job", cancel),
        route(Method::GET, "/slurm/{version}/nodes/", "List the nodes", async |call: Call, _: Listing| {
            show::<Like<Nodes>>(&call, "node", None).await
        }),
        route(
            Method::GET,
            "/slurm/{version}/node/{node_name}",
            "Show a node",
            async |call: Call, asked: Node| show::<Like<Nodes>>(&call, "node", Some(asked.node_name)).await,
        ),
        route(
            Method::GET,
            "/slurm/{version}/partitions/",
            "List the partitions",
            async |call: Call, _: Listing| show::<Like<Partitions>>(&call, "partition", None).await,
        ),
        route(
            Method::GET,
            "/slurm/{version}/partition/{partition_name}",
            "Show a partition",
            async |call: Call, asked: Partition| {
                show::<Like<Partitions>>(&call, "partition", Some(asked.partition_name)).await
            },
        ),
        route(
            Method::GET,
            "/slurm/{version}/reservations/",
            "List the reservations",
            async |call: Call, _: Listing| show::<Like<Envelope>>(&call, "reservation", None).await,
        ),
        route(
            Method::GET,
            "/slurm/{version}/licenses/",
            "List the licences",
            async |call: Call, _: Nothing| show::<Like<Envelope>>(&call, "license", None).await,
        ),
        route(
            Method::GET,
            "/slurm/{version}/shares",
            "List the fair-share tree",
            async |call: Call, _: Nothing| {
                printed::<Like<Envelope>>(call.command(["sshare", "--all", "--json"])).await
            },
        ),
        route(
            Method::GET,
            "/slurm/{version}/ping/",
            "Ask each controller whether it is up",
            async |call: Call, _: Nothing| {
                printed::<Like<Pings>>(Ok(call.command(["scontrol", "--json", "ping"])?.allowing_complaint()))
                    .await
            },
        ),
        route(
            Method::GET,
            "/slurm/{version}/diag/",
            "Show the controller's statistics",
            async |call: Call, _: Nothing| {
                printed::<Like<Statistics>>(call.command(["sdiag", "--json"])).await
            },
        ),
    ]
}

/// slurmrestd lets a client ask for less. The whole answer is right for each of those requests.
macro_rules! listing {
    ($name:ident { $($field:ident)? }) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct $name {
            $($field: String,)?
            /// Not needed: the answer is always whole.
            #[serde(rename = "update_time")]
            _update_time: Option<String>,
            /// Not needed: the answer always has every detail.
            #[serde(rename = "flags")]
            _flags: Option<String>,
        }
    };
}

listing!(Listing {});
listing!(Job { job_id });
listing!(Node { node_name });
listing!(Partition { partition_name });

async fn show<T>(call: &Call, entity: &str, name: Option<String>) -> Answer<Printed<T>> {
    let words = ["scontrol", "--json", "--all", "--", "show", entity].into_iter().chain(name.as_deref());
    let running = call.command(words)?.start().await?;
    match name.filter(|_| running.first.starts_with(format!("{{\"{entity}s\":[]").as_bytes())) {
        Some(_) if entity == "job" => {
            Err(Failure::refused(sluice_model::rejection::RejectionKind::InvalidJobId.into()))
        }
        Some(name) => Err(Failure::new(StatusCode::NOT_FOUND, format!("there is no {entity} {name}"))),
        None => Ok(Printed(running.into_body(), std::marker::PhantomData)),
    }
}

async fn job(call: Call, asked: Job) -> Answer<Printed<Like<Jobs>>> {
    show(&call, "job", Some(job_named(&asked.job_id)?.to_string())).await
}

/// A reply with slurmrestd's `meta`, `errors` and `warnings`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Reply")]
struct Wrapped<T> {
    #[serde(flatten)]
    body: T,
    #[serde(flatten)]
    #[schemars(with = "Like<Envelope>")]
    envelope: serde_json::Value,
}

fn wrapped<T>(call: &Call, body: T) -> Answer<Json<Wrapped<T>>> {
    let meta = Meta {
        cluster: call.cluster_name().into(),
        has_accounting: true,
        user: call.account.name.clone(),
        ..Meta::default()
    };
    Ok(Json(Wrapped { body, envelope: meta.envelope() }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Submission {
    /// In place of the job's own.
    script: Option<String>,
    job: Option<JobDescription>,
    /// The components of a heterogeneous job.
    jobs: Option<Vec<JobDescription>>,
}

#[derive(Serialize, JsonSchema)]
struct Submitted {
    job_id: u32,
    step_id: &'static str,
    job_submit_user_msg: String,
}

async fn submit(
    call: Call,
    Submission { script, job, jobs }: Submission,
) -> Answer<Json<Wrapped<Submitted>>> {
    let mut parts = Vec::from_iter(job.into_iter().chain(jobs.into_iter().flatten()));
    let options =
        parts.iter().map(JobDescription::options).collect::<Answer<Vec<_>>>()?.join(&":".to_owned());
    let first = parts.first_mut().ok_or_else(|| Failure::invalid("the request has neither job nor jobs"))?;
    let script = script
        .filter(|script| !script.is_empty())
        .or(first.script.take())
        .ok_or_else(|| Failure::invalid("the job has no script"))?;
    let mut command = call.command(["sbatch", "--parsable", "--propagate=NONE"])?;
    let entries = first.environment.take().map(|own| own.entries()).filter(|entries| !entries.is_empty());
    if entries.iter().flatten().any(|entry| entry.contains('\0')) {
        return Err(Failure::invalid("job.environment holds a NUL character"));
    }
    // Without one of its own, it has that of a login, and finds the commands as the console does.
    command.words(entries.is_none().then_some("--get-user-env"));
    let entries =
        entries.unwrap_or_else(|| Vec::from_iter(std::env::var("PATH").map(|path| format!("PATH={path}"))));
    command.words([format!("--export-file={}", command.file("environment", entries.join("\0").as_bytes())?)]);
    command.words(options);
    first
        .current_working_directory
        .iter()
        .filter(|folder| folder.starts_with('/'))
        .for_each(|folder| command.work_in(folder));
    match first.argv.as_deref().unwrap_or_default() {
        [] | [_] => command.input(script),
        [_, arguments @ ..] => command
            .words([command.file("script", script.as_bytes())?].into_iter().chain(arguments.iter().cloned())),
    }
    let running = command.start().await?;
    let number =
        String::from_utf8_lossy(&running.first).split([';', '\n']).next().and_then(|id| id.parse().ok());
    let message = running.messages().await.replace("sbatch: warning: ", "");
    let job_id = number.ok_or_else(|| {
        Failure::invalid(format!("the script's directives kept sbatch from telling a job's id. {message}"))
    })?;
    wrapped(&call, Submitted { job_id, step_id: "batch", job_submit_user_msg: message })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cancellation {
    job_id: String,
    /// Send this instead.
    signal: Option<String>,
    /// Whom a signal is for: BATCH_JOB, FULL_JOB or STEPS_ONLY.
    flags: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Cancelled {
    /// Always empty: a failure is the reply's own.
    status: [String; 0],
}

async fn cancel(call: Call, asked: Cancellation) -> Answer<Json<Wrapped<Cancelled>>> {
    let scope = match asked.flags.as_deref().unwrap_or_default() {
        "" | "STEPS_ONLY" => SignalScope::Steps,
        "BATCH_JOB" => SignalScope::BatchShell,
        "FULL_JOB" => SignalScope::Full,
        _ => return Err(Failure::invalid("flags: expected BATCH_JOB, FULL_JOB or STEPS_ONLY")),
    };
    let signal = asked.signal.map(|name| name.parse::<Signal>()).transpose().map_err(Failure::invalid)?;
    jobs::act(
        &call,
        &asked.job_id,
        signal.map_or(JobAction::Cancel, |signal| JobAction::Signal(SignalRequest { signal, scope })),
    )
    .await?;
    wrapped(&call, Cancelled { status: [] })
}
