//! How steps are stopped, how their nodes' reports add up, and what follows from their job's fate.

use std::collections::HashSet;
use std::sync::Arc;

use sluice_model::accounting::StepRecord;
use sluice_model::agent::{Order, StepEnded, StepOfAttempt, StepOutcome, TerminationCause, Usage};
use sluice_model::ids::{JobId, Uid};
use sluice_model::index_set::IndexSet;
use sluice_model::job::JobState;
use sluice_model::signal::{ExitStatus, Signal};
use sluice_model::step::StepNews;
use sluice_model::time::Timestamp;

use crate::machine::Machine;
use crate::machine::ending::{CLOCK_SLACK, verdict};
use crate::machine::listeners::{News, Subject};
use crate::record::{JobRecord, LiveStep, Run, StepStop};
use crate::state::Step;

/// As Slurm ranks them: any exit code is worse than any signal, and lack of memory is worst.
fn worse(one: ExitStatus, other: ExitStatus) -> ExitStatus {
    std::cmp::max_by_key(one, other, |exit| (*exit == ExitStatus::OUT_OF_MEMORY, exit.code, exit.signal))
}

fn sum(one: Usage, other: Usage) -> Usage {
    Usage {
        user_cpu_us: one.user_cpu_us.saturating_add(other.user_cpu_us),
        system_cpu_us: one.system_cpu_us.saturating_add(other.system_cpu_us),
        max_rss_bytes: one.max_rss_bytes.max(other.max_rss_bytes),
        major_faults: one.major_faults.saturating_add(other.major_faults),
        read_bytes: one.read_bytes.saturating_add(other.read_bytes),
        written_bytes: one.written_bytes.saturating_add(other.written_bytes),
        per_task: one.per_task.into_iter().chain(other.per_task).reduce(|all, more| all.merge(more)),
    }
}

/// The record of a step whose nodes have all been heard.
fn closing_record(step: &LiveStep, run: Option<&Run>) -> StepRecord {
    let StepRecord { exit, state, start, .. } = step.record;
    // The news was late, as after a restart of the controller, and the step had ended in time.
    let was_in_time = |stop: StepStop| {
        state == JobState::Running
            && run.and_then(|run| step.limit_end(run)).is_some_and(|limit| step.last_end <= limit)
            && step.last_end + CLOCK_SLACK < stop.at
    };
    let state = match step.stop {
        _ if exit == ExitStatus::OUT_OF_MEMORY => JobState::OutOfMemory,
        Some(stop) if stop.cause == TerminationCause::TimeLimit && !was_in_time(stop) => JobState::Timeout,
        _ if exit.code != 0 || state == JobState::Failed => JobState::Failed,
        _ if exit.signal != 0 || state == JobState::Cancelled => JobState::Cancelled,
        _ => JobState::Completed,
    };
    let cancelled_by = step.stop.and_then(|stop| stop.by).filter(|_| state == JobState::Cancelled);
    let (end, suspended_by_end_ms) = (Some(step.last_end.max(start)), run.map(|run| run.suspended_ms));
    StepRecord { state, cancelled_by, end, suspended_by_end_ms, ..step.record.clone() }
}

impl Machine {
    /// Has the nodes end every part of a step, with SIGTERM and `KillWait`.
    pub(super) fn stop_step(&mut self, id: StepOfAttempt, cause: TerminationCause, by: Option<Uid>) {
        self.order_stop(id, StepStop { cause, by, at: self.now, at_once: false });
    }

    /// For scancel, which also cuts short a `KillWait` that has begun.
    pub(super) fn kill_step(&mut self, id: StepOfAttempt, by: Uid) {
        let cause = TerminationCause::Cancelled;
        self.order_stop(id, StepStop { cause, by: Some(by), at: self.now, at_once: true });
    }

