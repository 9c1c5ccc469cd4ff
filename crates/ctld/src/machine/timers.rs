//! What falls due with time: begin times, deadlines, warnings, limits, and forgetting ended jobs.

use std::time::Duration;

use sluice_model::agent::{StepOfAttempt, TerminationCause};
use sluice_model::ids::JobId;
use sluice_model::job::JobState;
use sluice_model::reason::Reason;
use sluice_model::signal::{ExitStatus, SignalScope};
use sluice_model::spec::{JobSpec, MailEvent};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_sched::NodeIndex;

use super::Machine;
use crate::record::{Ending, JobRecord, Run};

/// How long an ended job stays after it is last looked at, even if its end was long ago or another job
/// still depends on it, so that its last change is accounted and seen before it is forgotten.
const LEAST_STAY: Duration = Duration::from_secs(2);

/// How long a node that has registered gets to repeat its reports.
const REPORTING_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Job(JobId),
    Step(StepOfAttempt),
    Node(NodeIndex),
    Reservation(u32),
    HealthCheck(NodeIndex),
    Power,
    /// A GPU of the node may be repartitioned again.
    Layout(NodeIndex, u32),
}

/// What a running job has coming.
#[derive(Clone, Copy)]
enum Alarm {
    Warning,
    Mail(MailEvent),
    Limit,
    EndOfGrace,
}

/// The last moment at which a job could start and still end by its deadline.
pub(super) fn latest_start(spec: &JobSpec) -> Option<Timestamp> {
    let least = spec.time_min.or(spec.time_limit).and_then(TimeLimit::duration);
    Some(spec.deadline? - least.unwrap_or(Duration::from_secs(60)))
}

impl Machine {
    pub(super) fn fire_timers(&mut self) {
        while let Some(&(due, timer)) = self.timers.first().filter(|timer| timer.0 <= self.now) {
            self.timers.pop_first();
            match timer {
                Timer::Job(id) => self.review(id),
                Timer::Step(id) => self.step_limit_reached(id),
                Timer::Reservation(id) => self.reservation_due(id),
                Timer::HealthCheck(index) => self.check_health(index),
                Timer::Layout(index, gpu) => self.free_layout(index, gpu),
                Timer::Power => self.power_tick(),
                Timer::Node(index) => self.review_node(index, due),
            }
        }
    }

