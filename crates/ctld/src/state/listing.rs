//! The answer to a job query, made a page at a time from one snapshot.

use std::ops::Bound;
use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::time::Timestamp;
use sluice_model::view::{JobPage, JobQuery};

use super::{Selected, Snapshot, State, matcher};

const PAGE: usize = 256;

enum Remaining {
    Named(std::vec::IntoIter<Selected>),
    /// Filtered as each page is made, so that a job is fetched from memory once.
    From(Bound<JobId>),
}

pub struct Listing {
    snapshot: Arc<Snapshot>,
    query: JobQuery,
    now: Timestamp,
    /// A job that is only in these partitions is left out.
    unseen: Vec<String>,
    remaining: Remaining,
}

/// `closed` names the partitions that the caller's groups may not use; with `None`, they see hidden ones too.
pub fn unseen_partitions(state: &State, query: &JobQuery, closed: Option<Vec<String>>) -> Vec<String> {
    let hidden =
        state.partitions.iter().filter(|partition| partition.hidden).map(|partition| partition.name.clone());
    let closed = closed.filter(|_| !query.all_partitions && query.filter.partitions.is_empty());
    closed.map(|closed| hidden.chain(closed).collect()).unwrap_or_default()
}

impl Listing {
    /// `closed` is as for [`unseen_partitions`].
    pub fn new(
        snapshot: Arc<Snapshot>,
        query: JobQuery,
        closed: Option<Vec<String>>,
        now: Timestamp,
    ) -> Result<Self, Rejection> {
        let (state, filter) = (&snapshot.state, &query.filter);
        let remaining = match filter.jobs.as_slice() {
            [] => Remaining::From(Bound::Unbounded),
            [only] if !state.jobs.contains_key(&only.id) && !state.arrays.contains_key(&only.id) => {
                return Err(RejectionKind::InvalidJobId.into());
            }
            _ => Remaining::Named(state.select(filter).into_iter()),
        };
        let unseen = unseen_partitions(state, &query, closed);
        Ok(Self { snapshot, query, now, unseen, remaining })
    }
}

impl Iterator for Listing {
    type Item = JobPage;

    fn next(&mut self) -> Option<JobPage> {
        let Self { snapshot, query, now, unseen, remaining } = self;
        let mut jobs = Vec::with_capacity(PAGE);
        match remaining {
            Remaining::Named(named) => jobs.extend(named.take(PAGE).map(|Selected { id, tasks }| {
                snapshot.job_view(&snapshot.state.jobs[&id], tasks, query.detail, *now)
            })),
            Remaining::From(first) => {
                let matches = matcher(&query.filter);
                let all = snapshot.state.jobs.range((*first, Bound::Unbounded)).map(|(_, job)| job);
                let seen = all
                    .filter(|job| matches(job) && !job.partitions().iter().all(|name| unseen.contains(name)));
                jobs.extend(seen.take(PAGE).map(|job| snapshot.job_view(job, None, query.detail, *now)));
                *first = Bound::Excluded(jobs.last()?.id);
            }
        }
        (!jobs.is_empty()).then_some(JobPage { jobs })
    }
}
