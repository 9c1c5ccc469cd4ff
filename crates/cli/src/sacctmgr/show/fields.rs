//! The fields of `format=`. Any may be asked of any kind of record.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use sluice_model::accounts::{Association, Cluster, Limits, Qos};
use sluice_model::hostlist;
use sluice_model::time::long_form;

use super::request::{Flag, Request};
use super::rows::Row;
use crate::format::{self, Align, Column, joined};
use crate::input::field_list::name_and_shape;
use crate::sacctmgr::limits::{self, LimitKey};
use crate::sacctmgr::tree::{Placed, own_qos};
use crate::sacctmgr::{qos, report, word};

/// The protocol number of the Slurm release that Sluice answers as.
pub const RPC_VERSION: u32 = 11520;
const TREE_WIDTH: usize = 20;

type Reader = fn(&Row, &Request) -> Option<String>;

#[derive(Clone, Copy)]
pub enum Field {
    Limit(&'static LimitKey),
    Other(Reader),
}

/// Spellings, heading, width and value.
#[rustfmt::skip]
const FIELDS: &[(&str, &str, usize, Reader)] = &[
    ("Acc.ount|Acct", "Account", 10, account),
    ("Acti.on", "Action", 20, |row, _| Some(row.transaction?.action.clone())),
    ("Acto.r", "Actor", 10, |row, _| Some(row.transaction?.actor.clone())),
    ("Ad.minLevel", "Admin", 9, |row, _| Some(row.user?.admin_level.to_string())),
    ("Cl.usters", "Cluster", 10, cluster),
    ("Cla.ssification", "Class", 9, never_set),
    ("Com.ment", "Comment", 20, |row, _| Some(association(row)?.comment.clone())),
    ("ControlH.ost", "ControlHost", 15, |row, _| Some(row.cluster?.control_host.clone())),
    ("ControlP.ort", "ControlPort", 12, |row, _| Some(row.cluster?.control_port.to_string())),
    ("Coo.rdinators", "Coord Accounts", 20, |row, _| Some(joined(&row.coordination))),
    ("DefaultA.ccount", "Def Acct", 10, |row, _| Some(row.default_account.into())),
    ("DefaultQ.OS", "Def QOS", 9, |row, request| Some(default_qos(row.placed?, request)?.into())),
    ("DefaultW.CKey", "Def WCKey", 10, |row, _| Some(row.default_wckey.into())),
    ("Des.cription", "Descr", 20, |row, _| row.qos.map(|qos| &qos.description).or(row.account.map(|account| &account.description)).cloned()),
    ("Fa.irshare|Sh.ares", "Share", 9, |row, _| Some(report::shares(association(row)?.shares))),
    ("Fea.tures", "Features", 20, never_set),
    ("Fed.eration", "Federation", 10, never_set),
    ("FedS.tate", "FedState", 12, |row, _| row.cluster.map(|_| "NA".into())),
    ("Fl.ags", "Flags", 20, flags),
    ("Gra.ceTime", "GraceTime", 10, |row, _| Some(long_form(row.qos?.grace_seconds.into()))),
    ("ID", "ID", 6, id),
    ("Inf.o", "Info", 20, |row, _| Some(row.transaction?.info.clone())),
    ("L.ineage", "Lineage", 20, |row, _| Some(row.placed?.lineage())),
    ("Lim.itFactor", "LimitFactor", 11, |row, _| row.qos?.limit_factor.map(decimal)),
    ("Na.me", "Name", 10, name),
    ("NodeC.ount", "NodeCount", 9, |row, _| Some(hostlist::expand(&row.cluster?.node_list).ok()?.len().to_string())),
    ("NodeN.ames", "NodeName", 15, |row, _| Some(row.cluster?.node_list.clone())),
    ("O.rganization", "Org", 20, |row, _| Some(row.account?.organization.clone())),
    ("ParentI.D", "ParentID", 8, |row, _| Some(association(row)?.parent.map_or(0, |id| id.0).to_string())),
    ("ParentN.ame", "ParentName", 10, |row, request| row.placed?.parent_name().filter(|_| !request.has(Flag::WithoutParentInfo)).map(Into::into)),
    ("Part.ition", "Partition", 10, |row, _| association(row)?.partition.clone()),
    ("Preempt", "Preempt", 10, |row, _| Some(joined(BTreeSet::from_iter(&row.qos?.preempts)))),
    ("PreemptE.xemptTime", "PreemptExemptTime", 19, |row, _| Some(long_form(row.qos?.preempt_exempt_seconds?.into()))),
    ("Preempti.ble", "Preemptible", 11, |row, _| Some(qos::preemptible(row.qos?).into())),
    ("PreemptM.ode", "PreemptMode", 11, |row, _| row.qos.map(preempt_mode)),
    ("Pri.ority", "Priority", 10, |row, request| Some(row.qos.map(|qos| qos.priority).or_else(|| priority(row.placed?, request))?.to_string())),
    ("P.roblem", "Problem", 40, |row, _| Some(row.problem.into())),
    ("QOS.Level", "QOS", 20, |row, request| Some(qos_names(row.placed?, request).join(","))),
    ("QOSR.awLevel", "QOS_RAW", 10, |row, request| Some(qos_ids(row.placed?, request))),
    ("RP.C", "RPC", 5, |row, _| Some(rpc_version(row.cluster?).to_string())),
    ("Ti.meStamp", "Time", 19, |row, _| Some(format::timestamp(row.transaction?.at).to_string())),
    ("TR.ES", "TRES", 20, |row, _| Some(limits::tres_list(row.cluster?.tres.entries()))),
    ("Ty.pe", "Type", 8, |row, _| Some(type_and_name(&row.tres?.name).0.into())),
    ("U.ser", "User", 10, user),
    ("UsageF.actor", "UsageFactor", 11, |row, _| Some(decimal(row.qos?.usage_factor))),
    ("UsageT.hreshold", "UsageThres", 10, |row, _| row.qos?.usage_threshold.map(decimal)),
    ("WC.Key", "WCKey", 10, |row, _| Some(row.wckey?.name.clone())),
    ("WCKeys", "WCKeys", 20, |row, _| Some(row.wckey?.name.clone())),
    ("Wh.ere", "Where", 20, |row, _| Some(row.transaction?.target.clone())),
];

impl Field {
    /// Reads `NAME`, `NAME%WIDTH` or `NAME%-WIDTH`.
    pub fn read(item: &str, request: &Request) -> Result<(Self, Column)> {
        let (name, shape) = name_and_shape(item)?;
        let other = FIELDS.iter().find(|(spellings, ..)| word::is(name, spellings));
        let other = other.map(|&(_, heading, width, reader)| (Self::Other(reader), heading, width));
        let limit = || LimitKey::find(name).map(|key| (Self::Limit(key), key.heading, key.width));
        let (field, heading, width) =
            other.or_else(limit).with_context(|| format!("Unknown field '{name}'"))?;
        let usual = match heading == "Account" && request.has(Flag::Tree) {
            true => (TREE_WIDTH, Align::Left),
            false => (width, Align::Right),
        };
        let (width, align) = shape.filter(|(width, _)| *width > 0).unwrap_or(usual);
        Ok((field, Column::new(heading, width, align)))
    }

