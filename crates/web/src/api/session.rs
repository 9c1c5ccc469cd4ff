//! Who the caller is, and their tokens.

use axum::http::{Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sluice_model::access::Action;
use sluice_model::identity::{Rank, TokenQuery, TokenRequest};
use sluice_rpc::{ToWire, pb};

use super::{Done, Json, Nothing, Printed, Route, printed, route};
use crate::call::Call;
use crate::failure::{Answer, Failure};

pub fn routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/sluice/v1/session", "Say who the caller is", session),
        route(
            Method::GET,
            "/sluice/v1/tokens",
            "List the caller's tokens, as `sluice tokens --json` does",
            list,
        ),
        route(Method::POST, "/sluice/v1/tokens", "Make a token; only a session of the console may", issue),
        route(Method::DELETE, "/sluice/v1/token/{id}", "Revoke one of the caller's tokens", revoke),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Session {
    user: String,
    role: &'static str,
    home: String,
    /// The accounts that they coordinate.
    coordinates: Vec<String>,
    token_id: String,
    expires: i64,
    csrf: Option<String>,
    cluster: String,
    clusters: Vec<String>,
    currency: String,
}

async fn session(call: Call, _: Nothing) -> Answer<Json<Session>> {
    let (config, known) =
        (&call.app.config, call.app.dbd().list_clusters(pb::Empty {}).await?.into_inner().clusters);
    let coordinates = [&call.caller.clearance.coordinated[..], &call.token.mandate.accounts].concat();
    let ranks = [
        (Rank::Admin, Action::Administer),
        (Rank::Operator, Action::Operate),
        (Rank::Coordinator, Action::Coordinate(coordinates.first().map(String::as_str))),
        (Rank::User, Action::Act),
    ];
    let role =
        ranks.into_iter().find(|(_, action)| call.may(*action)).map_or(Rank::Viewer, |(rank, _)| rank).name();
    Ok(Json(Session {
        user: call.token.user.clone(),
        role,
        home: call.account.home.display().to_string(),
        coordinates,
        token_id: call.token.id.clone(),
        expires: call.token.expires.seconds(),
        csrf: call.csrf.clone(),
        cluster: config.cluster_name.to_lowercase(),
        clusters: known.into_iter().filter(|own| !own.control_host.is_empty()).map(|own| own.name).collect(),
        currency: config.rates.currency.clone(),
    }))
}

async fn list(call: Call, _: Nothing) -> Answer<Printed> {
    printed(call.command(["tokens", "--json"])).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Wanted {
    seconds: u32,
}

#[derive(Serialize, JsonSchema)]
struct Issued {
    token: String,
}

async fn issue(call: Call, Wanted { seconds }: Wanted) -> Answer<Json<Issued>> {
    if call.csrf.is_none() {
        return Err(Failure::denied("a token makes no tokens, or it would never expire"));
    }
    let request: pb::TokenRequest =
        TokenRequest { seconds: Some(seconds.into()), ..TokenRequest::default() }.to_wire();
    Ok(Json(Issued { token: call.app.dbd().issue_token(call.ask(request)).await?.into_inner().secret }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    id: String,
}

async fn revoke(call: Call, Named { id }: Named) -> Answer<Json<Done>> {
    let query: pb::TokenQuery = TokenQuery { user: None, id: Some(id) }.to_wire();
    match call.app.dbd().revoke_tokens(call.ask(query)).await?.into_inner().tokens.len() {
        0 => Err(Failure::new(StatusCode::NOT_FOUND, "there is no such token")),
        _ => Ok(Json(Done { message: "Revoked".into() })),
    }
}
