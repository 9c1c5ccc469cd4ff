//! Takes in a new job, or says when it would start.

use std::sync::Arc;

use sluice_model::access::{Action, Caller};
use sluice_model::command::{Forecast, Submitted};
use sluice_model::ids::{JobId, RequestId, Uid};
use sluice_model::job::{ArrayPart, ArrayTasks, Owner};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::{ArraySpec, JobSpec, Submission};

use super::Machine;
use super::admission::{NORMAL_QOS, check_form};
use super::timers::latest_start;
use crate::record::{Answer, ArrayRecord, Blob, Hold, JobRecord};
use crate::state::Array;

/// Who submits, and what the directory says of the job's owner.
#[derive(Debug, Clone)]
pub struct Applicant {
    pub caller: Caller,
    pub owner: Arc<Owner>,
    /// The partitions that the owner's groups may not use.
    pub closed: Vec<String>,
}

impl Machine {
    /// The script and context come apart from `submission`, in the form that is stored.
    pub fn submit(
        &mut self,
        applicant: &Applicant,
        request: RequestId,
        submission: Submission,
        script: Blob,
        context: Blob,
    ) -> Result<Submitted, Rejection> {
        if let Some(Answer::Submitted(earlier)) = self.receipts.answer_to(applicant.caller.uid, request) {
            return Ok(earlier.clone());
        }
        let array = submission.array.clone();
        let (mut job, warnings) = self.new_job(applicant, submission)?;
        (job.id, job.script, job.context) = (self.draw_job_id(), script.id, context.id);
        if let Some(ArraySpec { indexes, throttle }) = array {
            let record = ArrayRecord {
                id: job.id,
                shape: (&indexes).into(),
                indexes: indexes.clone(),
                ..ArrayRecord::default()
            };
            self.state.arrays.insert(job.id, Array { record: record.into(), ..Array::default() }.into());
            self.changes.arrays.insert(job.id);
            let throttle = throttle.filter(|throttle| *throttle > 0);
            job.array =
                Some(ArrayPart { array: job.id, tasks: ArrayTasks::Folded(indexes), throttle }.into());
        }
        [script, context].into_iter().for_each(|blob| self.put_blob(blob.id, blob.bytes));
        let submitted = Submitted { job: job.id, warnings };
        if !job.dependency.is_empty() || job.spec.deadline.is_some() {
            self.unsettled.push_back(job.id);
        }
        self.put_job(job);
        // At once, or a condition on an unknown id could come to mean a later job of the same batch.
        self.settle();
        self.keep_receipt(applicant.caller.uid, request, Answer::Submitted(submitted.clone()));
        Ok(submitted)
    }

    pub fn test_submit(
        &mut self,
        applicant: &Applicant,
        submission: Submission,
    ) -> Result<Forecast, Rejection> {
        let (mut job, warnings) = self.new_job(applicant, submission)?;
        job.id = self.state.header.next_job.max(self.state.config.jobs.first_id);
        let (standing, from) = (self.state.standing(&job), job.begin.unwrap_or(self.now));
        let predict = |name| self.scheduler.predict(&standing, &job.spec.resources, name, from, self.now);
        let start =
            self.state.open_partitions(&job).filter_map(predict).min_by_key(|start| start.at).ok_or_else(
                || {
                    let why = warnings
                        .into_iter()
                        .next()
                        .unwrap_or_else(|| "the partition or nodes that it needs are out of service".into());
                    RejectionKind::NodeConfigUnavailable.because(why)
                },
            )?;
        let (cpus, node_list) =
            (start.allocation.shares.iter().map(|share| share.cpus).sum(), start.allocation.node_list());
        Ok(Forecast { job: job.id, start: start.at, cpus, node_list, partition: start.partition })
    }