    /// `limits` are the row's, from [`limits_of`].
    pub fn value(self, row: &Row, limits: &Limits, request: &Request) -> String {
        match self {
            Self::Limit(key) if row.qos.is_some() => limits::text(limits, limits::on_qos(key.name), key.tres),
            Self::Limit(key) => limits::text(limits, key.name, key.tres),
            Self::Other(reader) => reader(row, request).unwrap_or_default(),
        }
    }
}

pub fn limits_of(row: &Row, request: &Request) -> Limits {
    match (row.qos, row.placed) {
        (Some(qos), _) => qos.limits.clone(),
        (_, Some(Placed { association, tree })) if request.inherits() => tree.limits(association.id),
        (_, Some(Placed { association, .. })) => association.limits.clone(),
        _ => Limits::default(),
    }
}

/// For what only federations and classified clusters have.
fn never_set(_: &Row, _: &Request) -> Option<String> {
    None
}

fn association<'a>(row: &Row<'a>) -> Option<&'a Association> {
    Some(row.placed?.association)
}

fn account(row: &Row, request: &Request) -> Option<String> {
    if let Some(transaction) = row.transaction {
        return request.has(Flag::WithAssociations).then(|| transaction.accounts.join(","));
    }
    let name = row.account.map(|account| &account.name).or_else(|| Some(&association(row)?.account))?;
    Some(" ".repeat(row.depth) + name)
}

