//! How attempts end, are cleaned up, and are requeued.

use std::time::Duration;

use sluice_model::agent::{Order, StepEnded, StepOutcome, Termination, TerminationCause};
use sluice_model::ids::{AttemptId, JobId, StepId};
use sluice_model::job::JobState;
use sluice_model::reason::Reason;
use sluice_model::signal::ExitStatus;
use sluice_model::spec::MailEvent;
use sluice_model::time::Timestamp;

use super::preemption::ended_before_notice;
use super::{HookKind, Machine};
use crate::record::{Cleanup, Ending, Hold, JobRecord, Run};
use crate::state::Job;

/// What a node gets, beyond `KillWait`, to report that a job is gone.
const KILL_MARGIN: Duration = Duration::from_secs(5);
/// More than clocks differ by: a script that ended this long before it was timed out was not cut short.
pub(super) const CLOCK_SLACK: Duration = Duration::from_secs(10);
/// A job that `RequeueExit` requeues after a shorter run than this waits, longer each time, up to about as long.
const SHORT_RUN: Duration = Duration::from_secs(60);

/// What becomes of a job after an attempt.
#[derive(Clone, Copy)]
pub(super) enum Sequel {
    Ends,
    Requeued(Option<Hold>),
}

impl Machine {
    /// Ends a job that has not ended.
    pub(super) fn end(&mut self, id: JobId, ending: Ending) {
        let cause = match ending.state {
            JobState::Timeout | JobState::Deadline => TerminationCause::TimeLimit,
            _ => TerminationCause::Cancelled,
        };
        self.end_attempt(id, ending, cause, Sequel::Ends);
    }

    pub(super) fn end_attempt(&mut self, id: JobId, ending: Ending, cause: TerminationCause, sequel: Sequel) {
        let Some(before) = self.job(id).filter(|job| job.ending.is_none()) else { return };
        self.end_component(id, ending.clone(), cause, sequel);
        self.end_components(&before, &ending, cause, sequel);
    }

    pub(super) fn end_component(
        &mut self,
        id: JobId,
        mut ending: Ending,
        cause: TerminationCause,
        sequel: Sequel,
    ) {
        let Some(before) = self.job(id).filter(|job| job.ending.is_none()) else { return };
        let mut job = before.record.clone();
        if let Some(run) = &mut job.run {
            ending.at = ending.at.clamp(run.start.min(self.now), self.now);
            self.scheduler.stop_charging(id, ending.at);
            run.suspended_ms +=
                run.suspended_at.take().map_or(0, |since| ending.at.since(since).as_millis() as u64);
            let in_controller_epilog = !self.state.config.controller.epilog.is_empty();
            let told = if run.awaits_nodes { Default::default() } else { run.nodes.clone() };
            let (allocation, nodes) = (run.allocation.clone(), told);
            job.cleanup = Some(
                Cleanup {
                    attempt: before.attempt(),
                    cause,
                    allocation,
                    nodes,
                    in_controller_epilog,
                    give_up_at: None,
                }
                .into(),
            );
        }
        let failed = ending.state != JobState::Completed;
        let event =
            if failed && ending.state != JobState::Cancelled { MailEvent::Fail } else { MailEvent::End };
        job.ending = Some(ending.into());
        if before.run.is_some() {
            // A node whose script has ended terminates the attempt without being told.
            let has_run_out = job.has_script() && cause == TerminationCause::Finished;
            let told = job.shares().filter(|(position, _)| *position > 0 || !has_run_out);
            told.for_each(|(_, share)| {
                self.order(&share.node, Order::Terminate(Termination { attempt: job.attempt(), cause }))
            });
            if !self.state.config.controller.epilog.is_empty() {
                self.run_hook(HookKind::Epilog, &job);
            }
        }
        match sequel {
            Sequel::Ends => {
                self.mail(&job, event);
                self.put_job(job);
            }
            Sequel::Requeued(hold) => {
                let priority = job.run.as_ref().map_or(0, |run| run.priority);
                self.changes.attempts.push(
                    self.state.attempt_record(&Job { record: job.clone(), ..Job::clone(&before) }, priority),
                );
                self.mail(&job, MailEvent::Requeue);
                self.queue_again(job, hold);
            }
        }
        if before.running().is_some_and(|run| run.awaits_nodes) {
            self.clean_up(before.attempt(), |_| {});
        }
    }