    fn new_job(
        &mut self,
        applicant: &Applicant,
        submission: Submission,
    ) -> Result<(JobRecord, Vec<String>), Rejection> {
        let Applicant { caller, owner, closed } = applicant;
        self.check(caller, Action::SubmitAs(owner.uid))?;
        let mut spec = submission.spec;
        check_form(&spec)?;
        // As in Slurm, priority zero is a hold, which anyone may ask for.
        let is_held = spec.priority.take_if(|priority| *priority == 0).is_some() || submission.hold;
        let is_refused_priority = spec.priority.take_if(|_| !self.may(caller, Action::OverrideJob)).is_some();
        self.check_privileges(caller, &spec, &JobSpec::default())?;
        if latest_start(&spec)
            .is_some_and(|latest| latest < submission.begin.unwrap_or(self.now).max(self.now))
        {
            return Err(RejectionKind::InvalidTimeLimit.because("the job cannot end by its deadline"));
        }
        if spec.holder.is_some() && submission.array.is_some() {
            return Err(RejectionKind::InvalidArray.because("only batch jobs make arrays"));
        }
        self.check_room(submission.array.as_ref())?;
        let mut warnings = self.admit(&mut spec, owner, closed, is_held)?;

        if is_refused_priority {
            warnings.push("only an administrator may set a priority; the job has its usual one".into());
        }
        let config = &self.state.config;
        spec.requeue.get_or_insert(config.jobs.requeue_by_default);
        if let Some(qos) = spec.qos.take().filter(|qos| !qos.eq_ignore_ascii_case(NORMAL_QOS)) {
            warnings.push(format!("there is no QOS named {qos}; the job has the QOS {NORMAL_QOS}"));
        }
        if config.accounting.enabled {
            spec.qos = Some(NORMAL_QOS.into());
            spec.account = spec.account.or_else(|| (owner.uid == Uid::ROOT).then(|| "root".into()));
        }
        let job = JobRecord {
            created: self.now,
            owner: owner.clone(),
            spec: spec.into(),
            submitted: self.now,
            begin: submission.begin,
            hold: is_held.then_some(Hold::User),
            dependency: self.admit_dependency(submission.dependency, None)?,
            ..JobRecord::default()
        };
        Ok((job, warnings))
    }

    fn check_room(&self, array: Option<&ArraySpec>) -> Result<(), Rejection> {
        let settings = &self.state.config.jobs;
        let tasks = array.map_or(1, |array| array.indexes.len());
        if let Some(array) = array {
            let most_tasks = settings.max_array_tasks.unwrap_or(settings.max_array_size);
            if array.indexes.last().is_none_or(|last| last >= settings.max_array_size) {
                let why = format!("indexes must be below MaxArraySize, which is {}", settings.max_array_size);
                return Err(RejectionKind::InvalidArray.because(why));
            } else if tasks > most_tasks {
                return Err(
                    RejectionKind::InvalidArray.because(format!("an array may have {most_tasks} tasks"))
                );
            }
        }
        let (count, ids) =
            (self.unfinished + u64::from(tasks), settings.max_id.0.saturating_sub(settings.first_id.0));
        if count > settings.max_count.into() {
            let why = format!(
                "the queue is full: MaxJobCount is {}, and {} jobs have not ended",
                settings.max_count, self.unfinished
            );
            return Err(RejectionKind::QueueFull.because(why));
        }
        // Each task will need an id of its own, and must be sure of finding one.
        if count + (self.state.jobs.len() + self.state.arrays.len()) as u64 > u64::from(ids) + 1 {
            return Err(
                RejectionKind::QueueFull.because("too few job ids from FirstJobId to MaxJobId are free")
            );
        }
        Ok(())
    }

    /// The next id that is not in use. After `MaxJobId` they begin again.
    pub(super) fn draw_job_id(&mut self) -> JobId {
        let (first, last) = (self.state.config.jobs.first_id.0.max(1), self.state.config.jobs.max_id.0);
        let next = self.state.header.next_job.0.max(first);
        let is_free = |id: &JobId| !self.state.jobs.contains_key(id) && !self.state.arrays.contains_key(id);
        // Past the last only if the range was narrowed beneath jobs that are still queued.
        let id = (next..=last).chain(first..).map(JobId).find(is_free).unwrap_or_default();
        self.state.header.next_job = JobId(id.0.saturating_add(1));
        self.changes.header = true;
        id
    }
}
