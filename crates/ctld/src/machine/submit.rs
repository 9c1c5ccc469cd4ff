//! Takes in a new job, or says when it would start.

use std::sync::Arc;

use sluice_model::access::{Action, Caller};
use sluice_model::command::{Forecast, Submitted};
use sluice_model::ids::{JobId, RequestId};
use sluice_model::job::{ArrayPart, ArrayTasks, HetPart, Owner};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::{ArraySpec, JobSpec, Submission};

use super::admission::check_form;
use super::entitlement::closed_among;
use super::timers::latest_start;
use super::{Machine, components};
use crate::record::{Answer, ArrayRecord, Blob, Hold, JobRecord};
use crate::state::Array;

/// Who submits, and what the directory says of the job's owner.
#[derive(Debug, Clone)]
pub struct Applicant {
    pub caller: Caller,
    pub owner: Arc<Owner>,
    /// The partitions that the owner's groups may not use.
    pub closed: Vec<String>,
    /// What the site's rules have set that only an administrator may.
    pub preset: Option<Arc<JobSpec>>,
}

impl Applicant {
    /// To whom every partition is open.
    pub fn new(caller: Caller, owner: Arc<Owner>) -> Self {
        Self { caller, owner, closed: Vec::new(), preset: None }
    }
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
        self.submit_components(applicant, request, vec![submission], [script, context])
    }

    /// Takes in every component of a job, or none.
    pub fn submit_components(
        &mut self,
        applicant: &Applicant,
        request: RequestId,
        mut submissions: Vec<Submission>,
        [script, context]: [Blob; 2],
    ) -> Result<Submitted, Rejection> {
        if let Some(Answer::Submitted(earlier)) = self.receipts.answer_to(applicant.caller.uid, request) {
            return Ok(earlier.clone());
        }
        components::reconcile(&mut submissions)?;
        let (size, mut array) = (submissions.len() as u32, submissions[0].array.clone());
        let (mut jobs, mut warnings) = (Vec::new(), Vec::new());
        for submission in submissions {
            let (job, own_warnings) = self.new_job(applicant, submission, size)?;
            jobs.push(JobRecord { script: script.id, context: context.id, ..job });
            warnings.extend(own_warnings);
        }
        self.check_submit_limits(&jobs, array.as_ref().map_or(1, |array| array.indexes.len()), None)?;
        self.check_limits_together(&jobs)?;
        warnings.extend(self.admit_together(&jobs)?);
        let leader = self.draw_job_ids(size);
        [script, context].into_iter().for_each(|blob| self.put_blob(blob.id, blob.bytes));
        for (mut job, offset) in jobs.into_iter().zip(0..) {
            (job.id, job.het) =
                (JobId(leader.0 + offset), (size > 1).then_some(HetPart { leader, offset, size }));
            job.array = array.take().map(|array| self.open_array(job.id, array).into());
            if !job.dependency.is_empty() || job.spec.deadline.is_some() {
                self.unsettled.push_back(job.id);
            }
            self.put_job(job);
        }
        // At once, or a condition on an unknown id could come to mean a later job of the same batch.
        self.settle();
        warnings.dedup();
        let submitted = Submitted { job: leader, warnings };
        self.keep_receipt(applicant.caller.uid, request, Answer::Submitted(submitted.clone()));
        Ok(submitted)
    }

    fn open_array(&mut self, id: JobId, ArraySpec { indexes, throttle }: ArraySpec) -> ArrayPart {
        let record =
            ArrayRecord { id, shape: (&indexes).into(), indexes: indexes.clone(), ..ArrayRecord::default() };
        self.state.arrays.insert(id, Array { record: record.into(), ..Array::default() }.into());
        self.changes.arrays.insert(id);
        ArrayPart {
            array: id,
            tasks: ArrayTasks::Folded(indexes),
            throttle: throttle.filter(|most| *most > 0),
        }
    }

    pub fn test_submit(
        &mut self,
        applicant: &Applicant,
        submission: Submission,
    ) -> Result<Forecast, Rejection> {
        let tasks = submission.array.as_ref().map_or(1, |array| array.indexes.len());
        let (mut job, warnings) = self.new_job(applicant, submission, 1)?;
        self.check_submit_limits(std::slice::from_ref(&job), tasks, None)?;
        job.id = self.state.header.next_job.max(self.state.config.jobs.first_id);
        self.settle_switches(&mut job);
        let (standing, from) = (self.state.standing_of_new(&job), job.begin.unwrap_or(self.now));
        let resources = self.state.queued_resources(&job);
        let predict = |name| self.scheduler.predict(&standing, &resources, name, from, self.now);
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
        let (start, mut victims) = self.sooner_by_making_room(&job, &start).unwrap_or((start, Vec::new()));
        victims.retain(|id| {
            self.job(*id).is_some_and(|victim| self.state.shows_job(&applicant.caller, &victim))
        });
        let (cpus, node_list) =
            (start.allocation.shares.iter().map(|share| share.cpus).sum(), start.allocation.node_list());
        Ok(Forecast { job: job.id, start: start.at, cpus, node_list, partition: start.partition, victims })
    }

    fn new_job(
        &mut self,
        applicant: &Applicant,
        submission: Submission,
        components: u32,
    ) -> Result<(JobRecord, Vec<String>), Rejection> {
        let Applicant { caller, owner, closed, preset } = applicant;
        self.check(caller, Action::SubmitAs(owner.uid))?;
        self.check_on_board(owner)?;
        let mut spec = submission.spec;
        check_form(&spec)?;
        super::elastic::check_form(&spec)?;
        if spec.resources.is_elastic && components > 1 {
            return Err(RejectionKind::InvalidRequest.because("a heterogeneous job cannot be elastic"));
        }
        // As in Slurm, priority zero is a hold, which anyone may ask for.
        let is_held = spec.priority.take_if(|priority| *priority == 0).is_some() || submission.hold;
        let (blank, may_override) = (JobSpec::default(), self.may(caller, Action::OverrideJob));
        let preset = preset.as_deref().unwrap_or(&blank);
        let is_refused_priority =
            spec.priority.take_if(|own| !may_override && Some(*own) != preset.priority).is_some();
        self.check_privileges(caller, &spec, preset)?;
        if latest_start(&spec)
            .is_some_and(|latest| latest < submission.begin.unwrap_or(self.now).max(self.now))
        {
            return Err(RejectionKind::InvalidTimeLimit.because("the job cannot end by its deadline"));
        }
        if spec.holder.is_some() && submission.array.is_some() {
            return Err(RejectionKind::InvalidArray.because("only batch jobs make arrays"));
        }
        self.check_room(submission.array.as_ref(), components)?;
        let mut warnings = self.admit(&mut spec, owner, closed, is_held, None)?;

        if is_refused_priority {
            warnings.push("only an administrator may set a priority; the job has its usual one".into());
        }
        let config = &self.state.config;
        spec.requeue.get_or_insert(config.jobs.requeue_by_default);
        let mut job = JobRecord {
            closed_partitions: closed_among(&spec, closed),
            created: self.now,
            owner: owner.clone(),
            spec: spec.into(),
            submitted: self.now,
            begin: submission.begin,
            hold: is_held.then_some(Hold::User),
            dependency: self.admit_dependency(submission.dependency, None)?,
            ..JobRecord::default()
        };
        self.deny_on_limit(&mut job)?;
        warnings.extend(self.advice_on_gpus(&job));
        Ok((job, warnings))
    }

    fn check_room(&self, array: Option<&ArraySpec>, components: u32) -> Result<(), Rejection> {
        let settings = &self.state.config.jobs;
        let tasks = array.map_or(components, |array| array.indexes.len());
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

    /// The first of the next `count` ids in a row that are not in use. After `MaxJobId` they begin again.
    pub(super) fn draw_job_ids(&mut self, count: u32) -> JobId {
        let (first, last) = (self.state.config.jobs.first_id.0.max(1), self.state.config.jobs.max_id.0);
        let next = self.state.header.next_job.0.max(first);
        let is_used = |id| self.state.jobs.contains_key(&id) || self.state.arrays.contains_key(&id);
        let is_free = |first: &JobId| {
            first.0.checked_add(count).is_some_and(|end| !(first.0..end).map(JobId).any(is_used))
        };
        // Past the last only if the range was narrowed beneath jobs that are still queued.
        let id = (next..=last.saturating_sub(count - 1))
            .chain(first..)
            .map(JobId)
            .find(is_free)
            .unwrap_or_default();
        self.state.header.next_job = JobId(id.0.saturating_add(count));
        self.changes.header = true;
        id
    }
}
