//! `scontrol show licenses` and `scontrol show assoc_mgr`.

use std::fmt::Write;

use anyhow::{Result, bail, ensure};
use sluice_model::accounts::LimitName;
use sluice_model::enforcement::{LicensesView, LimitUse, LimitsInUse, LimitsView};
use sluice_rpc::client::Patience;
use sluice_rpc::{FromWire, pb};

use super::Control;
use crate::{format, input, json, session, show};

pub fn show_licenses(control: &mut Control, name: Option<&str>) -> Result<()> {
    let view = control
        .cluster
        .call(Patience::Restart, async |mut controller| controller.show_licenses(pb::Empty {}).await);
    let mut licenses = LicensesView::from_wire(view?)?.licenses;
    licenses.retain(|license| name.is_none_or(|name| license.name == name));
    match name {
        _ if control.json => control.printer()?.print(json::licenses(&licenses, format::now())),
        Some(name) if licenses.is_empty() => bail!("query \"{name}\" matched zero licenses."),
        None if licenses.is_empty() => control.notice("No licenses configured in Slurm."),
        _ => session::print(
            licenses.iter().map(|license| show::license(license, control.style)).collect::<String>(),
        ),
    }
}

/// `users=`, `accounts=`, `qos=` and `flags=`. An empty list selects all.
#[derive(Default)]
struct Selection {
    users: Vec<String>,
    accounts: Vec<String>,
    qos: Vec<String>,
    kinds: Vec<String>,
}

fn lists(list: &[String], name: Option<&str>) -> bool {
    list.is_empty() || name.is_none_or(|name| list.iter().any(|listed| listed.eq_ignore_ascii_case(name)))
}

impl Selection {
    fn read(words: &[&str]) -> Result<Self> {
        let mut selection = Self::default();
        for word in words {
            let (key, value) = word.split_once('=').unwrap_or_default();
            let is = |name: &str| !key.is_empty() && name.starts_with(&key.to_ascii_lowercase());
            let list = match () {
                () if is("users") => &mut selection.users,
                () if is("accounts") => &mut selection.accounts,
                () if is("qos") => &mut selection.qos,
                () if is("flags") => &mut selection.kinds,
                () => bail!("invalid entity: {word}; expected users=, accounts=, qos= or flags="),
            };
            list.extend(input::names(value));
        }
        let is_a_kind = |kind: &String| ["assoc", "qos"].iter().any(|known| kind.eq_ignore_ascii_case(known));
        ensure!(
            selection.kinds.iter().all(is_a_kind),
            "flags= takes assoc and qos; sacctmgr shows the users"
        );
        Ok(selection)
    }

    fn includes(&self, holder: &LimitsInUse) -> bool {
        lists(&self.users, holder.user.as_deref())
            && lists(&self.accounts, holder.account.as_deref())
            && lists(&self.qos, holder.qos.as_deref())
    }
}

pub fn show_limits(control: &mut Control, words: &[&str]) -> Result<()> {
    ensure!(!control.json, "--json is not supported for assoc_mgr");
    let selection = Selection::read(words)?;
    let view = control
        .cluster
        .call(Patience::Restart, async |mut controller| controller.show_limits(pb::Empty {}).await);
    let view = LimitsView::from_wire(view?)?;
    let mut text = String::from("Current Association Manager state\n");
    for (kind, title) in [("assoc", "Association"), ("qos", "QOS")] {
        if lists(&selection.kinds, Some(kind)) {
            write!(text, "\n{title} Records\n\n")?;
            let holders = view
                .holders
                .iter()
                .filter(|one| one.qos.is_some() == (kind == "qos") && selection.includes(one));
            holders.for_each(|holder| text += &record(holder, &view.cluster, control.style.one_line));
        }
    }
    session::print(text)
}

fn label(name: LimitName) -> String {
    let short = name.name().replace("PerJob", "PJ").replace("PerNode", "PN").replace("PerUser", "PU");
    match name {
        LimitName::MaxWall => "MaxWallPJ".into(),
        LimitName::MinPrioThreshold => "MinPrioThresh".into(),
        _ => short.replace("PerAccount", "PA"),
    }
}

/// `8(6)` is a limit of 8 with 6 in use, and `N(6)` is no limit.
fn value(limit: &LimitUse) -> Option<String> {
    let amount = match (limit.bound, limit.used) {
        (bound, Some(used)) => format!("{}({used})", bound.map_or("N".into(), |bound| bound.to_string())),
        (bound, None) => bound?.to_string(),
    };
    Some(if limit.tres.is_empty() { amount } else { format!("{}={amount}", limit.tres) })
}

fn record(holder: &LimitsInUse, cluster: &str, one_line: bool) -> String {
    let LimitsInUse { id, qos, account, user, partition, limits } = holder;
    let [account, user, partition] = [account, user, partition].map(|name| name.as_deref().unwrap_or(""));
    let (heading, indent) = match qos {
        None => (
            format!("ClusterName={cluster} Account={account} UserName={user} Partition={partition} ID={id}"),
            4,
        ),
        Some(_) if !user.is_empty() => (format!("    User={user}"), 8),
        Some(_) if !account.is_empty() => (format!("    Account={account}"), 8),
        Some(qos) => (format!("QOS={qos}({id})"), 4),
    };
    let line = |same: &[LimitUse]| {
        let values: Vec<_> = same.iter().filter_map(value).collect();
        let separator = if one_line { " ".into() } else { format!("\n{:indent$}", "") };
        format!("{separator}{}={}", label(same[0].name), values.join(","))
    };
    format!(
        "{heading}{}\n",
        limits.chunk_by(|one, other| one.name == other.name).map(line).collect::<String>()
    )
}
