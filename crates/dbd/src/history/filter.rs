//! Decides which records answer a query. No I/O.

use std::collections::HashSet;

use sluice_model::accounting::{AttemptRecord, Bounds, HistoryQuery, StepRecord};
use sluice_model::hostlist;
use sluice_model::index_set::IndexSet;
use sluice_model::job::{ArrayTasks, JobState};
use sluice_model::named_jobs::NamedJobs;
use sluice_model::time::Timestamp;

pub struct Filter {
    pub query: HistoryQuery,
    pub from: Timestamp,
    pub until: Timestamp,
    jobs: NamedJobs,
    nodes: HashSet<String>,
}

impl Filter {
    pub fn new(query: HistoryQuery) -> Self {
        Self {
            from: query.from.unwrap_or_default(),
            until: query.until.unwrap_or(Timestamp::NEVER),
            jobs: NamedJobs::new(&query.filter.jobs, query.whole_het),
            nodes: query.filter.nodes.iter().cloned().collect(),
            query,
        }
    }

    pub fn names_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn admits(&self, cluster: &str, record: &AttemptRecord) -> bool {
        let (query, filter, spec) = (&self.query, &self.query.filter, &record.spec);
        let features = || spec.resources.constraint.iter().flat_map(|constraint| constraint.features());
        self.is_in_window(record)
            && (!self.names_jobs() || self.jobs.references(record).next().is_some())
            && is_among(&filter.users, &record.owner.uid)
            && !filter.except_users.contains(&record.owner.uid)
            && is_among(&query.groups, &record.owner.gid)
            && is_among(&query.reasons, &record.reason)
            && is_named(&query.clusters, Some(cluster))
            && is_named(&filter.names, Some(&spec.name))
            && is_named(&filter.accounts, spec.account.as_deref())
            && (is_named(&filter.qos, spec.qos.as_deref())
                || record.qos.is_some_and(|id| filter.qos.contains(&id.to_string())))
            && is_among(&query.associations, &record.association.unwrap_or_default())
            && is_named(&filter.wckeys, spec.wckey.as_deref())
            && record.partition.split(',').any(|partition| is_named(&filter.partitions, Some(partition)))
            && query.constraints.iter().all(|wanted| features().any(|name| name.eq_ignore_ascii_case(wanted)))
            && is_within(query.cpus, record.allocated.cpus)
            && is_within(query.nodes, record.allocated.nodes)
            && is_within(query.time_limit_minutes, record.time_limit.0.into())
            && self.has_node(&record.node_list)
    }

    pub fn admits_step(&self, attempt: &AttemptRecord, step: &StepRecord) -> bool {
        step.start.seconds() <= self.until.seconds()
            && step.end.is_none_or(|end| end >= self.from)
            && self.jobs.has_step(attempt, step.step)
            && self.has_node(&step.node_list)
    }

    /// Leaves an array's waiting tasks with only those that the query names.
    pub fn narrow(&self, record: &mut AttemptRecord) {
        let named = self
            .jobs
            .references(record)
            .try_fold(IndexSet::default(), |all, named| Some(all.union(named.tasks.as_ref()?)));
        if let Some(named) = named.filter(|named| !named.is_empty())
            && let Some(ArrayTasks::Folded(tasks)) = record.array.as_mut().map(|part| &mut part.tasks)
        {
            *tasks = tasks.intersection(&named);
        }
    }

    fn is_in_window(&self, record: &AttemptRecord) -> bool {
        let states = &self.query.filter.states;
        if !states.is_empty() {
            return states.iter().any(|state| self.was_in(*state, record));
        }
        // A job that is held, or waits for another, shows only when it is asked for by id.
        let appeared = if self.names_jobs() { Some(record.submitted) } else { record.eligible };
        appeared.is_some_and(|time| time < self.until) && record.end.is_none_or(|end| end >= self.from)
    }

    /// Slurm compares whole seconds: a job that started within the window's first second was not pending in it.
    fn was_in(&self, state: JobState, record: &AttemptRecord) -> bool {
        let overlaps = |entered: Option<Timestamp>, left: Option<Timestamp>| {
            entered.is_some_and(|time| time < self.until)
                && left.is_none_or(|time| time.seconds() > self.from.seconds())
        };
        match state {
            JobState::Pending => overlaps(record.eligible, record.start.or(record.end)),
            JobState::Running => record.state != JobState::Suspended && overlaps(record.start, record.end),
            JobState::Resizing => {
                record.earlier_sizes.iter().any(|size| overlaps(Some(size.until), Some(size.until)))
            }
            JobState::Suspended => overlaps(record.suspended_at, record.end),
            ended => {
                record.state == ended
                    && record.end.is_some_and(|end| end >= self.from && end.seconds() <= self.until.seconds())
            }
        }
    }

    fn has_node(&self, node_list: &str) -> bool {
        self.nodes.is_empty()
            || hostlist::expand(node_list)
                .is_ok_and(|names| names.iter().any(|name| self.nodes.contains(name)))
    }
}

fn is_among<T: PartialEq>(wanted: &[T], value: &T) -> bool {
    wanted.is_empty() || wanted.contains(value)
}

fn is_named(wanted: &[String], name: Option<&str>) -> bool {
    wanted.is_empty()
        || name.is_some_and(|name| wanted.iter().any(|wanted| wanted.eq_ignore_ascii_case(name)))
}

fn is_within(bounds: Option<Bounds>, value: u64) -> bool {
    bounds.is_none_or(|bounds| (bounds.min..=bounds.max).contains(&value))
}
