//! The ways to a session: a link from a shell, a password of the directory, or an OpenID Connect provider.

mod attempts;
pub mod cookies;
mod oidc;

use std::sync::Arc;

use anyhow::Context;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::json;
use sluice_model::identity::{Mandate, Rank, TokenKind, TokenQuery, TokenRequest};
use sluice_model::ids::Uid;
use sluice_rpc::{ToWire, pb};
use url::Url;

pub use self::attempts::Attempts;
use self::oidc::{Detour, Provider};
use crate::api::{self, Json};
use crate::app::{App, Client};
use crate::call::{self, CSRF_HEADER, Call};
use crate::directory::{Directory, Person};
use crate::failure::{Answer, Failure};

const LINK_PATH: &str = "/sign-in/link";
const CALLBACK_PATH: &str = "/sign-in/oidc/callback";
const MAX_FORM_BYTES: usize = 4096;
const DETOUR_SECONDS: u64 = 600;

type Shared = State<Arc<App>>;

pub fn link(site: &Url, secret: &str) -> String {
    format!("{}{LINK_PATH}?code={secret}", site.as_str().trim_end_matches('/'))
}

pub fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/sign-in/ways", get(ways))
        .route(LINK_PATH, get(by_link))
        .route("/sign-in/password", post(by_password))
        .route("/sign-in/oidc", get(to_provider))
        .route(CALLBACK_PATH, get(from_provider))
        .route("/sign-out", post(sign_out))
}

async fn ways(State(app): Shared, headers: HeaderMap) -> Response {
    let problem = cookies::read(&app, &headers, cookies::PROBLEM)
        .and_then(|text| String::from_utf8(URL_SAFE_NO_PAD.decode(text).ok()?).ok());
    let web = &app.config.web;
    let ways = json!({ "cluster": app.config.cluster_name, "password": web.ldap.is_some(), "oidc": web.oidc.is_some(), "problem": problem });
    ([cookies::set(&app, cookies::PROBLEM, "", 0)], Json(ways)).into_response()
}

/// Returns its secret.
async fn begin_session(app: &App, client: Client, user: String, mandate: Mandate) -> Answer<String> {
    let seconds = Some(app.config.web.session.as_secs());
    let request: pb::TokenRequest =
        TokenRequest { user: Some(user), kind: TokenKind::Session, seconds, mandate, via: client.via() }
            .to_wire();
    Ok(app.dbd().issue_token(request).await?.into_inner().secret)
}

/// The role comes from the provider's groups together with the system's.
async fn admit(app: &App, client: Client, Person { name, mut groups }: Person) -> Answer<String> {
    let account = app.accounts.named(&name).await;
    if let Some(account) = account.clone() {
        if [Uid::ROOT, app.config.slurm_user].contains(&Uid(account.uid.as_raw())) {
            return Err(Failure::denied("root and SlurmUser sign in only with `sluice web link`"));
        }
        groups.extend(tokio::task::spawn_blocking(move || account.group_names()).await.unwrap_or_default());
    }
    match (app.config.web.roles.mandate(&groups), account) {
        (None, _) => Err(Failure::denied(format!("no group of {name} has a role here"))),
        (Some(mandate), Some(account)) => begin_session(app, client, account.name.clone(), mandate).await,
        (Some(mandate), None) if mandate.rank == Rank::Viewer => {
            begin_session(app, client, name, mandate).await
        }
        (Some(_), None) => Err(Failure::denied(format!("the cluster has no user {name}"))),
    }
}

fn session_cookie(app: &App, secret: &str) -> (axum::http::HeaderName, String) {
    cookies::set(app, cookies::SESSION, secret, app.config.web.session.as_secs())
}

