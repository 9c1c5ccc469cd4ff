//! The answer to a job query, made a page at a time from one snapshot.

use std::ops::Bound;
use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::time::Timestamp;
use sluice_model::view::{JobPage, JobQuery};

use super::{Job, Selected, Sight, Snapshot, matcher};

const PAGE: usize = 256;
/// A page ends after looking at this many jobs, even if it is empty, so that other calls get their turn.
const SEARCHED_PER_PAGE: usize = 4096;

enum Remaining {
    Named(std::vec::IntoIter<Selected>),
    /// These two are filtered as each page is made, so that a job is fetched from memory once.
    Among(std::vec::IntoIter<JobId>),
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
            [] if filter.users.is_empty() => Remaining::From(Bound::Unbounded),
            [] => Remaining::Among(state.owned_by(&filter.users).into_iter()),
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
        let (state, matches, mut jobs) = (&snapshot.state, matcher(&query.filter), Vec::new());
        let mut last = None;
        let mut fill = |candidates: &mut dyn Iterator<Item = &Arc<Job>>| {
            let searched = candidates.take(SEARCHED_PER_PAGE).inspect(|job| last = Some(job.id));
            let seen = searched.filter(|job| matches(job) && sight.includes(state, job)).take(PAGE);
            jobs.reserve(PAGE);
            jobs.extend(seen.map(|job| snapshot.job_view(job, None, query.detail, *now)));
            last
        };
        match remaining {
            Remaining::Named(named) => {
                let view =
                    |Selected { id, tasks }| snapshot.job_view(&state.jobs[&id], tasks, query.detail, *now);
                let jobs = Vec::from_iter(named.take(PAGE).map(view));
                return (!jobs.is_empty()).then_some(JobPage { jobs });
            }
            Remaining::Among(ids) => _ = fill(&mut ids.map(|id| &state.jobs[&id]))?,
            Remaining::From(first) => {
                let mut later = state.jobs.range((*first, Bound::Unbounded)).map(|(_, job)| job);
                *first = Bound::Excluded(fill(&mut later)?);
            }
        }
        Some(JobPage { jobs })
    }
}
