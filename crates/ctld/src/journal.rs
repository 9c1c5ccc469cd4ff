//! The log's account of what each commit did to jobs and nodes.

use tracing::{Level, info, warn};

use crate::machine::Changes;
use crate::state::{Job, Node, State};

pub fn log_changes(changes: &Changes, before: &State, after: &State) {
    for job in
        changes.jobs.iter().filter(|_| tracing::enabled!(Level::INFO)).filter_map(|id| after.jobs.get(id))
    {
        log_job(before.jobs.get(&job.id).map(|old| &**old), job);
    }
    for node in changes.nodes.iter().filter_map(|name| after.node_named(name)) {
        log_node(before.node_named(&node.spec.name), node);
        log_gpus(before.node_named(&node.spec.name), node);
    }
}

fn log_node(old: Option<&Node>, node: &Node) {
    let standing = |node: &Node| (node.record.reason.clone(), node.record.down.is_some());
    if old.map(standing).unwrap_or_default() == standing(node) {
        return;
    }
    let (name, state) = (&node.spec.name, if node.record.down.is_some() { "down" } else { "drained" });
    match &node.record.reason {
        Some(reason) => warn!("node {name} is {state}: {:?}, by uid {}", reason.text, reason.by),
        None => info!("node {name} is back in service"),
    }
}

fn log_gpus(old: Option<&Node>, node: &Node) {
    let (name, now) = (&node.spec.name, &node.record.gpu_outages);
    let before = old.map_or(&[][..], |old| &old.record.gpu_outages);
    for outage in now.iter().filter(|outage| !before.contains(outage)) {
        warn!(
            "GPU {name}:{} is out of service: {:?}, by uid {}",
            outage.gpu, outage.reason.text, outage.reason.by
        );
    }
    for outage in before.iter().filter(|outage| now.iter().all(|other| other.gpu != outage.gpu)) {
        info!("GPU {name}:{} is back in service", outage.gpu);
    }
}

pub fn log_registration(name: &str, state: &State) {
    info!("node {name} has registered");
    if state
        .node_named(name)
        .is_some_and(|node| node.is_connected && node.configuration != state.config.fingerprint)
    {
        warn!(
            "node {name} runs with a different slurm.conf or cgroup.conf; its log says if they have errors"
        );
    }
}

fn log_job(old: Option<&Job>, job: &Job) {
    let id = job.id;
    let note = job.note.as_ref().map(|note| format!(": {note:?}")).unwrap_or_default();
    if old.is_none() && job.array.as_ref().is_none_or(|part| part.array == id) {
        info!("job {id} submitted by {}", job.owner.user);
    }
    if old.is_some_and(|old| old.restarts != job.restarts) {
        info!("job {id} requeued{note}");
    }
    let old = old.filter(|old| old.restarts == job.restarts);
    if let Some(run) = job.run.as_ref().filter(|_| old.is_none_or(|old| old.run.is_none())) {
        info!("job {id} started on {} with {}", run.allocation.node_list(), run.allocated);
    }
    if let Some(ending) = job.ending.as_ref().filter(|_| old.is_none_or(|old| old.ending.is_none())) {
        let by = ending.cancelled_by.map(|uid| format!(" by uid {uid}")).unwrap_or_default();
        info!("job {id} ended {}{by}, exit code {}{note}", ending.state, ending.exit);
    }
}