fn user(row: &Row, request: &Request) -> Option<String> {
    if let Some(transaction) = row.transaction {
        return request.has(Flag::WithAssociations).then(|| transaction.users.join(","));
    }
    let named = row.user.map(|user| &user.name).or(row.wckey.map(|wckey| &wckey.user));
    named.or_else(|| association(row)?.user.as_ref()).cloned()
}

fn cluster(row: &Row, _: &Request) -> Option<String> {
    let named = row.cluster.map(|cluster| &cluster.name).or(row.wckey.map(|wckey| &wckey.cluster));
    let named = named.or_else(|| Some(&association(row)?.cluster)).cloned();
    named.or_else(|| Some(row.transaction?.clusters.join(",")))
}

fn name(row: &Row, _: &Request) -> Option<String> {
    let named = row.qos.map(|qos| &qos.name).or(row.wckey.map(|wckey| &wckey.name)).cloned();
    named.or_else(|| Some(type_and_name(&row.tres?.name).1.into()))
}

fn id(row: &Row, _: &Request) -> Option<String> {
    let ids = [
        row.cluster.map(|_| 0),
        row.qos.map(|qos| qos.id.0),
        row.wckey.map(|wckey| wckey.id),
        row.tres.map(|tres| tres.id),
        association(row).map(|association| association.id.0),
    ];
    let id = ids.into_iter().flatten().next().map(u64::from);
    Some(id.or(row.transaction.map(|transaction| transaction.id))?.to_string())
}

fn flags(row: &Row, _: &Request) -> Option<String> {
    let could_have = row.cluster.is_none() && (row.account.is_some() || row.placed.is_some());
    row.qos.map(qos::flags).or_else(|| could_have.then(|| "None".into()))
}

fn preempt_mode(qos: &Qos) -> String {
    Some(qos::preempt_mode(qos)).filter(|mode| !mode.is_empty()).unwrap_or_else(|| "cluster".into())
}

fn decimal(number: f64) -> String {
    format!("{number:.6}")
}

/// Zero until its controller has been heard from.
pub fn rpc_version(cluster: &Cluster) -> u32 {
    if cluster.control_host.is_empty() { 0 } else { RPC_VERSION }
}

pub fn type_and_name(tres: &str) -> (&str, &str) {
    tres.split_once('/').unwrap_or((tres, ""))
}

pub fn priority(Placed { association, tree }: Placed, request: &Request) -> Option<u32> {
    if request.inherits() { tree.priority(association.id) } else { association.priority }
}

pub fn default_qos<'a>(Placed { association, tree }: Placed<'a>, request: &Request) -> Option<&'a str> {
    if request.inherits() { tree.default_qos(association.id) } else { association.default_qos.as_deref() }
}

/// In order of name. `WithRawQOS` lists the additions and removals, instead of making them.
pub fn qos_names(Placed { association, tree }: Placed, request: &Request) -> Vec<String> {
    let is_raw = request.has(Flag::WithRawQos);
    if request.inherits() && !is_raw {
        return tree.allowed_qos(association.id).into_iter().map(Into::into).collect();
    }
    let mut names = BTreeSet::new();
    for above in tree.lineage(association.id) {
        names.extend(own_qos(above));
        if above.qos.own.is_some() || !request.inherits() {
            break;
        }
    }
    let is_shown = |name: &String| is_raw || !name.starts_with('-');
    let shown = |name: String| if is_raw { name } else { name.trim_start_matches('+').into() };
    Vec::from_iter(BTreeSet::from_iter(names.into_iter().filter(is_shown).map(shown)))
}

fn qos_ids(placed: Placed, request: &Request) -> String {
    let names = qos_names(placed, request);
    let ids = names.iter().filter_map(|signed| {
        let name = signed.trim_start_matches(['+', '-']);
        Some((&signed[..signed.len() - name.len()], placed.tree.qos_named(name)?.id.0))
    });
    joined(BTreeSet::from_iter(ids).into_iter().map(|(sign, id)| format!("{sign}{id}")))
}