    pub(super) fn requeue_ended(&mut self, job: &Job, hold: Option<Hold>) {
        // The attempt may have ended within this very batch.
        let priority = job.run.as_ref().map_or(0, |run| run.priority);
        self.changes.attempts.push(self.state.attempt_record(job, priority));
        self.queue_again(job.record.clone(), hold);
    }

    /// Begins the next attempt of a job whose last has ended and is in the ledger.
    fn queue_again(&mut self, job: JobRecord, hold: Option<Hold>) {
        let exited_soon = |(run, ending): (&Run, &Ending)| {
            ending.reason == Reason::NonZeroExitCode
                && ending.state == JobState::Requeued
                && ending.at.since(run.start) < SHORT_RUN
        };
        let spins = hold.is_none() && job.run.as_deref().zip(job.ending.as_deref()).is_some_and(exited_soon);
        let pause = if spins { SHORT_RUN / (256 >> job.restarts.min(8)) } else { Duration::ZERO };
        let begin = self.now + self.state.config.jobs.requeue_delay.max(pause);
        self.unsettled.push_back(job.id);
        self.put_job(JobRecord {
            restarts: job.restarts.saturating_add(1),
            submitted: self.now,
            begin: job.begin.max(Some(begin)).filter(|begin| *begin > self.now),
            eligible: None,
            hold: hold.or(job.hold),

            waited_for: Reason::None,
            last_exit: job.ending.as_ref().map(|ending| ending.exit).unwrap_or_default(),
            last_state: job.ending.as_ref().map(|ending| ending.state),
            run: None,
            ending: None,
            ..job
        });
    }

    /// Notes progress in cleaning up after an attempt.
    pub(super) fn clean_up(&mut self, attempt: AttemptId, progress: impl FnOnce(&mut Cleanup)) {
        let Some(mut job) = self.job(attempt.job).map(|job| job.record.clone()) else { return };
        let Some(cleanup) = job.cleanup.as_deref_mut().filter(|cleanup| cleanup.attempt == attempt) else {
            return;
        };
        progress(cleanup);
        if cleanup.nodes.is_empty() && !cleanup.in_controller_epilog {
            job.cleanup = None;
            for mut step in std::mem::take(&mut job.steps) {
                step.state =
                    if step.step == StepId::Extern { JobState::Completed } else { JobState::Cancelled };
                step.end = Some(self.now.max(step.start));
                self.changes.steps.push(step);
            }
        }
        self.put_job(job);
    }

    pub(super) fn script_ended(&mut self, node: &str, report: &StepEnded) {
        let Some(job) = self.job(report.attempt.job) else { return };
        let is_open = job.steps.iter().position(|step| step.step == report.step);
        let is_its_node = job.position_on(report.attempt, node) == Some(0);
        let Some(at) = is_open.filter(|_| is_its_node) else { return };

        let (state, reason, exit) = verdict(&report.outcome);
        let mut record = job.record.clone();
        let mut step = record.steps.remove(at);
        let was_stopped = job.running().is_none();
        step.state = if was_stopped && exit.signal != 0 && state == JobState::Failed {
            JobState::Cancelled
        } else {
            state
        };
        (step.exit, step.usage) = (exit, report.usage);
        step.end = Some(report.ended.clamp(step.start.min(self.now), self.now));
        self.changes.steps.push(step);
        if let Some((run, ending)) = record.run.as_deref().zip(record.ending.as_deref_mut()) {
            ending.exit = exit;
            // The news was late, as after a freeze of either daemon, and the script had ended in time.
            let was_in_time = report.ended <= run.limit_end() && report.ended + CLOCK_SLACK < ending.at;
            if ending.state == JobState::Timeout && was_in_time {
                *ending = Ending { exit, ..Ending::new(state, reason, report.ended.max(run.start)) };
                self.refund_since(&job, ending.at);
            }
        }
        self.put_job(record);
        if was_stopped {
            return;
        }
        match &report.outcome {
            StepOutcome::Lost => return self.lose_node(job.id, node),
            StepOutcome::NodeFault(why) => {
                self.drain(node, why);
                return self.launch_failed(&job, format!("{node}: {why}"), None);
            }
            StepOutcome::JobFault(why) => self.set_note(job.id, why),
            _ => {}
        }
        if !ended_before_notice(&job, report.ended)
            && self.end_evicted(job.id, exit, TerminationCause::Finished)
        {
            return;
        }
        let sequel = self.sequel_of_exit(&job, exit);
        let state = if matches!(sequel, Sequel::Ends) { state } else { JobState::Requeued };
        self.end_attempt(
            job.id,
            Ending { exit, ..Ending::new(state, reason, report.ended) },
            TerminationCause::Finished,
            sequel,
        );
    }

