//! Decides dependencies. A condition is looked at again only when the job that it names moves on.

use std::collections::BTreeSet;
use std::time::Duration;

use sluice_model::dependency::{Condition, Dependency, DependencyKind};
use sluice_model::ids::{JobId, JobRef};
use sluice_model::job::JobState;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::time::Timestamp;

use super::Machine;
use super::indexes::namesake_key;
use crate::record::JobRecord;

/// How far the job, task or whole array that a condition names has come.
struct Progress {
    left_queue: Option<Timestamp>,
    /// Once it has finished: whether all of it succeeded.
    succeeded: Option<bool>,
}

#[derive(PartialEq)]
enum Verdict {
    Met,
    Failed,
    Waiting,
}

fn after(job: JobId) -> std::ops::RangeInclusive<(JobId, JobId)> {
    (job, JobId(0))..=(job, JobId(u32::MAX))
}

impl Machine {
    /// Checks a dependency that `job` is to have, and notes which conditions mean whole arrays.
    pub(super) fn admit_dependency(
        &self,
        mut dependency: Dependency,
        job: Option<&JobRecord>,
    ) -> Result<Dependency, Rejection> {
        let mut seen = BTreeSet::new();
        dependency.conditions.retain(|condition| {
            seen.insert((condition.kind, condition.job, condition.task, condition.delay_minutes))
        });
        for condition in &mut dependency.conditions {
            condition.failed = false;
            if condition.kind == DependencyKind::Singleton {
                condition.job = JobId::default();
                continue;
            }
            condition.whole_array =
                condition.task.is_none() && self.state.arrays.contains_key(&condition.job);
            // A job that is no longer known has ended, but how it ended cannot be told.
            let needs_outcome = !matches!(condition.kind, DependencyKind::After | DependencyKind::AfterAny);
            if needs_outcome && self.progress(condition, None).is_none() {
                let why = format!("job {} is unknown, or ended longer ago than MinJobAge", condition.job);
                return Err(RejectionKind::InvalidDependency.because(why));
            }
        }
        job.map_or(Ok(()), |job| self.refuse_cycle(&dependency, job.id))?;
        Ok(dependency)
    }

    fn refuse_cycle(&self, dependency: &Dependency, id: JobId) -> Result<(), Rejection> {
        let mut seen = BTreeSet::new();
        let mut to_visit = vec![dependency];
        while let Some(next) = to_visit.pop() {
            for condition in
                next.conditions.iter().filter(|condition| seen.insert((condition.job, condition.task)))
            {
                for found in self.state.resolve(&JobRef {
                    id: condition.job,
                    tasks: condition.task.map(Into::into),
                    step: None,
                    component: None,
                }) {
                    match found.id == id {
                        true if next == dependency => {
                            return Err(
                                RejectionKind::InvalidDependency.because("a job cannot wait for itself")
                            );
                        }
                        true => return Err(RejectionKind::CircularDependency.into()),
                        false => to_visit.push(&self.state.jobs[&found.id].dependency),
                    }
                }
            }
        }
        Ok(())
    }

    /// `index` is the waiting job's own, which `aftercorr` pairs with.
    fn progress(&self, condition: &Condition, index: Option<u32>) -> Option<Progress> {
        if condition.task.is_none() && !condition.whole_array {
            let job = self.state.jobs.get(&condition.job)?;
            let left_queue =
                job.run.as_ref().map(|run| run.start).or(job.ending.as_ref().map(|ending| ending.at));
            return Some(Progress {
                left_queue,
                succeeded: job.finished().map(|ending| ending.state == JobState::Completed),
            });
        }
        let array = &self.state.arrays.get(&condition.job)?.record;
        let paired = index
            .filter(|index| condition.kind == DependencyKind::AfterCorr && array.indexes.contains(*index));
        let (left_queue, finished, failed) = match condition.task.or(paired) {
            Some(task) if !array.indexes.contains(task) => return None,
            Some(task) => {
                (array.left_queue.contains(task), array.finished.contains(task), array.failed.contains(task))
            }
            None => (array.left_queue == array.indexes, array.is_finished(), !array.failed.is_empty()),
        };
        Some(Progress {
            left_queue: left_queue.then_some(array.last_left_queue),
            succeeded: finished.then_some(!failed),
        })
    }

    /// When an `after` condition is met, once that can be told.
    pub(super) fn met_at(&self, condition: &Condition) -> Option<Timestamp> {
        let left_queue =
            self.progress(condition, None).filter(|_| condition.kind == DependencyKind::After)?.left_queue?;
        Some(left_queue + Duration::from_secs(u64::from(condition.delay_minutes) * 60))
    }

