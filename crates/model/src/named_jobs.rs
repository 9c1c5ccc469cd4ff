//! Which records a list of job ids means to accounting.

use std::collections::HashMap;

use crate::accounting::AttemptRecord;
use crate::ids::{JobId, JobRef, StepId};

#[derive(Debug, Clone, Default)]
pub struct NamedJobs {
    by_id: HashMap<JobId, Vec<JobRef>>,
    /// As [`crate::accounting::HistoryQuery::whole_het`].
    whole_het: Option<bool>,
}

impl NamedJobs {
    pub fn new(jobs: &[JobRef], whole_het: Option<bool>) -> Self {
        let mut by_id: HashMap<_, Vec<_>> = HashMap::new();
        jobs.iter().for_each(|named| by_id.entry(named.id).or_default().push(named.clone()));
        Self { by_id, whole_het }
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// The entries of the list that mean this record, or a step of it.
    pub fn references<'a>(&'a self, record: &'a AttemptRecord) -> impl Iterator<Item = &'a JobRef> {
        let job = record.attempt.job;
        let array = record.array.iter().map(|part| part.array);
        let components = record.het.into_iter().flat_map(|part| part.components());
        let ids = std::iter::once(job).chain(array.chain(components).filter(move |id| *id != job));
        ids.filter_map(|id| self.by_id.get(&id)).flatten().filter(|named| self.means(named, record))
    }

    /// False for a job of which only steps are named. An empty list names everything.
    pub fn has_job(&self, record: &AttemptRecord) -> bool {
        self.is_empty() || self.references(record).any(|named| named.step.is_none())
    }

    pub fn has_step(&self, record: &AttemptRecord, step: StepId) -> bool {
        self.is_empty() || self.references(record).any(|named| named.step.is_none_or(|id| id == step))
    }

    /// `named` has the id of the record, of its array, or of a component of its job.
    fn means(&self, named: &JobRef, record: &AttemptRecord) -> bool {
        match (&named.tasks, named.component, record.het) {
            (Some(tasks), ..) => record.array.as_ref().is_some_and(|part| {
                part.array == named.id && !tasks.intersection(&part.indexes()).is_empty()
            }),
            (None, component, None) => component.is_none(),
            (None, _, Some(_)) if self.whole_het == Some(true) => true,
            (None, Some(offset), Some(part)) => (named.id, offset) == (part.leader, part.offset),
            (None, None, Some(part)) => {
                named.id == record.attempt.job || (named.id == part.leader && self.whole_het.is_none())
            }
        }
    }
}
