//! `sluice gpus`: every GPU with its job, load and health, and draining one by hand.

pub mod top;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sluice_model::gpu::{GpuChange, GpuHealth, GpuPage, GpuQuery, GpuRef, GpuView};
use sluice_model::hostlist;
use sluice_model::time::short_form;
use sluice_rpc::client::{Patience, read_all};
use sluice_rpc::{FromWire, ToWire, pb};

use crate::format::joined;
use crate::format::sheet::{Cell, Sheet};
use crate::session::{self, Cluster};

const NAME: &str = "sluice gpus";
/// A shorter idle spell is not worth a mention.
const NOTED_IDLE_SECONDS: u64 = 60;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    change: Option<Change>,
    /// Only these nodes' GPUs, as dgx[01-04]
    #[arg(value_name = "NODES")]
    nodes: Vec<String>,
    /// Only the GPUs that are not in service
    #[arg(long)]
    unhealthy: bool,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Give no new job to these GPUs; a job that has one runs on
    Drain {
        /// As dgx01:3, dgx01:0-3 or dgx[01-02]:7
        #[arg(required = true, value_name = "NODE:GPU")]
        gpus: Vec<String>,
        /// Why, for `sluice gpus` to show
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// Put GPUs that were drained, or have failed, back in service
    Resume {
        /// As dgx01:3, dgx01:0-3 or dgx[01-02]:7
        #[arg(required = true, value_name = "NODE:GPU")]
        gpus: Vec<String>,
    },
}

pub fn run(options: &Options) -> ExitCode {
    let outcome = Cluster::new(NAME).and_then(|mut cluster| match &options.change {
        Some(Change::Drain { gpus, reason }) => change(&mut cluster, gpus, Some(reason.clone())),
        Some(Change::Resume { gpus }) => change(&mut cluster, gpus, None),
        None => list(&mut cluster, options),
    });
    session::finish(NAME, outcome.map(|()| ExitCode::SUCCESS))
}

fn named(word: &str) -> Result<Vec<GpuRef>> {
    let malformed = || format!("{word} names no GPU; write it like dgx01:3 or dgx01:0-3");
    let (nodes, numbers) = word.rsplit_once(':').with_context(malformed)?;
    let gpus: sluice_model::index_set::IndexSet =
        numbers.trim_matches(['[', ']']).parse().ok().with_context(malformed)?;
    let nodes = hostlist::expand(nodes)?;
    ensure!(!gpus.is_empty() && !nodes.is_empty(), malformed());
    Ok(nodes.into_iter().map(|node| GpuRef { node, gpus: gpus.clone() }).collect())
}

fn change(cluster: &mut Cluster, words: &[String], reason: Option<String>) -> Result<()> {
    let gpus = words.iter().map(|word| named(word)).collect::<Result<Vec<_>>>()?.concat();
    let (nodes, is_resuming) = (Vec::from_iter(gpus.iter().map(|own| own.node.clone())), reason.is_none());
    let change: pb::GpuChange = GpuChange { gpus, reason }.to_wire();
    cluster.call(Patience::Restart, async |mut controller| controller.update_gpus(change.clone()).await)?;
    // A fault may have drained the node as well.
    let views = if is_resuming { fetch(cluster, nodes).unwrap_or_default() } else { Vec::new() };
    let mut drained: Vec<_> =
        views.iter().filter(|gpu| gpu.health == GpuHealth::NodeDrained).map(|gpu| &gpu.node).collect();
    drained.dedup();
    for node in drained {
        session::note(format_args!(
            "{node} itself is still drained; `scontrol update NodeName={node} State=RESUME` ends that"
        ));
    }
    Ok(())
}

