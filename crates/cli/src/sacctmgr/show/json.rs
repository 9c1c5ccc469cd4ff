//! Records in the shapes of Slurm's JSON.

use serde_json::{Value, json};
use sluice_model::accounts::{LimitName as L, Limits, Qos, QosFlag, Registry, Shares, TrackedTres, WcKey};
use sluice_model::preemption::PreemptMode;

use super::fields::{self, type_and_name};
use super::request::{Flag, Request};
use super::rows::Row;
use crate::json::Number;
use crate::sacctmgr::terms::PARENT_SHARES;
use crate::sacctmgr::tree::Placed;

/// The key of a listing, and the maker of one item from the rows that are about one record.
pub type Shape = (&'static str, fn(&[Row], &Request, &Registry) -> Option<Value>);

pub const ACCOUNTS: Shape = ("accounts", account);
pub const ASSOCIATIONS: Shape = ("associations", association);
pub const CLUSTERS: Shape = ("clusters", cluster);
pub const QOS: Shape = ("qos", qos);
pub const TRES: Shape = ("TRES", |rows, _, _| Some(amount(rows[0].tres?, 0)));
pub const USERS: Shape = ("users", user);
pub const WCKEYS: Shape = ("wckeys", |rows, _, _| Some(wckey(rows[0].wckey?)));

/// With `WithAssoc`, an account or a user has several rows.
pub fn are_of_one_record(first: &Row, second: &Row) -> bool {
    let names =
        |row: &Row| (row.account.map(|account| account.name.clone()), row.user.map(|user| user.name.clone()));
    names(first) != (None, None) && names(first) == names(second)
}

fn amount(tres: &TrackedTres, count: u64) -> Value {
    let (kind, name) = type_and_name(&tres.name);
    json!({ "type": kind, "name": name, "id": tres.id, "count": count })
}

fn limit(limits: &Limits, name: L, registry: &Registry) -> Value {
    match name.is_by_tres() {
        true => registry
            .tres
            .iter()
            .filter_map(|tres| Some(amount(tres, limits.get(name, &tres.name)?)))
            .collect(),
        false => json!(Number::or_infinite(limits.get(name, ""))),
    }
}

fn decimal(number: Option<f64>) -> Number<f64> {
    Number { set: number.is_some(), infinite: number.is_none(), number: number.unwrap_or(0.0) }
}

fn place(Placed { association, .. }: Placed) -> Value {
    json!({
        "account": association.account,
        "cluster": association.cluster,
        "partition": association.partition.as_deref().unwrap_or_default(),
        "user": association.user.as_deref().unwrap_or_default(),
        "id": association.id.0,
    })
}

fn places(rows: &[Row]) -> Value {
    rows.iter().filter_map(|row| row.placed).map(place).collect()
}

fn association(rows: &[Row], request: &Request, registry: &Registry) -> Option<Value> {
    let (placed, limits) = (rows[0].placed?, fields::limits_of(&rows[0], request));
    let (association, of) = (placed.association, |name| limit(&limits, name, registry));
    let Value::Object(mut rest) = json!({
        "accounting": [],
        "comment": association.comment,
        "default": { "qos": fields::default_qos(placed, request).unwrap_or_default() },
        "flags": [],
        "max": {
            "jobs": {
                "per": {
                    "count": of(L::GrpJobs),
                    "accruing": of(L::GrpJobsAccrue),
                    "submitted": of(L::GrpSubmitJobs),
                    "wall_clock": of(L::MaxWall),
                },
                "active": of(L::MaxJobs),
                "accruing": of(L::MaxJobsAccrue),
                "total": of(L::MaxSubmitJobs),
            },
            "tres": {
                "total": of(L::GrpTres),
                "group": { "minutes": of(L::GrpTresMins), "active": of(L::GrpTresRunMins) },
                "minutes": { "total": [], "per": { "job": of(L::MaxTresMinsPerJob) } },
                "per": { "job": of(L::MaxTresPerJob), "node": of(L::MaxTresPerNode) },
            },
            "per": { "account": { "wall_clock": of(L::GrpWall) } },
        },
        "is_default": association.is_default,
        "lineage": placed.lineage(),
        "min": { "priority_threshold": of(L::MinPrioThreshold) },
        "parent_account": placed.parent_name().unwrap_or_default(),
        "priority": Number::or_infinite(fields::priority(placed, request)),
        "qos": fields::qos_names(placed, request),
        "shares_raw": if let Shares::Own(shares) = association.shares { shares } else { PARENT_SHARES },
    }) else {
        return None;
    };
    rest.append(place(placed).as_object_mut()?);
    Some(rest.into())
}

fn account(rows: &[Row], _: &Request, _: &Registry) -> Option<Value> {
    let account = rows[0].account?;
    let coordinator =
        |user: &&str| json!({ "name": user, "direct": account.coordinators.iter().any(|name| name == user) });
    Some(json!({
        "associations": places(rows),
        "coordinators": Value::from_iter(rows[0].coordination.iter().map(coordinator)),
        "description": account.description,
        "name": account.name,
        "organization": account.organization,
        "flags": [],
    }))
}

fn user(rows: &[Row], request: &Request, registry: &Registry) -> Option<Value> {
    let (row, user) = (&rows[0], rows[0].user?);
    let coordinated = row.coordination.iter().map(|name| {
        let account = registry.accounts.iter().find(|account| account.name == *name);
        json!({ "name": name, "direct": account.is_some_and(|account| account.coordinators.contains(&user.name)) })
    });
    let default = rows.iter().filter_map(|row| row.placed).find(|placed| placed.association.is_default);
    let default_qos = default.and_then(|placed| placed.tree.qos_named(fields::default_qos(placed, request)?));
    let wckeys =
        registry.wckeys.iter().filter(|wckey| request.has(Flag::WithAssociations) && wckey.user == user.name);
    Some(json!({
        "administrator_level": [user.admin_level.name()],
        "associations": places(rows),
        "coordinators": Value::from_iter(coordinated),
        "default": {
            "qos": default_qos.map_or(0, |qos| qos.id.0),
            "account": row.default_account,
            "wckey": row.default_wckey,
        },
        "flags": ["NONE"],
        "name": user.name,
        "old_name": "",
        "wckeys": Value::from_iter(wckeys.map(wckey)),
    }))
}

fn wckey(WcKey { id, name, cluster, user, .. }: &WcKey) -> Value {
    json!({ "accounting": [], "cluster": cluster, "id": id, "name": name, "user": user, "flags": [] })
}

fn cluster(rows: &[Row], _: &Request, registry: &Registry) -> Option<Value> {
    let cluster = rows[0].cluster?;
    Some(json!({
        "controller": { "host": cluster.control_host, "port": cluster.control_port },
        "flags": [],
        "name": cluster.name,
        "nodes": cluster.node_list,
        "associations": { "root": rows[0].placed.map(place) },
        "rpc_version": fields::rpc_version(cluster),
        "tres": Value::from_iter(registry.tres.iter().map(|tres| amount(tres, cluster.tres.get(&tres.name)))),
    }))
}

const QOS_FLAGS: [(QosFlag, &str); QosFlag::ALL.len()] = [
    (QosFlag::PartitionMinNodes, "PARTITION_MINIMUM_NODE"),
    (QosFlag::PartitionMaxNodes, "PARTITION_MAXIMUM_NODE"),
    (QosFlag::PartitionTimeLimit, "PARTITION_TIME_LIMIT"),
    (QosFlag::EnforceUsageThreshold, "ENFORCE_USAGE_THRESHOLD"),
    (QosFlag::NoReserve, "NO_RESERVE"),
    (QosFlag::RequiresReservation, "REQUIRED_RESERVATION"),
    (QosFlag::DenyOnLimit, "DENY_LIMIT"),
    (QosFlag::OverPartQos, "OVERRIDE_PARTITION_QOS"),
    (QosFlag::NoDecay, "NO_DECAY"),
    (QosFlag::UsageFactorSafe, "USAGE_FACTOR_SAFE"),
    (QosFlag::Relative, "RELATIVE"),
];

fn qos(rows: &[Row], _: &Request, registry: &Registry) -> Option<Value> {
    let qos = rows[0].qos?;
    let modes = [PreemptMode::Suspend, PreemptMode::Requeue, PreemptMode::Cancel, PreemptMode::Gang];
    let mut modes =
        Vec::from_iter(modes.iter().filter(|mode| qos.preempt_mode.contains(mode)).map(|mode| mode.name()));
    modes.extend(qos.preempt_mode.is_empty().then_some("DISABLED"));
    Some(json!({
        "description": qos.description,
        "flags": Value::from_iter(QOS_FLAGS.iter().filter(|(flag, _)| qos.has(*flag)).map(|(_, name)| *name)),
        "id": qos.id.0,
        "limits": qos_limits(qos, registry),
        "name": qos.name,
        "preempt": {
            "list": qos.preempts,
            "mode": modes,
            "exempt_time": Number::or_infinite(qos.preempt_exempt_seconds),
        },
        "priority": Number::of(qos.priority),
        "usage_factor": decimal(Some(qos.usage_factor)),
        "usage_threshold": decimal(qos.usage_threshold),
    }))
}

fn qos_limits(qos: &Qos, registry: &Registry) -> Value {
    let of = |name| limit(&qos.limits, name, registry);
    let per = |account, user| json!({ "account": of(account), "user": of(user) });
    json!({
        "grace_time": qos.grace_seconds,
        "max": {
            "active_jobs": { "accruing": of(L::GrpJobsAccrue), "count": of(L::GrpJobs) },
            "jobs": {
                "count": of(L::GrpSubmitJobs),
                "active_jobs": { "per": per(L::MaxJobsPerAccount, L::MaxJobsPerUser) },
                "per": per(L::MaxSubmitJobsPerAccount, L::MaxSubmitJobsPerUser),
            },
            "tres": {
                "total": of(L::GrpTres),
                "minutes": {
                    "total": of(L::GrpTresMins),
                    "per": {
                        "qos": of(L::GrpTresRunMins),
                        "job": of(L::MaxTresMinsPerJob),
                        "account": of(L::MaxTresRunMinsPerAccount),
                        "user": of(L::MaxTresRunMinsPerUser),
                    },
                },
                "per": {
                    "account": of(L::MaxTresPerAccount),
                    "job": of(L::MaxTresPerJob),
                    "node": of(L::MaxTresPerNode),
                    "user": of(L::MaxTresPerUser),
                },
            },
            "wall_clock": { "per": { "qos": of(L::GrpWall), "job": of(L::MaxWall) } },
            "accruing": { "per": per(L::MaxJobsAccruePerAccount, L::MaxJobsAccruePerUser) },
        },
        "factor": decimal(qos.limit_factor),
        "min": { "priority_threshold": of(L::MinPrioThreshold), "tres": { "per": { "job": of(L::MinTresPerJob) } } },
    })
}
