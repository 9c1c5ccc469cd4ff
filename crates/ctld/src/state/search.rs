//! One screenful of jobs, found on the server so that a long queue costs a console no more than a short one.

use std::collections::BTreeMap;

use sluice_model::time::Timestamp;
use sluice_model::tres::NamedCount;
use sluice_model::view::{JobFilter, JobMatches, JobSearch};

use super::{Sight, Snapshot, matcher};

impl Snapshot {
    pub fn search(&self, search: JobSearch, sight: &Sight, now: Timestamp) -> JobMatches {
        let (filter, states) = (
            JobFilter { jobs: Vec::new(), states: Vec::new(), ..search.filter.clone() },
            &search.filter.states,
        );
        let shown = u64::from(search.skip)
            ..u64::from(search.skip) + u64::from(search.count.min(JobSearch::MAX_COUNT));
        let (matches, mut found, mut by_state) =
            (matcher(&filter), JobMatches::default(), BTreeMap::<_, u64>::new());
        for job in self.state.jobs.iter().rev().map(|(_, job)| job) {
            let ids = [job.id, job.array.as_ref().map_or(job.id, |part| part.array)];
            if !matches(job)
                || !search.mentions(ids, &job.spec, &job.owner.user, job.partitions())
                || !sight.includes(&self.state, job)
            {
                continue;
            }
            let state = job.attempt_state();
            *by_state.entry(state).or_default() += 1;
            if states.is_empty() || states.contains(&state) {
                found.jobs.extend(shown.contains(&found.total).then(|| self.job_view(job, None, true, now)));
                found.total += 1;
            }
        }
        found.by_state = by_state
            .into_iter()
            .map(|(state, count)| NamedCount { name: state.name().into(), count })
            .collect();
        found
    }
}
