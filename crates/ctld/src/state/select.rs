//! Finds the jobs that a filter means.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use sluice_model::ids::{JobId, JobRef, Uid};
use sluice_model::index_set::IndexSet;
use sluice_model::job::JobState;
use sluice_model::view::JobFilter;

use super::{Job, State};
use crate::record::JobRecord;

/// A job record, or some of the array tasks that are folded into it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selected {
    pub id: JobId,
    pub tasks: Option<IndexSet>,
}

impl State {
    /// The records that a reference names, in any state. A leader stands for all its components.
    pub fn resolve(&self, reference: &JobRef) -> Vec<Selected> {
        let Some(array) = self.arrays.get(&reference.id) else {
            let whole = |job: &Arc<Job>| Selected { id: job.id, tasks: None };
            return match reference.tasks.is_none().then(|| self.job_named(reference)) {
                Some(Ok(job)) if job.leads() && reference.component.is_none() => {
                    self.components(job).map(whole).collect()
                }
                Some(Ok(job)) => vec![whole(job)],
                _ => Vec::new(),
            };
        };
        let select = |&id: &JobId| {
            let Some(wanted) = &reference.tasks else { return Some(Selected { id, tasks: None }) };
            let part = self.jobs.get(&id)?.array.as_ref()?;
            if let Some(index) = part.index() {
                return wanted.contains(index).then_some(Selected { id, tasks: None });
            }
            Some(part.indexes().intersection(wanted))
                .filter(|tasks| !tasks.is_empty())
                .map(|tasks| Selected { id, tasks: Some(tasks) })
        };
        array.jobs.iter().filter_map(select).collect()
    }

    /// The jobs of these users, in id order.
    pub fn owned_by(&self, users: &[Uid]) -> Vec<JobId> {
        let of = |user: Uid| {
            self.jobs_by_owner.range((user, JobId(0))..=(user, JobId(u32::MAX))).map(|entry| entry.1)
        };
        let mut ids = Vec::from_iter(BTreeSet::from_iter(users.iter().copied()).into_iter().flat_map(of));
        ids.sort_unstable();
        ids
    }

    /// The records that match a filter, in id order.
    pub fn select(&self, filter: &JobFilter) -> Vec<Selected> {
        let matches = matcher(filter);
        if filter.jobs.is_empty() && !filter.users.is_empty() {
            let matching = self.owned_by(&filter.users).into_iter().filter(|id| matches(&self.jobs[id]));
            return matching.map(|id| Selected { id, tasks: None }).collect();
        }
        if filter.jobs.is_empty() {
            let matching = self.jobs.values().filter(|job| matches(job));
            return matching.map(|job| Selected { id: job.id, tasks: None }).collect();
        }
        let named = distinct(filter.jobs.iter()).flat_map(|reference| self.resolve(&reference));
        merged(named).filter(|selected| matches(&self.jobs[&selected.id])).collect()
    }
}

/// One reference for each id or component, without steps, so that repeating a job costs nothing.
pub fn distinct<'a>(references: impl Iterator<Item = &'a JobRef>) -> impl Iterator<Item = JobRef> {
    let (components, others): (Vec<_>, Vec<_>) = references.partition(|job| job.component.is_some());
    let components: BTreeSet<_> = components.into_iter().map(|job| (job.id, job.component)).collect();
    let selected = others.into_iter().map(|job| Selected { id: job.id, tasks: job.tasks.clone() });
    (merged(selected).map(|Selected { id, tasks }| JobRef { tasks, ..id.into() }))
        .chain(components.into_iter().map(|(id, component)| JobRef { component, ..id.into() }))
}

/// One entry for each id, with all the tasks that any entry has.
fn merged(all: impl Iterator<Item = Selected>) -> impl Iterator<Item = Selected> {
    let mut by_id: BTreeMap<JobId, Option<Vec<(u32, u32)>>> = BTreeMap::new();
    for Selected { id, tasks } in all {
        match (by_id.entry(id).or_insert(Some(Vec::new())), tasks) {
            (Some(bounds), Some(tasks)) => bounds.extend(tasks.bounds()),
            (known, _) => *known = None,
        }
    }
    by_id.into_iter().map(|(id, bounds)| Selected { id, tasks: bounds.and_then(IndexSet::from_bounds) })
}

/// Tests everything in a filter but its job ids.
pub fn matcher(filter: &JobFilter) -> impl Fn(&JobRecord) -> bool + '_ {
    let nodes: HashSet<&str> = filter.nodes.iter().map(String::as_str).collect();
    let allows = |wanted: &[String], value: Option<&str>| {
        wanted.is_empty()
            || value.is_some_and(|value| wanted.iter().any(|wanted| wanted.eq_ignore_ascii_case(value)))
    };
    move |job| {
        let spec = &job.spec;
        // A job that is held for its exit code is also pending.
        let has_state = |state: &JobState| {
            *state == job.state()
                || (*state == job.attempt_state()
                    && !matches!(job.state(), JobState::Completing | JobState::Configuring))
        };
        let is_on_a_node =
            || job.run.as_ref().is_some_and(|run| run.granted().nodes().any(|node| nodes.contains(node)));
        (filter.users.is_empty() || filter.users.contains(&job.owner.uid))
            && !filter.except_users.contains(&job.owner.uid)
            && (filter.states.is_empty() || filter.states.iter().any(has_state))
            && (filter.partitions.is_empty()
                || job.partitions().iter().any(|name| filter.partitions.contains(name)))
            && allows(&filter.names, Some(&spec.name))
            && allows(&filter.accounts, spec.account.as_deref())
            && allows(&filter.qos, spec.qos.as_deref())
            && allows(&filter.wckeys, spec.wckey.as_deref().map(|key| key.trim_start_matches('*')))
            && (filter.licenses.is_empty()
                || spec
                    .resources
                    .licenses
                    .iter()
                    .flat_map(|asked| &asked.terms)
                    .any(|one| filter.licenses.contains(&one.name)))
            && (filter.reservations.is_empty()
                || (spec.resources.reservations.iter())
                    .chain(spec.reservation.iter().filter(|_| job.run.is_some()).map(|own| &own.name))
                    .any(|name| filter.reservations.contains(name)))
            && (nodes.is_empty() || is_on_a_node())
    }
}
