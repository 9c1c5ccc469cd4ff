//! Arrays: giving tasks records of their own, the throttle, and how far each array has come.

use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::index_set::IndexSet;
use sluice_model::job::{ArrayPart, ArrayTasks, JobState};
use sluice_model::reason::Reason;

use super::{Effect, Machine};
use crate::record::{ArrayRecord, Ending, JobRecord};
use crate::state::{Array, Job};

impl Machine {
    /// Gives some of a record's folded tasks a record of their own, and returns its id. The last tasks
    /// keep the record, so an array's id is in use until all have started.
    pub(super) fn split(&mut self, id: JobId, tasks: ArrayTasks) -> JobId {
        let Some((job, part)) =
            self.job(id).and_then(|job| Some((job.record.clone(), (**job.array.as_ref()?).clone())))
        else {
            return id;
        };
        let taken = ArrayPart { tasks, ..part.clone() };
        let rest = part.indexes().difference(&taken.indexes());
        let mut own = JobRecord { array: Some(taken.into()), ..job.clone() };
        if !rest.is_empty() {
            own.id = self.draw_job_ids(1);
            self.put_job(JobRecord {
                array: Some(ArrayPart { tasks: ArrayTasks::Folded(rest), ..part }.into()),
                ..job
            });
        }
        let id = own.id;
        self.put_job(own);
        id
    }

    pub(super) fn split_each(&mut self, id: JobId, tasks: &IndexSet) -> Vec<JobId> {
        tasks.iter().map(|index| self.split(id, ArrayTasks::One(index))).collect()
    }

    /// Cancels some, not all, of a record's folded tasks. As in Slurm, they leave no record of their own.
    pub(super) fn drop_tasks(&mut self, job: &Job, tasks: &IndexSet) {
        let Some(part) = job.array.as_deref() else { return };
        let with = |tasks| Some(ArrayPart { tasks: ArrayTasks::Folded(tasks), ..*part }.into());
        self.put_job(JobRecord { array: with(part.indexes().difference(tasks)), ..job.record.clone() });
        let ending = Some(Ending::new(JobState::Cancelled, Reason::None, self.now).into());
        self.note_array_progress(&JobRecord {
            array: with(tasks.clone()),
            ending,
            cleanup: None,
            ..job.record.clone()
        });
        self.wake_dependents(job);
    }

    pub(super) fn is_throttled(&self, job: &JobRecord) -> bool {
        let limited =
            job.array.as_ref().and_then(|part| Some((self.state.arrays.get(&part.array)?, part.throttle?)));
        job.earmark.is_none() && limited.is_some_and(|(array, throttle)| array.active >= throttle)
    }

    pub(super) fn set_throttle(&mut self, array: JobId, throttle: Option<u32>) {
        for id in self.state.arrays.get(&array).map(|array| array.jobs.clone()).unwrap_or_default() {
            self.edit_job(id, |job| job.array.iter_mut().for_each(|part| part.throttle = throttle));
        }
    }

    /// Keeps an array's lists of records true, and drops the array with its last.
    pub(super) fn count_in_array(&mut self, id: JobId, old: Option<&Job>, new: Option<&Job>) {
        let Some(part) = new.or(old).and_then(|job| job.array.as_ref()) else { return };
        let Some(array) = self.state.arrays.get_mut(&part.array).map(Arc::make_mut) else { return };
        let is_full = |array: &Array| part.throttle.is_some_and(|throttle| array.active >= throttle);
        let was_full = is_full(array);
        let active =
            |job: Option<&Job>| u32::from(job.is_some_and(|job| job.is_active() || job.earmark.is_some()));
        array.active = array.active + active(new) - active(old);
        if new.is_some_and(|job| job.is_pending()) {
            array.pending.insert(id)
        } else {
            array.pending.remove(&id)
        };
        if new.is_some() {
            array.jobs.insert(id)
        } else {
            array.jobs.remove(&id)
        };
        if is_full(array) != was_full {
            self.unsettled.extend(&array.pending);
        }
        if array.jobs.is_empty() {
            self.state.arrays.remove(&part.array);
            self.changes.arrays.insert(part.array);
        }
    }

    pub(super) fn edit_array(&mut self, id: JobId, edit: impl FnOnce(&mut ArrayRecord)) {
        if let Some(array) = self.state.arrays.get_mut(&id) {
            edit(Arc::make_mut(&mut Arc::make_mut(array).record));
            self.changes.arrays.insert(id);
        }
    }

    /// Notes that tasks have left the queue, finished, or been requeued.
    pub(super) fn note_array_progress(&mut self, job: &JobRecord) {
        let Some(part) = &job.array else { return };
        let (tasks, now, finished) = (part.indexes(), self.now, job.finished());
        let mark = |set: &mut IndexSet, is_in: bool| {
            *set = if is_in { set.union(&tasks) } else { set.difference(&tasks) }
        };
        self.edit_array(part.array, |array| {
            if !job.is_pending() && !array.left_queue.contains(part.first_index()) {
                array.last_left_queue = now;
            }
            mark(&mut array.left_queue, !job.is_pending());
            mark(&mut array.finished, finished.is_some());
            mark(&mut array.failed, finished.is_some_and(|ending| ending.state != JobState::Completed));
            let Some(ending) = finished else { return };
            if !array.states.contains(&ending.state) {
                array.states.push(ending.state);
            }
            array.least_exit_code =
                Some(array.least_exit_code.map_or(ending.exit.code, |least| least.min(ending.exit.code)));
            array.worst_exit =
                std::cmp::max_by_key(array.worst_exit, ending.exit, |exit| (exit.code, exit.signal));
        });
        if let Some(array) = self
            .state
            .arrays
            .get(&part.array)
            .map(|array| array.record.clone())
            .filter(|array| array.is_finished())
        {
            self.effects.push(Effect::Finished(part.array));
            self.mail_array_ending(job, &array);
        }
    }
}
