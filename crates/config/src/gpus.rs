//! How GPUs are watched and shared, and how nodes are checked.

use std::path::PathBuf;
use std::time::Duration;

use sluice_model::gpu::profile_size;
use sluice_model::gres::{GPU, MAX_GPU_KINDS_PER_NODE, is_shared};
use sluice_model::hostlist;
use sluice_model::index_set::IndexSet;
use sluice_model::node::NodeSpec;

use crate::fields::Fields;
use crate::values::{self, Parsed, absolute_path};

/// The controller weighs all of them for each waiting job.
const MAX_MIG_NODES: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub struct GpuSettings {
    /// The GPUs do not exist, and each job's load is made up from its comment.
    pub are_pretend: bool,
    pub sample_interval: Duration,
    /// The XIDs that restart the job, that also take out the GPU, and that also drain the node.
    pub job_xids: IndexSet,
    pub gpu_xids: IndexSet,
    pub node_xids: IndexSet,
    /// In name order: the nodes whose GPUs are repartitioned, and those on which the MPS daemon is run.
    pub mig_nodes: Vec<String>,
    pub mps_nodes: Vec<String>,
    pub mig_profiles: Vec<String>,
    pub mps_program: PathBuf,
    /// Run around each switch of the jobs that take turns on GPUs.
    pub suspend_command: Option<String>,
    pub resume_command: Option<String>,
    pub switch_timeout: Duration,
}

/// `HealthCheckProgram` and its companions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HealthCheck {
    pub program: PathBuf,
    /// `None` runs it only when an agent starts.
    pub interval: Option<Duration>,
    pub timeout: Duration,
    /// The states of a node in which it is run.
    pub when_idle: bool,
    pub when_drained_and_idle: bool,
    pub when_mixed: bool,
    pub when_allocated: bool,
    /// The nodes take turns through the interval.
    pub cycles: bool,
}

impl GpuSettings {
    pub fn repartitions(&self, node: &str) -> bool {
        self.mig_nodes.binary_search_by(|own| own.as_str().cmp(node)).is_ok()
    }

    pub fn runs_mps(&self, node: &str) -> bool {
        self.mps_nodes.binary_search_by(|own| own.as_str().cmp(node)).is_ok()
    }
}

pub(crate) fn read(toml: &Fields, nodes: &[NodeSpec]) -> GpuSettings {
    let is_shared = |node: &NodeSpec| node.gres.iter().any(|gres| is_shared(&gres.name));
    let has = |node: &NodeSpec, name: &str| node.gres.iter().any(|gres| gres.name == name);
    let may_repartition = |node: &NodeSpec| has(node, GPU) && !is_shared(node);
    let settings = GpuSettings {
        are_pretend: toml.value("gpu.pretend", values::yes_or_no),
        sample_interval: toml.value("telemetry.interval", interval),
        job_xids: toml.value("health.job_xids", xids),
        gpu_xids: toml.value("health.gpu_xids", xids),
        node_xids: toml.value("health.node_xids", xids),
        mig_nodes: toml
            .value("mig.nodes", among(nodes, may_repartition, "needs GPUs, without shards or MPS")),
        mps_nodes: toml.value("mps.nodes", among(nodes, |node| has(node, "mps"), "has no mps in its Gres")),
        mig_profiles: toml.value("mig.profiles", profiles),
        mps_program: toml.value("mps.control_program", |text| values::text(text).map(PathBuf::from)),
        suspend_command: toml.given("gang.suspend_command", values::text),
        resume_command: toml.given("gang.resume_command", values::text),
        switch_timeout: Duration::from_secs(toml.value("gang.command_timeout", values::within(1..=3600))),
    };
    let lists = [
        ("health.job_xids", &settings.job_xids),
        ("health.gpu_xids", &settings.gpu_xids),
        ("health.node_xids", &settings.node_xids),
    ];
    for (at, (key, xids)) in lists.iter().enumerate() {
        for (wider, others) in &lists[at + 1..] {
            if let Some(xid) = xids.intersection(others).first() {
                toml.warn(key, format!("XID {xid} is in {wider} too, which holds"));
            }
        }
    }
    if settings.mig_nodes.len() > MAX_MIG_NODES {
        toml.error("mig.nodes", format!("mig.nodes may name {MAX_MIG_NODES} nodes"));
    }
    for (key, needed) in [
        ("mig.nodes", "mig.profiles"),
        ("mig.profiles", "mig.nodes"),
        ("gang.suspend_command", "gang.resume_command"),
        ("gang.resume_command", "gang.suspend_command"),
        ("gang.suspend_command", "gang.gpu_partitions"),
    ] {
        if !toml.has(needed) {
            toml.error(key, format!("{key} needs {needed}"));
        }
    }
    settings
}

pub(crate) fn health_check(global: &Fields) -> Option<HealthCheck> {
    let (states, interval) =
        (global.words("HealthCheckNodeState"), global.value("HealthCheckInterval", values::timeout));
    let named = ["IDLE", "NONDRAINED_IDLE", "MIXED", "ALLOC"].map(|word| states.has(word));
    let is_any = states.has("ANY") || !named.contains(&true);
    let [idle, undrained, when_mixed, when_allocated] = named.map(|is_named| is_named || is_any);
    Some(HealthCheck {
        timeout: global.value("HealthCheckTimeout", values::timeout).unwrap_or(Duration::from_secs(60)),
        program: global.given("HealthCheckProgram", absolute_path)?,
        interval: interval.filter(|_| !states.has("START_ONLY")),
        when_idle: idle || undrained,
        when_drained_and_idle: idle,
        when_mixed,
        when_allocated,
        cycles: states.has("CYCLE"),
    })
}

fn interval(text: &str) -> Parsed<Duration> {
    // NVML needs its samples of the finer counters more than 100 ms apart.
    let seconds = text.parse().ok().filter(|seconds| (0.2..=300.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "expected seconds, from 0.2 to 300".into())
}

fn xids(text: &str) -> Parsed<IndexSet> {
    values::items(text).map(|xid| values::within(1..=999_u32)(xid.trim())).collect()
}

fn among(
    nodes: &[NodeSpec],
    suits: impl Fn(&NodeSpec) -> bool,
    otherwise: &str,
) -> impl Fn(&str) -> Parsed<Vec<String>> {
    move |text| {
        let mut names =
            hostlist::expand(&text.replace(char::is_whitespace, "")).map_err(|error| error.why)?;
        for name in &names {
            let at = crate::nodes::position(nodes, name).ok_or_else(|| format!("no node is named {name}"))?;
            suits(&nodes[at]).then_some(()).ok_or_else(|| format!("node {name} {otherwise}"))?;
        }
        names.sort();
        Ok(names)
    }
}

fn profiles(text: &str) -> Parsed<Vec<String>> {
    let mut names: Vec<_> = values::items(text).map(|name| name.trim().to_lowercase()).collect();
    names.sort();
    names.dedup();
    let is_plain = |name: &str| {
        profile_size(name).is_some_and(|(slices, gb)| {
            (1..=7).contains(&slices) && gb > 0 && name == format!("{slices}g.{gb}gb")
        })
    };
    match names.iter().find(|name| !is_plain(name)) {
        Some(name) => Err(format!("{name} is not a MIG profile such as 3g.40gb")),
        None if (1..MAX_GPU_KINDS_PER_NODE).contains(&names.len()) => Ok(names),
        None => Err(format!("expected 1 to {} profiles", MAX_GPU_KINDS_PER_NODE - 1)),
    }
}