/// Sends the browser to the console, with a session or with the cause of there being none.
async fn conclude(app: &Arc<App>, client: Client, user: &str, outcome: Answer<String>) -> Response {
    let cookie = match outcome {
        Ok(secret) => session_cookie(app, &secret),
        Err(failure) => {
            app.audit(client, user, "Sign in", &failure).await;
            let words = &failure.description;
            cookies::set(
                app,
                cookies::PROBLEM,
                &URL_SAFE_NO_PAD.encode(&words[..words.floor_char_boundary(1000)]),
                60,
            )
        }
    };
    (AppendHeaders([cookie, cookies::set(app, cookies::DETOUR, "", 0)]), Redirect::to("/")).into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arrival {
    code: String,
    state: String,
    error: Option<String>,
}

fn arrival(RawQuery(query): RawQuery) -> Arrival {
    serde_urlencoded::from_str(&query.unwrap_or_default()).unwrap_or_default()
}

async fn by_link(State(app): Shared, Extension(client): Extension<Client>, query: RawQuery) -> Response {
    let signed_in = async {
        let shown = pb::ShownToken { secret: arrival(query).code, acting_as: None };
        let token = call::verify(&app, shown, TokenKind::Link).await?.token;
        begin_session(&app, client, token.user, token.mandate).await
    };
    conclude(&app, client, "", signed_in.await).await
}

#[derive(Deserialize)]
struct Password {
    user: String,
    password: String,
}

async fn by_password(
    State(app): Shared,
    Extension(client): Extension<Client>,
    headers: HeaderMap,
    body: Body,
) -> Answer<Response> {
    let ldap =
        app.config.web.ldap.as_ref().ok_or_else(|| Failure::invalid("this console takes no passwords"))?;
    let Password { user, password } = api::read_json(body, MAX_FORM_BYTES).await?;
    let signed_in = async {
        if !headers.contains_key(CSRF_HEADER) {
            return Err(Failure::denied(format!("the request lacks {CSRF_HEADER}")));
        }
        app.attempts.admit(client, &user)?;
        let person = async { Directory::open(ldap).await?.sign_in(&user, &password).await }.await.map_err(
            |error| {
                tracing::error!("{error:#}");
                Failure::unavailable("the directory cannot be asked; the console's log says why")
            },
        )?;
        admit(
            &app,
            client,
            person.ok_or_else(|| Failure::denied("wrong name or password").unauthenticated())?,
        )
        .await
    };
    match signed_in.await {
        Ok(secret) => Ok(([session_cookie(&app, &secret)], Json(json!({}))).into_response()),
        Err(failure) => {
            // A name that is nobody's is often a password in the wrong field.
            let known = app.accounts.named(&user).await.map(|account| account.name.clone());
            app.audit(client, &known.unwrap_or_default(), "Sign in", &failure).await;
            Err(failure)
        }
    }
}

async fn provider(app: &App) -> anyhow::Result<Provider<'_>> {
    Provider::discover(
        app.config.web.oidc.as_ref().context("this console has no provider")?,
        app.url.join(CALLBACK_PATH)?,
    )
    .await
}

fn provider_failure(error: anyhow::Error) -> Failure {
    tracing::error!("{error:#}");
    Failure::new(StatusCode::BAD_GATEWAY, format!("the sign-in has failed: {error:#}"))
}

async fn to_provider(State(app): Shared, Extension(client): Extension<Client>) -> Response {
    let begun = async {
        let detour = Detour::draw()?;
        Ok((provider(&app).await?.entrance(&detour)?, detour))
    };
    match begun.await {
        Ok((url, detour)) => {
            ([cookies::set(&app, cookies::DETOUR, &detour.0, DETOUR_SECONDS)], Redirect::to(url.as_str()))
                .into_response()
        }
        Err(error) => conclude(&app, client, "", Err(provider_failure(error))).await,
    }
}

async fn from_provider(
    State(app): Shared,
    Extension(client): Extension<Client>,
    headers: HeaderMap,
    query: RawQuery,
) -> Response {
    let (Arrival { code, state, error }, mut user) = (arrival(query), String::new());
    let signed_in = async {
        let detour = cookies::read(&app, &headers, cookies::DETOUR).map(Detour);
        let detour =
            detour.filter(|own| cookies::are_equal(own.derive("state").as_bytes(), state.as_bytes()));
        let detour = detour
            .ok_or_else(|| Failure::denied("this sign-in was not begun in this browser, or took too long"))?;
        if let Some(error) = error {
            return Err(Failure::denied(format!("the provider says {error}")));
        }
        let person =
            async { provider(&app).await?.redeem(&code, &detour).await }.await.map_err(provider_failure)?;
        user.clone_from(&person.name);
        admit(&app, client, person).await
    };
    let outcome = signed_in.await;
    conclude(&app, client, &user, outcome).await
}

async fn sign_out(
    State(app): Shared,
    Extension(client): Extension<Client>,
    headers: HeaderMap,
) -> Answer<Response> {
    let call = Call::open(&app, &headers).await?;
    if let Err(failure) = call.check_csrf(&headers) {
        app.audit(client, &call.token.user, "Sign out", &failure).await;
        return Err(failure);
    }
    let query: pb::TokenQuery = TokenQuery { user: Some(call.token.user), id: Some(call.token.id) }.to_wire();
    app.dbd().revoke_tokens(query).await?;
    Ok(([cookies::set(&app, cookies::SESSION, "", 0)], Json(json!({}))).into_response())
}
