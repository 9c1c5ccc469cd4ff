//! scancel and scontrol on jobs: which records are meant, who may, and the simple actions.

use std::collections::HashSet;

use sluice_model::access::{Action, Caller};
use sluice_model::agent::{Notice, Order, TerminationCause};
use sluice_model::command::{JobAction, JobCommand, JobFailure, JobOutcomes, RequeueRequest, SignalRequest};
use sluice_model::ids::{JobId, JobRef, StepId};
use sluice_model::job::{ArrayTasks, JobState};
use sluice_model::reason::Reason;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::signal::{Signal, SignalScope};

use super::admission::check_length;
use super::ending::Sequel;
use super::signals::check_signal;
use super::{ClosedPartitions, Machine, components};
use crate::record::{Answer, Ending, Hold, JobRecord};
use crate::state::{Job, Selected, distinct, matcher};

/// The most failures that one answer lists.
const MAX_FAILURES: usize = 1000;
/// When more of an array's waiting tasks than this are named at once, they stay in one record.
const MAX_SPLIT: u32 = 1000;

fn reference_to(job: &JobRecord) -> JobRef {
    match &job.array {
        Some(part) => JobRef { id: part.array, tasks: Some(part.indexes()), step: None, component: None },
        None => JobRef { component: job.het.map(|het| het.offset), ..job.leader().into() },
    }
}

impl Machine {
    pub fn command(
        &mut self,
        caller: &Caller,
        closed: &ClosedPartitions,
        command: &JobCommand,
    ) -> JobOutcomes {
        self.overridden.clear();
        if let Some(Answer::Commanded(earlier)) = self.receipts.answer_to(caller.uid, command.request) {
            return earlier.clone();
        }
        let mut outcomes = JobOutcomes::default();
        let mut note = |job: JobRef, result: Result<(), Rejection>| match result {
            Ok(()) => outcomes.succeeded += 1,
            Err(rejection) if outcomes.failures.len() < MAX_FAILURES => {
                outcomes.failures.push(JobFailure { job, rejection })
            }
            Err(_) => {}
        };
        let filter = &command.filter;
        // A listing takes a name in any letter case, but a command must not hit a namesake.
        let (listed, names) = (matcher(filter), &filter.names);
        let matches = |job: &JobRecord| listed(job) && (names.is_empty() || names.contains(&job.spec.name));
        if filter.jobs.is_empty() {
            for selected in self.state.select(filter) {
                // A refusal would name a job that PrivateData hides.
                let is_meant = |job: &JobRecord| {
                    job.ending.is_none() && matches(job) && self.state.shows_job(caller, job)
                };
                let Some(job) = self.job(selected.id).filter(|job| is_meant(job)) else {
                    continue;
                };
                note(reference_to(&job), self.act_on(caller, closed, &selected, &command.action));
            }
        }
        let mut shown = Vec::new();
        for reference in &filter.jobs {
            match self.state.check_named(caller, reference) {
                Ok(()) => shown.push(reference),
                refusal => note(reference.clone(), refusal),
            }
        }
        let (known, other_steps): (Vec<_>, Vec<_>) =
            shown.into_iter().partition(|job| job.step.is_none_or(|step| step == StepId::Batch));
        let mut reached = HashSet::new();
        for (reference, step) in other_steps.into_iter().filter_map(|named| Some((named, named.step?))) {
            match self.state.job_named(reference).cloned() {
                Ok(job) if !matches(&job) => {}
                // However often, and by whichever of its parts, a step is named, it is acted on once.
                Ok(job)
                    if self.state.step_of(&job, step).is_some_and(|live| !reached.insert(live.lead())) => {}
                found => note(
                    reference.clone(),
                    found.and_then(|job| self.act_on_step(caller, &job, step, &command.action)),
                ),
            }
        }
        for reference in distinct(known.into_iter()) {
            match self.targets(&reference, &command.action) {
                Err(rejection) => note(reference.clone(), Err(rejection)),
                Ok(targets) => {
                    for selected in targets {
                        let Some(job) = self.job(selected.id).filter(|job| matches(job)) else { continue };
                        let name =
                            if selected.tasks.is_some() { reference.clone() } else { reference_to(&job) };
                        note(name, self.act_on(caller, closed, &selected, &command.action));
                    }
                }
            }
        }
        if outcomes.succeeded > 0 {
            self.keep_receipt(caller.uid, command.request, Answer::Commanded(outcomes.clone()));
        }
        outcomes
    }

