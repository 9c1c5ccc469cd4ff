//! Changes to nodes, accounts and reservations, and the audit log. The daemons decide who may make each.

use std::collections::BTreeMap;

use axum::http::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use sluice_model::identity::{AuditEntry, AuditQuery};
use sluice_rpc::{FromWire, ToWire};

use super::{Done, Json, Route, route};
use crate::call::Call;
use crate::failure::{Answer, Failure};

pub fn routes() -> Vec<Route> {
    vec![
        route(Method::POST, "/sluice/v1/nodes/state", "Drain or resume nodes, or single GPUs", set_state),
        route(
            Method::POST,
            "/sluice/v1/registry",
            "Add, change or remove an account, a user or a QOS",
            edit_registry,
        ),
        route(
            Method::POST,
            "/sluice/v1/reservations",
            "Make, change or remove a reservation",
            edit_reservation,
        ),
        route(Method::POST, "/sluice/v1/users/offboard", "Offboard a user, or let them back in", offboard),
        route(Method::GET, "/sluice/v1/audit", "Read the audit log, newest first", audit),
    ]
}

async fn run(call: &Call, start: &[&str], words: impl IntoIterator<Item = String>) -> Answer<Json<Done>> {
    let mut command = call.command(start)?;
    command.words(words);
    Ok(Json(Done { message: command.finish().await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StateChange {
    /// A host list, or GPUs as `dgx01:3`.
    target: String,
    /// With one they are drained, and without one resumed.
    reason: Option<String>,
}

async fn set_state(call: Call, StateChange { target, reason }: StateChange) -> Answer<Json<Done>> {
    match (target.contains(':'), reason) {
        (true, Some(reason)) => {
            run(&call, &["gpus", "drain"], [format!("--reason={reason}"), "--".into(), target]).await
        }
        (true, None) => run(&call, &["gpus", "resume", "--"], [target]).await,
        (false, Some(reason)) => {
            run(
                &call,
                &["scontrol", "update"],
                [format!("NodeName={target}"), "State=DRAIN".into(), format!("Reason={reason}")],
            )
            .await
        }
        (false, None) => {
            run(&call, &["scontrol", "update"], [format!("NodeName={target}"), "State=RESUME".into()]).await
        }
    }
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Add,
    Modify,
    Remove,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Entity {
    Account,
    User,
    Qos,
}

/// The keys and values that the command takes, such as `{"GrpTRES": "gres/gpu=16"}`.
type Settings = BTreeMap<String, String>;

fn assignments(settings: Settings) -> Answer<Vec<String>> {
    let assignment = |(key, value): (String, String)| match !key.is_empty()
        && key.bytes().all(|byte| byte.is_ascii_alphabetic())
    {
        true => Ok(format!("{key}={value}")),
        false => Err(Failure::invalid(format!("settings: {key:?} is no key"))),
    };
    settings.into_iter().map(assignment).collect()
}

/// To the commands, an empty name would be no condition at all.
fn named(key: &str, name: &str) -> Answer<String> {
    match name.trim_matches([' ', ',', '"', '\'']) {
        "" => Err(Failure::invalid(format!("{key} is empty"))),
        _ => Ok(format!("{key}={name}")),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RegistryEdit {
    verb: Verb,
    entity: Entity,
    name: String,
    /// For a user, which of their associations.
    account: Option<String>,
    /// sacctmgr's.
    #[serde(default)]
    settings: Settings,
}

async fn edit_registry(call: Call, edit: RegistryEdit) -> Answer<Json<Done>> {
    let verb = match edit.verb {
        Verb::Add => "add",
        Verb::Modify => "modify",
        Verb::Remove => "delete",
    };
    let (entity, cluster) = match edit.entity {
        Entity::Account => ("account", call.cluster.as_ref()),
        Entity::User => ("user", call.cluster.as_ref()),
        Entity::Qos => ("qos", None),
    };
    let mut words = vec![named("Name", &edit.name)?];
    words.extend(edit.account.map(|account| named("Account", &account)).transpose()?);
    words.extend(cluster.map(|name| format!("Cluster={name}")));
    words.extend((edit.verb == Verb::Modify).then(|| "set".into()));
    run(
        &call,
        &["sacctmgr", "--immediate", verb, entity],
        words.into_iter().chain(assignments(edit.settings)?),
    )
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReservationEdit {
    verb: Verb,
    name: String,
    /// scontrol's.
    #[serde(default)]
    settings: Settings,
}

async fn edit_reservation(call: Call, edit: ReservationEdit) -> Answer<Json<Done>> {
    let verb = match edit.verb {
        Verb::Add => "create",
        Verb::Modify => "update",
        Verb::Remove => "delete",
    };
    run(
        &call,
        &["scontrol", verb],
        [named("ReservationName", &edit.name)?].into_iter().chain(assignments(edit.settings)?),
    )
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Offboarding {
    user: String,
    #[serde(default)]
    reinstate: bool,
}

async fn offboard(call: Call, Offboarding { user, reinstate }: Offboarding) -> Answer<Json<Done>> {
    run(&call, &["users", if reinstate { "reinstate" } else { "offboard" }, "--"], [user]).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Selection {
    user: Option<String>,
    refused: Option<bool>,
    /// Only the entries before this id.
    before: Option<u64>,
    /// At most 1,000.
    count: Option<u32>,
}

async fn audit(call: Call, asked: Selection) -> Answer<Json<Vec<Value>>> {
    let query = AuditQuery {
        actor: asked.user.filter(|user| !user.is_empty()),
        only_refused: asked.refused == Some(true),
        from: None,
        before: asked.before,
        count: asked.count.unwrap_or(100),
    };
    let entries = Vec::<AuditEntry>::from_wire(
        call.app.dbd().read_audit(call.ask(query.to_wire())).await?.into_inner().entries,
    )?;
    Ok(Json(entries.iter().map(sluice_cli::identity::audit_json).collect()))
}
