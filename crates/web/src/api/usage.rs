//! Reports and datasets.

use axum::body::Body;
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Nothing, Printed, Reply, Route, options, printed, route};
use crate::call::Call;
use crate::command::Command;
use crate::failure::Answer;

pub fn routes() -> Vec<Route> {
    vec![
        route(
            Method::GET,
            "/sluice/v1/report/{kind}",
            "Sum GPU-hours, waste or cost, as `sluice report --json` does",
            report,
        ),
        route(Method::GET, "/sluice/v1/report/{kind}/csv", "The same as CSV", csv),
        route(
            Method::GET,
            "/sluice/v1/datasets",
            "List the datasets, as `sluice dataset list --json` does",
            async |call, _: Nothing| datasets(call, "list").await,
        ),
        route(
            Method::GET,
            "/sluice/v1/datasets/quotas",
            "List the teams' quotas, as `sluice dataset quota --json` does",
            async |call, _: Nothing| datasets(call, "quota").await,
        ),
    ]
}

/// Each is the option of `sluice report` that has its name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Report {
    #[schemars(extend("examples" = ["usage", "waste", "bill", "daily", "demand"]))]
    kind: String,
    by: Option<String>,
    month: Option<String>,
    from: Option<String>,
    until: Option<String>,
    user: Option<String>,
    team: Option<String>,
}

fn command<'a>(call: &'a Call, asked: Report, format: &str) -> Answer<Command<'a>> {
    let mut command = call.command(["report", "--format", format])?.allowing_complaint();
    command.words(options([
        ("by", asked.by),
        ("month", asked.month),
        ("from", asked.from),
        ("until", asked.until),
        ("user", asked.user),
        ("team", asked.team),
    ]));
    command.words(["--", &asked.kind]);
    Ok(command)
}

async fn report(call: Call, asked: Report) -> Answer<Printed> {
    printed(command(&call, asked, "json")).await
}

struct Csv(Body);

impl IntoResponse for Csv {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, Self::MEDIA_TYPE), (header::CONTENT_DISPOSITION, "attachment")], self.0)
            .into_response()
    }
}

impl Reply for Csv {
    const MEDIA_TYPE: &str = "text/csv";
    type Shape = String;
}

async fn csv(call: Call, asked: Report) -> Answer<Csv> {
    Ok(Csv(command(&call, asked, "csv")?.start().await?.into_body()))
}

async fn datasets(call: Call, verb: &str) -> Answer<Printed> {
    printed(call.command(["dataset", verb, "--json"])).await
}
