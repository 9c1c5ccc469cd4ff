//! `sluice versions`: which release each daemon runs, for following an upgrade.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use sluice_model::access::Private;
use sluice_model::hostlist;
use sluice_rpc::client::{CallError, Patience};
use sluice_rpc::pb;
use sluice_rpc::wire::release;
use tonic::Response;

use crate::session::{self, Cluster};

const NAME: &str = "sluice versions";

#[derive(clap::Args)]
pub struct Options {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    program: &'static str,
    version: Option<String>,
    /// The nodes, or why there is no version.
    note: String,
}

pub fn run(options: &Options) -> ExitCode {
    session::finish(NAME, list(options))
}

fn list(options: &Options) -> Result<ExitCode> {
    let mut cluster = Cluster::new(NAME)?;
    let ctld = cluster.client.controller(Patience::Restart, async |mut ctld| ctld.ping(pb::Empty {}).await);
    let ctld = ctld.map_err(session::call_failure)?;
    let dbd = cluster.client.accounting(Patience::Once, async |mut dbd| dbd.ping(pb::Empty {}).await);
    let own = Row { program: "sluice", version: Some(sluice_model::VERSION.into()), note: String::new() };
    let mut rows = vec![own, daemon("ctld", Ok(ctld)), daemon("dbd", dbd)];

    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for node in cluster.view_of(&[Private::Nodes])?.nodes {
        nodes.entry(node.agent.map(|agent| agent.version)).or_default().push(node.spec.name);
    }
    rows.extend(nodes.into_iter().map(|(version, names)| Row {
        program: "noded",
        version,
        note: hostlist::fold_sorted(names),
    }));
    session::print(if options.json { serde_json::to_string(&rows)? + "\n" } else { table(&rows) })?;
    Ok(ExitCode::SUCCESS)
}

fn daemon<T>(program: &'static str, answer: Result<Response<T>, CallError>) -> Row {
    match answer {
        Ok(reply) => Row { program, version: release::stamp_of(&reply), note: String::new() },
        Err(failure) => Row { program, version: None, note: failure.to_string() },
    }
}

fn table(rows: &[Row]) -> String {
    let version = |row: &Row| row.version.clone().unwrap_or_else(|| "unknown".into());
    crate::format::aligned(rows.iter().map(|row| [row.program.into(), version(row), row.note.clone()]))
}
