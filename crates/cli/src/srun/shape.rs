//! What a step asks of its job.

use anyhow::{Result, ensure};
use sluice_model::distribution::{Distribution, NodeOrder};
use sluice_model::hostlist::sort_key;
use sluice_model::resources::{Resources, Sharing};
use sluice_model::step::{InheritedTotals, StepKind, StepShape};

use super::inherited;
use crate::allocation::resources;
use crate::input;
use crate::options::Options;

const KINDS: [(&str, StepKind); 3] = [
    ("interactive", StepKind::Interactive),
    ("external-launcher", StepKind::ExternalLauncher),
    ("overlap", StepKind::Overlapping),
];

/// Reads settled options. What it had to adjust is added to `warnings`.
pub fn read(options: &Options, warnings: &mut Vec<String>) -> Result<StepShape> {
    let plane_size = std::env::var("SLURM_DIST_PLANESIZE").ok();
    let parse = |text: &str| Distribution::parse_with_plane(text, plane_size.as_deref());
    let distribution = options.read("distribution", parse)?.unwrap_or_default();
    let mut asked = Resources { sharing: Sharing::Default, ..asked(options, warnings)? };
    if distribution.pack == Some(true) && !inherited::is_typed(options, "nodes") {
        asked.min_nodes = asked.min_nodes.map(|_| 1);
    }
    let task_nodes = if distribution.nodes == Some(NodeOrder::Arbitrary) {
        task_nodes(options, &mut asked)?
    } else {
        reconcile_counts(&mut asked, options.has("jobid"), warnings);
        Vec::new()
    };
    let is_inherited = |long| options.has(long) && !inherited::is_typed(options, long);
    Ok(StepShape {
        resources: asked.into(),
        without_gres: inherited::wants_no_gres(options),
        exact: options.has("exact") && !options.has("whole"),
        kind: KINDS
            .into_iter()
            .find(|(long, _)| options.has(long))
            .map_or(StepKind::Ordinary, |(_, kind)| kind),
        first_node: options.parse("relative")?,
        distribution,
        task_nodes,
        inherited: InheritedTotals {
            nodes: is_inherited("nodes"),
            tasks: is_inherited("ntasks"),
            gpus: is_inherited("gpus"),
        },
    })
}

/// A request for a job must be complete, but one inside a job may leave the GPUs and the counts to that job.
pub fn asked(options: &Options, warnings: &mut Vec<String>) -> Result<Resources> {
    if !options.has("jobid") {
        return resources::read(options, warnings);
    }
    if options.has("gpus-per-socket") {
        warnings.push(
            "Ignoring --gpus-per-socket because it can only be specified at job allocation time".into(),
        );
    }
    let mut complete = options.clone();
    complete.remove(&["cpus-per-gpu", "ntasks-per-gpu", "gpus-per-socket"]);
    if !options.has("nodes") {
        inherited::imply(&mut complete, &["--nodes=1"])?;
    }
    let read = resources::read(&complete, warnings)?;
    Ok(Resources {
        min_nodes: read.min_nodes.filter(|_| options.has("nodes")),
        max_nodes: read.max_nodes.filter(|_| options.has("nodes")),
        tasks: read.tasks.filter(|_| options.has("ntasks")),
        cpus_per_gpu: options.read("cpus-per-gpu", input::count)?,
        tasks_per_gpu: options.read("ntasks-per-gpu", input::count)?,
        ..read
    })
}

/// The task count wins over what contradicts it.
fn reconcile_counts(asked: &mut Resources, is_in_job: bool, warnings: &mut Vec<String>) {
    let Some(tasks) = asked.tasks else { return };
    if let Some((per_node, nodes)) = asked.tasks_per_node.zip(asked.max_nodes)
        && is_in_job
        && tasks > per_node.saturating_mul(nodes)
    {
        warnings.push(format!(
            "can't honor --ntasks-per-node set to {per_node} which doesn't match the requested tasks {tasks} with \
             the maximum number of requested nodes {nodes}. Ignoring --ntasks-per-node."
        ));
        asked.tasks_per_node = None;
    }
    let listed = asked.required_nodes.len();
    if (tasks as usize) < listed && asked.min_nodes.is_none() {
        warnings.push(format!("can't run {tasks} processes on {listed} nodes, setting nnodes to {tasks}"));
        (asked.min_nodes, asked.max_nodes) = (Some(tasks), Some(tasks));
    }
}

/// Each rank's node. Names beyond the task count are left out of the request.
fn task_nodes(options: &Options, asked: &mut Resources) -> Result<Vec<String>> {
    let mut nodes = resources::listed_nodes(options)?;
    let tasks = asked.tasks.map_or(nodes.len(), |tasks| tasks as usize);
    ensure!(
        tasks <= nodes.len(),
        "the arbitrary distribution needs a node for each of {tasks} tasks, and {} are listed",
        nodes.len()
    );
    nodes.truncate(tasks);
    asked.tasks = Some(u32::try_from(tasks)?);
    asked.required_nodes.clone_from(&nodes);
    asked.required_nodes.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
    asked.required_nodes.dedup();
    Ok(nodes)
}