fn fetch(cluster: &mut Cluster, nodes: Vec<String>) -> Result<Vec<GpuView>> {
    let query: pb::GpuQuery = GpuQuery { nodes }.to_wire();
    let pages = cluster.client.controller(Patience::Restart, async |mut controller| {
        read_all(controller.list_gpus(query.clone()).await?).await
    });
    let pages: Vec<GpuPage> = Vec::from_wire(pages.map_err(session::call_failure)?)?;
    Ok(pages.into_iter().flat_map(|page| page.gpus).collect())
}

fn expand(lists: &[String]) -> Result<Vec<String>> {
    Ok(lists.iter().map(|list| hostlist::expand(list)).collect::<Result<Vec<_>, _>>()?.concat())
}

fn is_out(gpu: &GpuView) -> bool {
    !matches!(gpu.health, GpuHealth::Ok | GpuHealth::Repartitioning)
}

fn list(cluster: &mut Cluster, options: &Options) -> Result<()> {
    let mut gpus = fetch(cluster, expand(&options.nodes)?)?;
    gpus.retain(|gpu| !options.unhealthy || is_out(gpu));
    if options.json {
        return session::print(format!("{}\n", serde_json::Value::from_iter(gpus.iter().map(as_json))));
    }
    let headings = ["GPU", "Type", "Job", "User", "Busy%", "Mem GiB", "Of", "Watts", "Health", "Note"];
    let columns = headings.map(|heading| ("", heading)).into();
    session::print(Sheet { columns, rows: gpus.iter().map(row).collect(), ..Sheet::default() }.text())
}

fn row(gpu: &GpuView) -> Vec<Cell> {
    let reading = gpu.reading.unwrap_or_default();
    let gigabytes = |megabytes: Option<u64>| Cell::decimal(megabytes.map(|count| count as f64 / 1024.0), 1);
    let jobs = joined(gpu.holders.iter().map(|holder| &holder.label));
    let idle = (reading.idle_seconds >= NOTED_IDLE_SECONDS)
        .then(|| format!("idle for {}", short_form(reading.idle_seconds)));
    let part = gpu.card.as_ref().map(|card| format!("part of {card}"));
    vec![
        Cell::text(format!("{}:{}", gpu.node, gpu.gpu)),
        Cell::text(gpu.kind.clone().unwrap_or_default()),
        Cell::text(if gpu.is_held && jobs.is_empty() { "(private)".into() } else { jobs }),
        Cell::text(joined(gpu.holders.iter().map(|holder| &holder.user))),
        Cell::decimal(reading.percent.map(f64::from), 0),
        gigabytes(reading.memory_used_mb),
        gigabytes(reading.memory_mb),
        Cell::decimal(reading.watts.map(f64::from), 0),
        Cell::text(gpu.health.name()),
        Cell::text(
            gpu.reason.as_ref().map(|reason| reason.text.clone()).or(idle).or(part).unwrap_or_default(),
        ),
    ]
}

fn as_json(gpu: &GpuView) -> serde_json::Value {
    let jobs = gpu
        .holders
        .iter()
        .map(|own| json!({ "job_id": own.job.0, "job": own.label, "user": own.user, "name": own.name, "is_suspended": own.is_suspended }));
    let reading = gpu.reading.unwrap_or_default();
    json!({
        "node": gpu.node,
        "gpu": gpu.gpu,
        "type": gpu.kind,
        "uuid": gpu.uuid,
        "part_of": gpu.card,
        "is_held": gpu.is_held,
        "jobs": jobs.collect::<Vec<_>>(),
        "busy_percent": reading.percent,
        "memory_used_mb": reading.memory_used_mb,
        "memory_mb": reading.memory_mb,
        "watts": reading.watts,
        "idle_seconds": reading.percent.map(|_| reading.idle_seconds),
        "health": gpu.health.name(),
        "reason": gpu.reason.as_ref().map(|reason| &reason.text),
        "reason_time": gpu.reason.as_ref().map(|reason| reason.at.seconds()),
        "reason_uid": gpu.reason.as_ref().map(|reason| reason.by.0),
    })
}