    fn alarms<'a>(
        &self,
        job: &'a JobRecord,
        run: &'a Run,
    ) -> impl Iterator<Item = (Timestamp, Alarm)> + use<'a> {
        let length = run.limit.duration().filter(|_| run.suspended_at.is_none() && !run.awaits_nodes);
        let partition = self.state.partition(&run.partition);
        // The script may have ended long ago, which only its node can say, once it has registered and reported.
        let node = self.state.node_named(&run.allocation.shares[0].node).filter(|node| node.is_connected);
        let heard_out = node.map_or(Timestamp::NEVER, |node| node.registered + REPORTING_TIME);
        let heard_out = if job.has_script() { heard_out } else { run.start };
        let over_time = partition
            .and_then(|partition| partition.over_time_limit)
            .unwrap_or(self.state.config.jobs.over_time_limit);
        let cutoff = run.cutoff.map(|cutoff| (cutoff.max(heard_out), Alarm::Limit));
        let by_limit = length.into_iter().flat_map(move |length| {
            let warning = job.spec.warning.filter(|_| !run.was_warned);
            let warning = warning
                .map(|warning| run.limit_end() - Duration::from_secs(warning.seconds_before_end.into()));
            let mails =
                [(MailEvent::TimeLimit50, 50), (MailEvent::TimeLimit80, 80), (MailEvent::TimeLimit90, 90)];
            let unsent = mails.into_iter().filter(|(event, _)| {
                job.spec.mail_events.contains(event) && !run.time_mails_sent.contains(event)
            });
            // A script needs a moment to set its traps, even if the warning is due before it starts.
            let earliest_warning = run.time_after(length.min(Duration::from_secs(30)) / 2);
            (warning.map(|at| (at.max(earliest_warning), Alarm::Warning)).into_iter())
                .chain(unsent.map(move |(event, percent)| {
                    (run.time_after(length / 100 * percent), Alarm::Mail(event))
                }))
                .chain([(over_time.end(run.limit_end()).max(heard_out), Alarm::Limit)])
        });
        by_limit.chain(cutoff).chain(run.eviction.map(|eviction| (eviction.until, Alarm::EndOfGrace)))
    }

    /// When [`Self::review`] next has something to do for a job.
    pub(super) fn next_due(&self, job: &JobRecord) -> Option<Timestamp> {
        if let Some(ending) = job.finished() {
            return Some((ending.at + self.state.config.jobs.keep_ended?).max(self.now + LEAST_STAY));
        }
        if let Some(run) = job.running() {
            return self.alarms(job, run).map(|alarm| alarm.0).min();
        }
        let delays = job.dependency.conditions.iter().filter_map(|condition| self.met_at(condition));
        let coming = delays.chain(job.begin).chain(self.switch_wait_ends(job)).filter(|due| *due > self.now);
        let waiting = coming.chain(latest_start(&job.spec)).filter(|_| job.is_pending());
        waiting.chain(job.cleanup.as_ref().and_then(|cleanup| cleanup.give_up_at)).min()
    }

    /// Does whatever time, or another job's progress, now calls for.
    pub(super) fn review(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        if let Some(cleanup) =
            job.cleanup.as_ref().filter(|cleanup| cleanup.give_up_at.is_some_and(|at| at <= self.now))
        {
            self.give_up_down_nodes(&job, cleanup.attempt);
            self.unsettled.push_back(id);
        } else if job.is_pending() {
            self.split_paired_tasks(&job);
            self.review_pending(id);
        } else if let Some(run) = job.running() {
            let due = self.alarms(&job, run).find(|alarm| alarm.0 <= self.now);
            match due {
                Some((_, alarm)) => self.sound(&job, alarm),
                None => self.put_job(job.record.clone()),
            }
        } else if job.finished().is_some()
            && job.due.is_some_and(|due| due <= self.now)
            && !self.is_depended_on(&job)
            && !self.has_unfinished_fellow(&job)
        {
            self.purge(id);
        } else {
            self.put_job(job.record.clone());
        }
    }

    fn review_pending(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let dependency = self.remaining_dependency(&job);
        let is_doomed = dependency.can_never_be_met();
        if is_doomed && !job.dependency.can_never_be_met() {
            self.mail(&job, MailEvent::InvalidDependency);
        }
        self.put_job(JobRecord { dependency, ..job.record.clone() });
        if is_doomed
            && job.spec.kill_on_invalid_dependency.unwrap_or(self.state.config.jobs.kill_invalid_dependencies)
        {
            self.end(id, Ending::new(JobState::Cancelled, Reason::DependencyNeverSatisfied, self.now));
        } else if latest_start(&job.spec).is_some_and(|latest| latest <= self.now) {
            self.end(id, Ending::new(JobState::Deadline, Reason::Deadline, self.now));
        }
    }

    /// Sends the job's `--signal`, which it gets once.
    pub(super) fn send_warning(&mut self, job: &JobRecord) {
        if let Some(warning) = job.spec.warning {
            let scope = if warning.batch_shell { SignalScope::BatchShell } else { SignalScope::Steps };
            self.signal(job, warning.signal, scope);
        }
        self.edit_run(job.id, |run| run.was_warned = true);
    }

    fn sound(&mut self, job: &JobRecord, alarm: Alarm) {
        match alarm {
            Alarm::Warning => self.send_warning(job),
            Alarm::EndOfGrace | Alarm::Limit
                if self.end_evicted(job.id, ExitStatus::SUCCESS, TerminationCause::Preempted) => {}
            Alarm::Mail(event) => {
                self.mail(job, event);
                self.edit_run(job.id, |run| run.time_mails_sent.push(event));
            }
            Alarm::EndOfGrace | Alarm::Limit => {
                self.mail(job, MailEvent::TimeLimit);
                self.end(job.id, Ending::new(JobState::Timeout, Reason::TimeLimit, self.now));
            }
        }
    }
}