    /// The records to act on. Of a whole array, those that the action does not suit are left out, unless all are.
    fn targets(&self, reference: &JobRef, action: &JobAction) -> Result<Vec<Selected>, Rejection> {
        let mut targets = self.state.resolve(reference);
        let first = &self.state.jobs[&targets.first().ok_or(RejectionKind::InvalidJobId)?.id];
        components::check_alone(first, reference, action)?;
        if first.het.is_some() && components::is_for_leader(action) {
            targets.truncate(1);
        }
        let suits = |selected: &Selected| {
            let job = &self.state.jobs[&selected.id];
            match action {
                JobAction::Requeue(_) => !job.is_pending(),
                JobAction::Signal(_) | JobAction::Notify(_) | JobAction::Suspend | JobAction::Resume => {
                    job.running().is_some()
                }
                _ => job.ending.is_none(),
            }
        };
        if targets.iter().any(suits) {
            targets.retain(suits)
        } else {
            targets.truncate(1)
        }
        Ok(targets)
    }

    fn act_on(
        &mut self,
        caller: &Caller,
        closed: &ClosedPartitions,
        selected: &Selected,
        action: &JobAction,
    ) -> Result<(), Rejection> {
        let job = self.job(selected.id).ok_or(RejectionKind::InvalidJobId)?;
        self.state.check_command(caller, &job)?;
        let is_edit = matches!(
            action,
            JobAction::Update(_) | JobAction::Release | JobAction::Suspend | JobAction::Resume
        );
        if job.owner.uid != caller.uid || (is_edit && self.may(caller, Action::OverrideJob)) {
            self.overridden.push((job.id, job.owner.clone()));
        }
        let changes_waiting_tasks = job.is_pending()
            && matches!(
                action,
                JobAction::Cancel
                    | JobAction::Hold
                    | JobAction::UserHold
                    | JobAction::Release
                    | JobAction::Update(_)
            );
        let ids = match selected.tasks.clone().filter(|_| changes_waiting_tasks) {
            Some(tasks) if *action == JobAction::Cancel && tasks.len() < job.task_count() => {
                self.drop_tasks(&job, &tasks);
                return Ok(());
            }
            Some(_) if *action == JobAction::Cancel => vec![job.id],
            Some(tasks) if tasks.len() > MAX_SPLIT => vec![self.split(job.id, ArrayTasks::Folded(tasks))],
            Some(tasks) => self.split_each(job.id, &tasks),
            None => vec![job.id],
        };
        let closed = closed.get(&job.owner).map_or(&[][..], Vec::as_slice);
        ids.into_iter().try_for_each(|id| self.act(caller, closed, id, action))
    }

    pub(super) fn act(
        &mut self,
        caller: &Caller,
        closed: &[String],
        id: JobId,
        action: &JobAction,
    ) -> Result<(), Rejection> {
        let job = self.job(id).ok_or(RejectionKind::InvalidJobId)?;
        match action {
            JobAction::Cancel => self.cancel(caller, &job),
            JobAction::Signal(SignalRequest {
                signal: Signal::KILL,
                scope: SignalScope::Steps | SignalScope::Full,
            }) => self.cancel(caller, &job),
            JobAction::Signal(SignalRequest { signal, scope }) => {
                job.require_running()?;
                check_signal(*signal)?;
                if *scope == SignalScope::BatchShell && !job.is_batch() {
                    return Err(RejectionKind::NoScript.into());
                }
                // A script's srun passes the signal on to its tasks. Without a script, the nodes must.
                self.signal(&job, *signal, if job.is_batch() { *scope } else { SignalScope::Steps });
                Ok(())
            }
            JobAction::Hold => self.hold(
                caller,
                &job,
                if self.may(caller, Action::OverrideJob) { Hold::Administrator } else { Hold::User },
            ),
            JobAction::UserHold => self.hold(caller, &job, Hold::User),
            JobAction::Release => self.release(caller, &job),
            JobAction::Requeue(request) => self.requeue(caller, &job, *request),
            JobAction::Suspend => self.suspend(caller, &job),
            JobAction::Resume => self.resume(caller, &job),
            JobAction::Top => self.top(caller, &job),
            JobAction::Notify(text) => {
                check_length("the message", text)?;
                let node = &job.require_running()?.allocation.shares[0].node;
                if !job.is_batch() {
                    return self.notify_allocation(&job, text);
                }
                self.order(node, Order::Notify(Notice { attempt: job.attempt(), text: text.clone() }));
                Ok(())
            }
            JobAction::Update(changes) => self.update(caller, closed, &job, changes),
        }
    }

