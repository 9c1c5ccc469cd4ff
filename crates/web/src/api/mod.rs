//! The REST API. One list of routes makes both the router and the OpenAPI document.

mod admin;
mod cluster;
mod document;
mod job_description;
mod job_facts;
mod jobs;
mod session;
mod slurm;
mod slurmdb;
mod usage;

use std::marker::PhantomData;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use futures_util::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sluice_model::access::Action;

pub use self::document::openapi;
use crate::app::{App, Client};
use crate::call::Call;
use crate::command::Command;
use crate::failure::{Answer, Failure};

/// The largest script with its environment, as JSON.
const MAX_JOB_BYTES: usize = 48 << 20;
const MAX_BODY_BYTES: usize = 64 << 10;
/// Clients name the version that they were written for. All get the keys of the last.
const VERSIONS: [&str; 6] = ["v0.0.40", "v0.0.41", "v0.0.42", "v0.0.43", "v0.0.44", sluice_cli::json::PARSER];

pub struct Json<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], serde_json::to_vec(&self.0).unwrap_or_default())
            .into_response()
    }
}

/// A command's JSON, which has the shape of `T`.
struct Printed<T = serde_json::Value>(Body, PhantomData<fn() -> T>);

impl<T> IntoResponse for Printed<T> {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

async fn printed<T>(command: Answer<Command<'_>>) -> Answer<Printed<T>> {
    Ok(Printed(command?.start().await?.into_body(), PhantomData))
}

trait Reply: IntoResponse {
    const MEDIA_TYPE: &str = "application/json";
    type Shape: JsonSchema;
}

impl<T: Serialize + JsonSchema> Reply for Json<T> {
    type Shape = T;
}

impl<T: JsonSchema> Reply for Printed<T> {
    type Shape = T;
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

/// What a change has to say.
#[derive(Serialize, JsonSchema)]
struct Done {
    message: String,
}

type Describe = fn(&mut SchemaGenerator) -> Schema;
type Handler = dyn Fn(Call, String, Body) -> BoxFuture<'static, Answer<Response>> + Send + Sync;

struct Route {
    method: Method,
    path: &'static str,
    summary: &'static str,
    /// A POST's is its body. Any other's is its path and query.
    input: Describe,
    reply: (&'static str, Describe),
    handler: Arc<Handler>,
}

fn route<I, R, F>(
    method: Method,
    path: &'static str,
    summary: &'static str,
    handle: impl Fn(Call, I) -> F + Copy + Send + Sync + 'static,
) -> Route
where
    I: DeserializeOwned + JsonSchema + Send + 'static,
    R: Reply + 'static,
    F: Future<Output = Answer<R>> + Send + 'static,
{
    let has_body = method == Method::POST;
    let limit = if path.ends_with("/job/submit") { MAX_JOB_BYTES } else { MAX_BODY_BYTES };
    let handler = move |call: Call, parameters: String, body| -> BoxFuture<'static, _> {
        Box::pin(async move {
            let _place = if limit == MAX_JOB_BYTES {
                Some(call.app.uploads.take(call.caller.uid).await)
            } else {
                None
            };
            let input = match has_body {
                true => read_parameters::<Nothing>(&parameters).map(|_| read_json(body, limit))?.await?,
                false => read_parameters(&parameters)?,
            };
            Ok(handle(call, input).await?.into_response())
        })
    };
    Route {
        method,
        path,
        summary,
        input: I::json_schema,
        reply: (R::MEDIA_TYPE, SchemaGenerator::subschema_for::<R::Shape>),
        handler: Arc::new(handler),
    }
}

fn routes() -> Vec<Route> {
    [
        slurm::routes(),
        slurmdb::routes(),
        session::routes(),
        cluster::routes(),
        jobs::routes(),
        usage::routes(),
        admin::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn read_parameters<T: DeserializeOwned>(text: &str) -> Answer<T> {
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(
        text.as_bytes(),
    )))
    .map_err(Failure::invalid)
}

pub async fn read_json<T: DeserializeOwned>(body: Body, limit: usize) -> Answer<T> {
    let too_large = |_| {
        Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body broke off, or has more than {limit} bytes"),
        )
    };
    let bytes = axum::body::to_bytes(body, limit).await.map_err(too_large)?;
    let mut reader =
        serde_json::Deserializer::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes));
    let value = serde_path_to_error::deserialize(&mut reader).map_err(Failure::invalid)?;
    reader.end().map(|()| value).map_err(Failure::invalid)
}