    /// The first cause stays.
    fn order_stop(&mut self, id: StepOfAttempt, stop: StepStop) {
        let Some(step) = self.step(id) else { return };
        for id in step.part_ids() {
            // The end of its job stops it already, and with time to save its work.
            let Some(part) = self.step(id).filter(|part| self.run_of(part).is_some()) else { continue };
            let stop = match part.stop {
                None => stop,
                Some(first) if stop.at_once && !first.at_once => StepStop { at_once: true, ..first },
                Some(_) => continue,
            };
            self.edit_step(id, |part| part.stop = Some(stop));
            self.order_step(&part, &stop.order(id));
        }
        self.tell_srun(step.lead());
    }

    pub(super) fn order_step(&mut self, step: &LiveStep, order: &Order) {
        step.named(&step.nodes).for_each(|(_, node)| self.order(node, order.clone()));
    }

    /// The run that a step is part of, unless that has ended.
    pub(super) fn run_of(&self, step: &LiveStep) -> Option<&Run> {
        let attempt = step.layout.attempt;
        self.state.jobs.get(&attempt.job).filter(|job| job.attempt() == attempt)?.running()
    }

    fn owner_of(&self, id: StepOfAttempt) -> Option<Uid> {
        self.state.jobs.get(&id.attempt.job).map(|job| job.owner.uid)
    }

    pub(in crate::machine) fn srun_died(&mut self, id: StepOfAttempt) {
        self.stop_step(id, TerminationCause::Cancelled, self.owner_of(id));
    }

    /// Tasks that run have their own link to srun, which may be alive. But none is started any more.
    pub(in crate::machine) fn srun_is_overdue(&mut self, id: StepOfAttempt) {
        let Some(step) = self.step(id) else { return };
        for part in step.part_ids() {
            self.step(part).inspect(|live| self.order_step(live, &Order::RevokeStep(part)));
        }
        self.await_listener(Subject::Step(id));
    }

    pub(super) fn step_due(&self, step: &LiveStep) -> Option<Timestamp> {
        step.limit_end(self.run_of(step).filter(|run| run.suspended_at.is_none() && step.stop.is_none())?)
    }

    pub(in crate::machine) fn step_limit_reached(&mut self, id: StepOfAttempt) {
        self.stop_step(id, TerminationCause::TimeLimit, None);
    }

    /// A node's report on a step of srun's.
    pub(in crate::machine) fn share_ended(&mut self, node: &str, report: &StepEnded) {
        let id = StepOfAttempt { attempt: report.attempt, step: report.step };
        self.order(node, Order::ForgetStep(id));
        let Some((step, position)) =
            self.step(id).and_then(|step| step.position_on(node).map(|at| (step, at)))
        else {
            return;
        };
        let (state, _, exit) = verdict(&report.outcome);
        let is_exit = matches!(report.outcome, StepOutcome::Exited(_) | StepOutcome::OutOfMemory);
        let ended = report.ended.min(self.now);
        self.edit_step(id, |step| {
            step.nodes = step.nodes.difference(&position.into());
            step.last_end = step.last_end.max(ended);
            let record = &mut step.record;
            record.exit = worse(record.exit, exit);
            record.usage = record.usage.into_iter().chain(report.usage).reduce(sum);
            if !is_exit && record.state != JobState::Failed {
                record.state = state;
            }
        });
        match &report.outcome {
            StepOutcome::Exited(_) | StepOutcome::OutOfMemory => {}
            StepOutcome::Abandoned => self.srun_died(id),
            StepOutcome::Lost => {
                self.tell_of_lost_nodes(&step, &position.into());
                self.lose_shares(id, &position.into());
            }
            StepOutcome::NodeFault(why) => {
                self.drain(node, why);
                self.stop_step(id, TerminationCause::Cancelled, None);
            }
            StepOutcome::JobFault(_) | StepOutcome::NeverStarted => {
                self.stop_step(id, TerminationCause::Cancelled, None)
            }
        }
        self.close_step_if_over(id);
    }

    fn lose_shares(&mut self, id: StepOfAttempt, positions: &IndexSet) {
        self.edit_step(id, |step| step.lost = step.lost.union(positions));
        if self.step(id).is_some_and(|step| !step.no_kill) {
            self.stop_step(id, TerminationCause::NodeFailure, None);
        }
    }