    /// `RequeueExit` and `RequeueExitHold`
    fn sequel_of_exit(&self, job: &JobRecord, exit: ExitStatus) -> Sequel {
        let settings = &self.state.config.jobs;
        match exit {
            ExitStatus { signal: 1.., .. } => Sequel::Ends,
            _ if !job.may_be_requeued() => Sequel::Ends,
            _ if settings.requeue_exit_hold.contains(exit.code) => Sequel::Requeued(Some(Hold::SpecialExit)),
            _ if settings.requeue_exit.contains(exit.code) => Sequel::Requeued(None),
            _ => Sequel::Ends,
        }
    }

    pub(super) fn set_note(&mut self, id: JobId, note: &str) {
        let note = &note[..note.floor_char_boundary(sluice_model::spec::MAX_TEXT_BYTES)];
        self.edit_job(id, |job| job.note = Some(note.into()));
    }

    pub(super) fn prolog_failed(&mut self, job: &JobRecord, why: String) {
        let config = &self.state.config;
        let holds = !config.agent.prolog_flags.force_requeue_on_fail && !config.jobs.no_hold_on_prolog_fail;
        self.launch_failed(job, why, holds.then_some(Hold::LaunchFailed));
    }

    /// The script never ran, through no fault of the job's.
    fn launch_failed(&mut self, job: &JobRecord, why: String, hold: Option<Hold>) {
        let config = self.state.config.clone();
        let failures = job.launch_failures.saturating_add(1);
        self.edit_job(job.id, |job| job.launch_failures = failures);
        self.set_note(job.id, &why);
        let hold = hold.or((failures > config.jobs.max_batch_requeue).then_some(Hold::TooManyFailures));
        let (state, sequel) = match job.may_be_requeued()
            || (job.is_batch() && config.agent.prolog_flags.force_requeue_on_fail)
        {
            true => (JobState::Requeued, Sequel::Requeued(hold)),
            false => (JobState::Failed, Sequel::Ends),
        };
        let cause = if job.is_batch() { TerminationCause::Requeued } else { TerminationCause::Cancelled };
        self.end_attempt(job.id, not_launched(state, self.now), cause, sequel);
    }

    /// The attempt's script or environment is missing from the store.
    pub fn cannot_launch(&mut self, attempt: AttemptId, why: &str) {
        if self.running_attempt(attempt).is_some() {
            self.set_note(attempt.job, why);
            self.end(attempt.job, not_launched(JobState::Failed, self.now));
        }
    }