    fn judge(&self, condition: &Condition, job: &JobRecord) -> Verdict {
        let met_if = |is_met| if is_met { Verdict::Met } else { Verdict::Waiting };
        if condition.kind == DependencyKind::Singleton {
            return met_if(!self.has_namesake_ahead(job));
        }
        let Some(progress) = self.progress(condition, job.array.as_ref().and_then(|part| part.index()))
        else {
            return Verdict::Met;
        };
        match (condition.kind, progress.succeeded) {
            (DependencyKind::After, _) => met_if(self.met_at(condition).is_some_and(|at| at <= self.now)),
            (_, None) => Verdict::Waiting,
            (DependencyKind::AfterOk | DependencyKind::AfterCorr, Some(false)) => Verdict::Failed,
            (DependencyKind::AfterNotOk, Some(true)) => Verdict::Failed,
            (_, Some(_)) => Verdict::Met,
        }
    }

    /// The job's dependency without the conditions that are now met.
    pub(super) fn remaining_dependency(&self, job: &JobRecord) -> Dependency {
        let mut conditions = Vec::new();
        for condition in &job.dependency.conditions {
            match if condition.failed { Verdict::Failed } else { self.judge(condition, job) } {
                Verdict::Met if job.dependency.any => return Dependency::default(),
                Verdict::Met => {}
                verdict => conditions.push(Condition { failed: verdict == Verdict::Failed, ..*condition }),
            }
        }
        Dependency { any: job.dependency.any && !conditions.is_empty(), conditions }
    }

    /// Gives their own records to the folded tasks whose `aftercorr` partners have finished.
    pub(super) fn split_paired_tasks(&mut self, job: &JobRecord) {
        let Some(part) = job.array.as_ref().filter(|part| part.index().is_none()) else { return };
        let pairings = job
            .dependency
            .conditions
            .iter()
            .filter(|condition| condition.kind == DependencyKind::AfterCorr && condition.whole_array);
        let partners = pairings.filter_map(|condition| self.state.arrays.get(&condition.job));
        let finished =
            partners.fold(Default::default(), |finished, array| array.record.finished.union(&finished));
        let split = self.split_each(job.id, &part.indexes().intersection(&finished));
        self.unsettled.extend(split);
    }

    fn namesakes_of<'a>(&'a self, job: &'a JobRecord) -> impl Iterator<Item = &'a JobRecord> {
        let (name, ..) = namesake_key(job);
        let ids = self.namesakes.range((name, JobId(0), JobId(0))..).take_while(move |key| key.0 == name);
        let jobs = ids.filter_map(|(_, _, id)| self.state.jobs.get(id)).map(|other| &other.record);
        jobs.filter(|other| other.owner.uid == job.owner.uid && other.spec.name == job.spec.name)
    }

    fn has_namesake_ahead(&self, job: &JobRecord) -> bool {
        let array = |job: &JobRecord| job.array.as_ref().map_or(job.leader(), |part| part.array);
        self.namesakes_of(job)
            .any(|other| array(other) != array(job) && (other.is_active() || array(other) < array(job)))
    }

    /// A job has stopped running or changed its name: the next of that name may be free.
    pub(super) fn wake_namesake(&mut self, job: &JobRecord) {
        let Some(next) = self.namesakes_of(job).next().filter(|next| !next.dependency.is_empty()) else {
            return;
        };
        match next.array.as_ref().and_then(|part| self.state.arrays.get(&part.array)) {
            Some(array) => self.unsettled.extend(&array.pending),
            None => self.unsettled.extend(self.state.components(next).map(|component| component.id)),
        }
    }

    fn dependents_of(&self, job: &JobRecord) -> impl Iterator<Item = JobId> {
        let names =
            [Some(job.id), job.array.as_ref().map(|part| part.array).filter(|array| *array != job.id)];
        names.into_iter().flatten().flat_map(|name| self.dependents.range(after(name))).map(|pair| pair.1)
    }

    /// What a condition needs of an array is in the array's own record, which lasts as long as any of its jobs.
    pub(super) fn is_depended_on(&self, job: &JobRecord) -> bool {
        let array = job.array.as_ref().and_then(|part| self.state.arrays.get(&part.array));
        match array {
            Some(array) if array.jobs.len() > 1 => {
                job.id != array.record.id && self.dependents.range(after(job.id)).next().is_some()
            }
            _ => self.dependents_of(job).next().is_some(),
        }
    }

    pub(super) fn wake_dependents(&mut self, job: &JobRecord) {
        let dependents: Vec<_> = self.dependents_of(job).collect();
        self.unsettled.extend(dependents);
    }
}