    fn cancel(&mut self, caller: &Caller, job: &Job) -> Result<(), Rejection> {
        if job.ending.is_some() {
            return Err(RejectionKind::AlreadyDone.into());
        }
        self.end(
            job.id,
            Ending {
                cancelled_by: Some(caller.uid),
                ..Ending::new(JobState::Cancelled, job.gate.unwrap_or_default(), self.now)
            },
        );
        Ok(())
    }

    /// Checks that the job's hold, if any, is the caller's to change.
    pub(super) fn check_hold(&self, caller: &Caller, job: &JobRecord) -> Result<(), Rejection> {
        if job.ending.is_some() {
            return Err(RejectionKind::AlreadyFinished.into());
        }
        if job.hold == Some(Hold::Administrator) && !self.may(caller, Action::OverrideJob) {
            return Err(RejectionKind::AccessDenied.because("an administrator holds the job"));
        }
        Ok(())
    }

    /// A hold on a running job takes effect if it is requeued.
    fn hold(&mut self, caller: &Caller, job: &JobRecord, hold: Hold) -> Result<(), Rejection> {
        self.check_hold(caller, job)?;
        self.edit_job(job.id, |job| job.hold = Some(hold));
        Ok(())
    }

    fn release(&mut self, caller: &Caller, job: &JobRecord) -> Result<(), Rejection> {
        self.check_hold(caller, job)?;
        let unfixes_priority = job.spec.priority.is_some() && self.may(caller, Action::OverrideJob);
        self.edit_job(job.id, |job| {
            (job.hold, job.launch_failures, job.early_gpu_losses) = (None, 0, 0);
            if unfixes_priority {
                std::sync::Arc::make_mut(&mut job.spec).priority = None;
            }
        });
        Ok(())
    }

    fn requeue(&mut self, caller: &Caller, job: &Job, request: RequeueRequest) -> Result<(), Rejection> {
        self.check_on_board(&job.owner)?;
        let hold =
            request.special_exit.then_some(Hold::SpecialExit).or(request.hold.then_some(Hold::Requeued));
        // An administrator's hold is not the owner's to replace.
        let hold = hold.filter(|_| job.hold != Some(Hold::Administrator));
        if !job.has_script() {
            return Err(
                if job.is_batch() { RejectionKind::LoneComponent } else { RejectionKind::BatchOnly }.into()
            );
        }
        if !job.may_be_requeued() {
            return Err(
                RejectionKind::Disabled.because("the job may not be requeued; see its Requeue setting")
            );
        }
        match job.attempt_state() {
            JobState::Pending => return Err(RejectionKind::JobPending.into()),
            JobState::Completed if request.only_incomplete => return Err(RejectionKind::AlreadyDone.into()),
            JobState::Running | JobState::Suspended => {
                let ending = Ending::new(JobState::Requeued, Reason::None, self.now);
                self.end_attempt(job.id, ending, TerminationCause::Requeued, Sequel::Requeued(hold));
            }
            _ => {
                let fellows = self.fellows(job);
                if job.het.is_some_and(|het| fellows.len() + 1 < het.size as usize) {
                    return Err(
                        RejectionKind::AlreadyDone.because("a component is past MinJobAge, and forgotten")
                    );
                }
                self.check_resubmission(caller, job)?;
                self.requeue_ended(job, hold);
                fellows.iter().for_each(|other| self.requeue_ended(other, hold));
            }
        }
        Ok(())
    }

    fn suspend(&mut self, caller: &Caller, job: &JobRecord) -> Result<(), Rejection> {
        self.check(caller, Action::Coordinate(job.spec.account.as_deref()))?;
        job.require_running()?;
        self.stop_processes(job.id, false);
        Ok(())
    }

    /// As in Slurm, the job takes its cores back even if another has them by now.
    fn resume(&mut self, caller: &Caller, job: &JobRecord) -> Result<(), Rejection> {
        self.check(caller, Action::Coordinate(job.spec.account.as_deref()))?;
        job.require_running()?.suspended_at.ok_or(RejectionKind::JobNotSuspended)?;
        self.continue_processes(job.id);
        Ok(())
    }
}