    /// A job can no longer count on one of its nodes. Whatever of it may be left there becomes a stray.
    pub(super) fn lose_node(&mut self, id: JobId, node: &str) {
        let Some(job) = self.job(id) else { return };
        let Some((attempt, position)) =
            job.occupation().and_then(|held| Some((held.0, job.position_on(held.0, node)?)))
        else {
            return;
        };
        let lost = position.into();
        self.note_lost_node(id, node);
        if job.running().is_some() {
            self.set_note(id, &format!("node {node} failed"));
            if job.outlives_its_node(position) {
                self.abandon(node, attempt, TerminationCause::NodeFailure);
                if let Some(old) = self.job(id).and_then(|job| job.run.clone()) {
                    let narrowed = self.resized(&old, old.allocation.clone(), old.nodes.difference(&lost));
                    self.edit_run(id, |run| *run = narrowed);
                }
                self.running_attempt(attempt).inspect(|job| match job.spec.resources.is_elastic {
                    true => self.grant_all(job),
                    false => self.launch_script_if_ready(job),
                });
                return;
            }
            let ending = Ending {
                failed_node: Some(node.into()),
                ..Ending::new(JobState::NodeFail, Reason::NodeDown, self.now)
            };
            // A script that has not begun can always begin elsewhere.
            let is_untold = job.running().is_some_and(|run| run.awaits_nodes);
            let sequel = if job.may_be_requeued() || (is_untold && job.is_batch()) {
                Sequel::Requeued(None)
            } else {
                Sequel::Ends
            };
            self.end_attempt(id, ending, TerminationCause::NodeFailure, sequel);
            if is_untold {
                return;
            }
        }
        // A node that still answers gets time to stop the job, or its next attempt would race its last checkpoint.
        let answers = self.state.node_named(node).is_some_and(|node| node.is_connected && !node.is_silent);
        let waiting = job.cleanup.as_ref().and_then(|cleanup| cleanup.give_up_at);
        let give_up_at =
            waiting.or(job.running().map(|_| self.now + self.state.config.agent.kill_wait + KILL_MARGIN));
        if answers && give_up_at.is_some() {
            return self.clean_up(attempt, |cleanup| cleanup.give_up_at = give_up_at);
        }
        self.give_up(attempt, position, node);
    }

    fn give_up(&mut self, attempt: AttemptId, position: u32, node: &str) {
        self.abandon(node, attempt, TerminationCause::NodeFailure);
        self.clean_up(attempt, |cleanup| cleanup.nodes = cleanup.nodes.difference(&position.into()));
    }

    pub(super) fn give_up_down_nodes(&mut self, job: &JobRecord, attempt: AttemptId) {
        self.clean_up(attempt, |cleanup| cleanup.give_up_at = None);
        for (position, share) in job.shares() {
            if self.state.node_named(&share.node).is_none_or(|node| node.record.down.is_some()) {
                self.give_up(attempt, position, &share.node);
            }
        }
    }
}

fn not_launched(state: JobState, at: Timestamp) -> Ending {
    Ending { exit: ExitStatus::NOT_LAUNCHED, ..Ending::new(state, Reason::JobLaunchFailure, at) }
}

pub(super) fn verdict_of_exit(exit: ExitStatus) -> (JobState, Reason) {
    match exit {
        ExitStatus::SUCCESS => (JobState::Completed, Reason::None),
        ExitStatus::OUT_OF_MEMORY => (JobState::OutOfMemory, Reason::OutOfMemory),
        ExitStatus { signal: 0, .. } => (JobState::Failed, Reason::NonZeroExitCode),
        _ => (JobState::Failed, Reason::RaisedSignal),
    }
}

pub(super) fn verdict(outcome: &StepOutcome) -> (JobState, Reason, ExitStatus) {
    match *outcome {
        StepOutcome::Exited(exit) => {
            let (state, reason) = verdict_of_exit(exit);
            (state, reason, exit)
        }
        StepOutcome::OutOfMemory => (JobState::OutOfMemory, Reason::OutOfMemory, ExitStatus::OUT_OF_MEMORY),
        StepOutcome::JobFault(_) | StepOutcome::NodeFault(_) => {
            (JobState::Failed, Reason::JobLaunchFailure, ExitStatus::NOT_LAUNCHED)
        }
        StepOutcome::Abandoned => (JobState::Cancelled, Reason::None, ExitStatus { code: 0, signal: 9 }),
        StepOutcome::NeverStarted => (JobState::Cancelled, Reason::None, ExitStatus::SUCCESS),
        StepOutcome::Lost => (JobState::Cancelled, Reason::NodeDown, ExitStatus::SUCCESS),
    }
}