    pub(super) fn tell_of_lost_nodes(&mut self, step: &LiveStep, positions: &IndexSet) {
        for (_, node) in step.named(positions) {
            self.tell(Subject::Step(step.lead()), News::Step(StepNews::NodeLost(node.into())));
        }
    }

    /// Notes a node's failure. What that does to each step is settled once its job has given the node up.
    pub(in crate::machine) fn note_lost_node(&mut self, job: JobId, node: &str) {
        let shares = self.state.steps_of(job).filter_map(|step| Some((step.id(), step.position_on(node)?)));
        for (id, position) in shares.collect::<Vec<_>>() {
            self.step(id).inspect(|step| {
                self.tell_of_lost_nodes(step, &IndexSet::from(position).difference(&step.lost))
            });
            self.edit_step(id, |step| step.lost = step.lost.union(&position.into()));
        }
    }

    /// Brings a job's steps into line with a change to the job.
    pub(in crate::machine) fn review_steps(&mut self, id: JobId) {
        self.forget_held(id);
        let Some(job) = self.job(id) else { return };
        self.waiting_steps.wake(job.leader());
        let steps: Vec<Arc<Step>> = self.state.steps_of(id).cloned().collect();
        if steps.is_empty() {
            return;
        }
        let held: HashSet<&str> = job.shares().map(|(_, share)| share.node.as_str()).collect();
        for step in steps {
            let is_held = job.occupation().is_some_and(|occupation| occupation.0 == step.layout.attempt);
            let gone = step.named(&step.nodes).filter(|(_, node)| !is_held || !held.contains(node));
            self.drop_shares(&step, &gone.map(|(position, _)| position).collect());
            if let Some(stale) = self.step(step.id()).filter(|step| step.due != self.step_due(step)) {
                self.index_step(stale.live.clone());
            }
            self.tell_srun(step.lead());
            self.close_step_if_over(step.id());
        }
    }

    /// Stops waiting for nodes that the job no longer has. Unless one has failed, the tasks on the others go on.
    fn drop_shares(&mut self, step: &LiveStep, gone: &IndexSet) {
        if gone.is_empty() {
            return;
        }
        let (id, now, lost) = (step.id(), self.now, gone.intersection(&step.lost));
        let was_given_back = lost.is_empty() && self.run_of(step).is_some();
        self.edit_step(id, |step| {
            (step.nodes, step.last_end) = (step.nodes.difference(gone), now);
            if step.record.state == JobState::Running {
                step.record.state = JobState::Cancelled;
            }
            if was_given_back {
                step.record.exit = worse(step.record.exit, ExitStatus { code: 0, signal: Signal::KILL.0 });
            }
        });
        if !lost.is_empty() {
            self.lose_shares(id, &lost);
        }
    }

    fn close_step_if_over(&mut self, id: StepOfAttempt) {
        let Some(step) = self.step(id).filter(|step| step.nodes.is_empty()) else { return };
        let parts: Vec<_> = step.part_ids().filter_map(|part| self.step(part)).collect();
        if parts.iter().any(|part| !part.nodes.is_empty()) {
            return;
        }
        for part in parts {
            let job = self.job(part.layout.attempt.job).filter(|job| job.attempt() == part.layout.attempt);
            let record = closing_record(&part, job.as_ref().and_then(|job| job.run.as_deref()));
            job.inspect(|job| self.derive_exit(job, record.exit));
            self.changes.steps.push(record);
            self.remove_step(part.id());
        }
        self.tell(Subject::Step(step.lead()), News::Step(StepNews::Ended));
    }

    fn derive_exit(&mut self, job: &JobRecord, exit: ExitStatus) {
        let before = job.derived_exit();
        if worse(before, exit) != before {
            self.edit_run(job.id, |run| run.derived_exit = Some(exit));
            self.changes.accounted_jobs.insert(job.id);
        }
    }
}
