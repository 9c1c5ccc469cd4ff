//! The log's account of what each commit did to jobs and nodes.

use tracing::{Level, info};

use crate::machine::Changes;
use crate::state::{Job, State};

pub fn log_changes(changes: &Changes, before: &State, after: &State) {
    if !tracing::enabled!(Level::INFO) {
        return;
    }
    for job in changes.jobs.iter().filter_map(|id| after.jobs.get(id)) {
        log_job(before.jobs.get(&job.id).map(|old| &**old), job);
    }
    for node in changes.nodes.iter().filter_map(|name| after.node_named(name)) {
        let name = &node.spec.name;
        let reason = node.record.reason.as_ref();
        if before.node_named(name).and_then(|old| old.record.reason.as_ref()) != reason {
            match reason {
                Some(reason) => {
                    info!("node {name} is out of service: {:?}, by uid {}", reason.text, reason.by)
                }
                None => info!("node {name} is back in service"),
            }
        }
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