/// Takes out those that every route has, and returns the rest as a query.
async fn parameters(call: &mut Call, request: &mut Parts) -> Answer<String> {
    let in_path = RawPathParams::from_request_parts(request, &()).await.map_err(Failure::invalid)?;
    let in_query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    let mut rest = Vec::new();
    for (name, value) in in_path.iter().map(|(name, value)| (name.into(), value.into())).chain(in_query) {
        match &*name {
            "version" if VERSIONS.contains(&&*value) => call.version = Some(value.into_owned()),
            "version" => {
                return Err(Failure::new(
                    StatusCode::NOT_FOUND,
                    format!("the versions are {}", VERSIONS.join(", ")),
                ));
            }
            "cluster" if !value.bytes().all(|byte| byte.is_ascii_graphic()) || value.len() > 1000 => {
                return Err(Failure::invalid("cluster: that is no cluster's name"));
            }
            "cluster" if value.contains(',') && !request.uri.path().starts_with("/slurmdb") => {
                return Err(Failure::invalid("cluster: name one"));
            }
            "cluster" => call.cluster = Some(value.into_owned()).filter(|name| !name.is_empty()),
            _ => rest.push((name, value)),
        }
    }
    serde_urlencoded::to_string(rest).map_err(Failure::invalid)
}

async fn answer(app: Arc<App>, handler: Arc<Handler>, request: Request) -> Response {
    let ((mut request, body), mut user) = (request.into_parts(), String::new());
    let handled = async {
        let mut call = Call::open(&app, &request.headers).await?;
        user.clone_from(&call.token.user);
        if !request.method.is_safe() {
            call.check_csrf(&request.headers)?;
            call.check(Action::Act)?;
        }
        let parameters = parameters(&mut call, &mut request).await?;
        handler(call, parameters, body).await
    };
    let outcome = handled.await;
    if let Some((failure, client)) =
        outcome.as_ref().err().filter(|own| own.is_unaudited).zip(request.extensions.get::<Client>())
    {
        app.audit(*client, &user, &format!("{} {}", request.method, request.uri.path()), failure).await;
    }
    outcome.into_response()
}

pub fn router() -> Router<Arc<App>> {
    let add = |router: Router<_>, Route { method, path, handler, .. }| {
        let filter = MethodFilter::try_from(method).unwrap_or(MethodFilter::GET);
        router.route(
            path.trim_end_matches('/'),
            on(filter, move |State(app), request| answer(app, handler, request)),
        )
    };
    let documented = ["/openapi", "/openapi.json", "/openapi/v3"]
        .into_iter()
        .fold(Router::new(), |router, path| router.route(path, get(async || Json(openapi()))));
    let no_such_method = async |method: Method| {
        Failure::new(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("this path takes no {method}; see /openapi.json"),
        )
    };
    routes().into_iter().fold(documented, add).method_not_allowed_fallback(no_such_method)
}

/// `--NAME=VALUE` for each that has a value.
fn options<'a>(all: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Vec<String> {
    all.into_iter()
        .filter_map(|(name, value)| Some(format!("--{name}={}", value.filter(|value| !value.is_empty())?)))
        .collect()
}

/// Unix seconds, as the commands take a time.
fn local_time(seconds: i64) -> Option<String> {
    let time = jiff::Timestamp::from_second(seconds).ok()?;
    Some(jiff::tz::TimeZone::system().to_datetime(time).strftime("%FT%T").to_string())
}
