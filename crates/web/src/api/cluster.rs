//! The cluster at a glance.

use std::collections::HashMap;

use axum::http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sluice_model::access::Private;
use sluice_model::gpu::{GpuPage, GpuView};
use sluice_model::topology::Topology;
use sluice_model::tres::GPU;
use sluice_model::view::{ClusterView, NodeView, PartitionView, Pulse};
use sluice_rpc::client::read_all;
use sluice_rpc::{FromWire, pb};

use super::{Json, Nothing, Route, route};
use crate::call::Call;
use crate::failure::Answer;

const MAX_POINTS: usize = 240;

pub fn routes() -> Vec<Route> {
    vec![
        route(
            Method::GET,
            "/sluice/v1/cluster",
            "Show every node and GPU with its load and health, and the partitions",
            overview,
        ),
        route(Method::GET, "/sluice/v1/trend", "Show the queue and the GPUs' use over the last hours", trend),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Overview {
    name: String,
    /// Whether `PrivateData` hides the nodes.
    is_private: bool,
    nodes: Vec<Node>,
    partitions: Vec<Partition>,
}

#[derive(Serialize, JsonSchema)]
struct Node {
    name: String,
    /// Its leaf switch or block.
    switch: Option<String>,
    state: &'static str,
    flags: Vec<&'static str>,
    reason: Option<String>,
    cpus: u64,
    held_cpus: u64,
    gpus: Vec<Gpu>,
}

#[derive(Serialize, JsonSchema)]
struct Gpu {
    index: u32,
    kind: Option<String>,
    health: &'static str,
    reason: Option<String>,
    is_held: bool,
    busy_percent: Option<u32>,
    memory_used_mb: Option<u64>,
    watts: Option<u32>,
    jobs: Vec<Holder>,
}

#[derive(Serialize, JsonSchema)]
struct Holder {
    id: u32,
    user: String,
    name: String,
}

#[derive(Serialize, JsonSchema)]
struct Partition {
    name: String,
    state: &'static str,
    is_default: bool,
    max_seconds: Option<u64>,
    nodes: usize,
    gpus: u64,
    held_gpus: u64,
    cpus: u64,
    held_cpus: u64,
}

impl From<GpuView> for Gpu {
    fn from(view: GpuView) -> Self {
        let reading = view.reading.unwrap_or_default();
        Self {
            index: view.gpu,
            kind: view.kind,
            health: view.health.name(),
            reason: view.reason.map(|reason| reason.text),
            is_held: view.is_held,
            busy_percent: reading.percent,
            memory_used_mb: reading.memory_used_mb,
            watts: reading.watts,
            jobs: view
                .holders
                .into_iter()
                .map(|own| Holder { id: own.job.0, user: own.user, name: own.name })
                .collect(),
        }
    }
}

async fn overview(call: Call, _: Nothing) -> Answer<Json<Overview>> {
    let mut controller = call.controller();
    let view = ClusterView::from_wire(controller.show_cluster(call.ask(pb::Empty {})).await?.into_inner())?;
    let topology = Topology::from_wire(controller.show_topology(call.ask(pb::Empty {})).await?.into_inner())?;
    let (is_private, mut gpus) =
        (view.withheld.contains(&Private::Nodes), HashMap::<String, Vec<Gpu>>::new());
    if !is_private {
        for page in read_all(controller.list_gpus(call.ask(pb::GpuQuery::default())).await?).await? {
            GpuPage::from_wire(page)?
                .gpus
                .into_iter()
                .for_each(|gpu| gpus.entry(gpu.node.clone()).or_default().push(gpu.into()));
        }
    }
    let leaves = topology.domains.iter().filter(|domain| domain.level == 0);
    let switches: HashMap<_, _> =
        leaves.flat_map(|leaf| leaf.nodes.iter().map(move |node| (node, &leaf.name))).collect();
    let held: HashMap<_, _> = view.nodes.iter().map(|node| (&node.spec.name, &node.allocated)).collect();
    let partition = |PartitionView { partition, total, .. }: &PartitionView| {
        let held = || partition.nodes.iter().filter_map(|name| held.get(name));
        Partition {
            name: partition.name.clone(),
            state: partition.state.name(),
            is_default: partition.is_default,
            max_seconds: partition.max_time.seconds(),
            nodes: partition.nodes.len(),
            gpus: total.get(GPU),
            held_gpus: held().map(|own| own.get(GPU)).sum(),
            cpus: total.cpus,
            held_cpus: held().map(|own| own.cpus).sum(),
        }
    };
    let node = |node: &NodeView| Node {
        name: node.spec.name.clone(),
        switch: switches.get(&node.spec.name).map(ToString::to_string),
        state: node.state.name(),
        flags: node.flags.iter().map(|flag| flag.name()).collect(),
        reason: node.reason.as_ref().map(|reason| reason.text.clone()),
        cpus: node.configured.cpus,
        held_cpus: node.allocated.cpus,
        gpus: gpus.remove(&node.spec.name).unwrap_or_default(),
    };
    let partitions = view.partitions.iter().filter(|own| own.visible).map(partition).collect();
    Ok(Json(Overview {
        name: view.name.clone(),
        is_private,
        nodes: view.nodes.iter().map(node).collect(),
        partitions,
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Span {
    /// Up to a day, and no further back than the controller's start. By default an hour.
    minutes: Option<u16>,
}

#[derive(Serialize, JsonSchema)]
struct Point {
    time: i64,
    running_jobs: u64,
    pending_jobs: u64,
    gpus: u64,
    held_gpus: u64,
    /// The sum of how busy each GPU is, from 0 to 1.
    busy_gpus: f64,
}

/// Oldest first. The last is of this moment.
async fn trend(call: Call, Span { minutes }: Span) -> Answer<Json<Vec<Point>>> {
    let mut pulses = Vec::<Pulse>::from_wire(
        call.controller().show_trend(call.ask(pb::Empty {})).await?.into_inner().pulses,
    )?;
    let from = pulses.last().map_or(0, |last| last.at.seconds()) - i64::from(minutes.unwrap_or(60)) * 60;
    pulses.retain(|pulse| pulse.at.seconds() >= from);
    let point = |Pulse { at, running_jobs, pending_jobs, gpus, held_gpus, busy_percent }| Point {
        time: at.seconds(),
        running_jobs,
        pending_jobs,
        gpus,
        held_gpus,
        busy_gpus: busy_percent as f64 / 100.0,
    };
    let step = pulses.len().div_ceil(MAX_POINTS).max(1);
    Ok(Json(pulses.into_iter().rev().step_by(step).rev().map(point).collect()))
}
