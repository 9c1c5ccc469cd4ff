//! The answer to a job query, made a page at a time from one snapshot.

use std::ops::Bound;
use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::time::Timestamp;
use sluice_model::view::{JobPage, JobQuery};

use super::{Selected, Sight, Snapshot, matcher};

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
    sight: Sight,
    remaining: Remaining,
}

impl Listing {
    pub fn new(
        snapshot: Arc<Snapshot>,
        query: JobQuery,
        sight: Sight,
        now: Timestamp,
    ) -> Result<Self, Rejection> {
        let (state, filter) = (&snapshot.state, &query.filter);
        let remaining = match filter.jobs.as_slice() {
            [] => Remaining::From(Bound::Unbounded),
            [only] if !state.first_record(only.id).is_some_and(|job| sight.includes(state, job)) => {
                return Err(RejectionKind::InvalidJobId.into());
            }
            _ => {
                let mut named = state.select(filter);
                named.retain(|selected| sight.includes(state, &state.jobs[&selected.id]));
                Remaining::Named(named.into_iter())
            }
        };
        Ok(Self { snapshot, query, now, sight, remaining })
    }
}

impl Iterator for Listing {
    type Item = JobPage;

    fn next(&mut self) -> Option<JobPage> {
        let Self { snapshot, query, now, sight, remaining } = self;
        let mut jobs = Vec::with_capacity(PAGE);
        match remaining {
            Remaining::Named(named) => jobs.extend(named.take(PAGE).map(|Selected { id, tasks }| {
                snapshot.job_view(&snapshot.state.jobs[&id], tasks, query.detail, *now)
            })),
            Remaining::From(first) => {
                let matches = matcher(&query.filter);
                let all = snapshot.state.jobs.range((*first, Bound::Unbounded)).map(|(_, job)| job);
                let seen = all.filter(|job| matches(job) && sight.includes(&snapshot.state, job));
                jobs.extend(seen.take(PAGE).map(|job| snapshot.job_view(job, None, query.detail, *now)));
                *first = Bound::Excluded(jobs.last()?.id);
            }
        }
        (!jobs.is_empty()).then_some(JobPage { jobs })
    }
}
