//! Preempted jobs: their notice, their grace time and their end.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::agent::TerminationCause;
use sluice_model::allocation::Allocation;
use sluice_model::ids::JobId;
use sluice_model::job::{ArrayTasks, JobState};
use sluice_model::preemption::{Eviction, PreemptMode};
use sluice_model::reason::Reason;
use sluice_model::resources::Resources;
use sluice_model::signal::{ExitStatus, Signal, SignalScope};
use sluice_model::step::StepNews;
use sluice_model::time::Timestamp;
use sluice_model::topology::Switches;
use sluice_sched::{Preemption, Start, notice_of_recall};

use super::Machine;
use super::ending::{CLOCK_SLACK, Sequel};
use crate::record::{Ending, JobRecord};

/// Whether a script that ended then had done so before its notice, and only the news was late.
pub(super) fn ended_before_notice(job: &JobRecord, ended: Timestamp) -> bool {
    job.running().and_then(|run| run.eviction).is_some_and(|eviction| ended + CLOCK_SLACK < eviction.at)
}

impl Machine {
    /// Carries out what the scheduler has decided besides starts. False if there was nothing.
    pub(super) fn make_room(&mut self) -> bool {
        let found = self.scheduler.take_preemption();
        self.forget_lapsed_earmarks();
        let Some(found) = found else { return false };
        let found = self.without_loans().unwrap_or(found);
        self.carry_out(found);
        true
    }

    pub(super) fn carry_out(&mut self, mut found: Preemption) {
        self.spare_elastic_victims(&mut found);
        let Preemption { victims, earmarks } = found;
        let mut preemptor = None;
        for (id, earmark) in earmarks {
            let task = self.job(id).and_then(|job| Some(job.array.as_ref()?.first_index()));
            let id = task.map_or(id, |index| self.split(id, ArrayTasks::One(index)));
            self.edit_job(id, |job| job.earmark = Some(Arc::new(earmark)));
            preemptor.get_or_insert(id);
        }
        preemptor.inspect(|by| victims.into_iter().for_each(|victim| self.evict(victim, *by)));
    }

    /// Before such a job is next put, or it would claim again what another may have by now.
    pub(super) fn forget_lapsed_earmarks(&mut self) {
        for id in self.scheduler.take_lapsed_earmarks() {
            self.edit_job(id, |job| job.earmark = None);
        }
    }

    /// For `--test-only`: a start before `planned` by sharing or preempting, and its victims.
    pub(super) fn sooner_by_making_room(
        &mut self,
        job: &JobRecord,
        planned: &Start,
    ) -> Option<(Start, Vec<JobId>)> {
        let (standing, resources, now) =
            (self.state.standing_of_new(job), self.state.queued_resources(job), self.now);
        if planned.at <= now || job.begin.is_some_and(|begin| begin > now) {
            return None;
        }
        let ways = self.state.open_partitions(job);
        let ways = ways.filter_map(|name| self.scheduler.predict_room(&standing, &resources, name, now));
        ways.min_by_key(|(start, victims)| (victims.len(), start.at))
            .filter(|(start, _)| start.at <= planned.at)
    }

    /// An earmark is for the job as it was when its victims were chosen, and only while it is free to start.
    pub(super) fn check_earmark(&self, record: &mut JobRecord, is_gated: bool) {
        let is_changed = |record: &JobRecord| {
            let asks = |job: &JobRecord| {
                // The end of a wait for switches only loosens the request.
                let switches = job.spec.resources.switches.map(|own| Switches { is_waived: true, ..own });
                let resources = Resources { switches, ..Resources::clone(&job.spec.resources) };
                (resources, job.spec.time_limit)
            };
            self.state
                .jobs
                .get(&record.id)
                .is_some_and(|old| asks(old) != asks(record) || old.charge != self.state.charge(record))
        };
        if record.earmark.is_some() && (!record.is_pending() || is_gated || is_changed(record)) {
            record.earmark = None;
        }
    }

    /// Stops the jobs whose cores a preemptor is about to start on.
    pub(super) fn suspend_victims(&mut self, job: &JobRecord, allocation: &Allocation) {
        let earmark = job.earmark.iter().filter(|earmark| *earmark.allocation == *allocation);
        for victim in earmark.flat_map(|earmark| &earmark.suspended) {
            self.running_attempt(*victim).inspect(|victim| self.stop_processes(victim.id, true));
        }
    }

    /// Gives a running job notice. After its grace time it is requeued, unless its mode is `CANCEL`.
    fn evict(&mut self, id: JobId, by: JobId) {
        let Some(job) = self.job(id) else { return };
        let has_no_notice = |job: &JobRecord| job.running().is_some_and(|run| run.eviction.is_none());
        let parts: Vec<_> = self.state.components(&job).filter(|part| has_no_notice(part)).cloned().collect();
        let terms: Vec<_> = parts.iter().filter_map(|part| self.state.preemption_terms(part)).collect();
        let recall = parts.iter().filter_map(|part| self.recall_notice(part, by)).max();
        let grace = recall.or(terms.iter().map(|terms| terms.grace).max()).unwrap_or_default();
        let requeue = terms.is_empty() || terms.iter().any(|terms| terms.mode != PreemptMode::Cancel);
        let eviction = Eviction { by, at: self.now, until: self.now + grace, requeue };
        for part in &parts {
            self.edit_run(part.id, |run| run.eviction = Some(eviction));
            self.tell_steps(part.id, &StepNews::Preempted);
            self.warn_victim(part, !grace.is_zero(), recall.is_some());
        }
        if let Some(first) = parts.first().filter(|_| grace.is_zero()) {
            self.end_evicted(first.id, ExitStatus::SUCCESS, TerminationCause::Preempted);
        }
    }

    /// The seconds of a victim's `--signal=R:`, if it has borrowed from a reservation of the preemptor's.
    fn recall_notice(&self, victim: &JobRecord, by: JobId) -> Option<Duration> {
        let mut lenders = self.state.reservations_of(self.state.jobs.get(&by)?);
        lenders.find_map(|lender| notice_of_recall(lender, &victim.spec.resources))
    }

    fn warn_victim(&mut self, job: &JobRecord, has_grace: bool, is_recalled: bool) {
        let policy = &self.state.config.preemption;
        match (job.spec.warning.filter(|_| policy.send_user_signal || is_recalled), policy.default_signal) {
            // It may have had the signal for its time limit, and is then saving its work already.
            (Some(_), _) if job.running().is_some_and(|run| run.was_warned) => {}
            (Some(_), _) => self.send_warning(job),
            // The job has not said who should get it, and it would kill a script that does not expect it.
            (None, Some(signal)) => {
                self.signal(job, signal, SignalScope::Steps);
                self.signal(job, signal, SignalScope::Handlers);
            }
            (None, None) if has_grace => self.signal(job, Signal::TERM, SignalScope::Steps),
            (None, None) => {}
        }
    }

    /// Ends a job that has had notice, however it took that. False if it has had none.
    pub(super) fn end_evicted(&mut self, id: JobId, exit: ExitStatus, cause: TerminationCause) -> bool {
        let Some(job) = self.job(id) else { return false };
        let Some(eviction) = job.running().and_then(|run| run.eviction) else { return false };
        let sequel =
            if eviction.requeue && job.may_be_requeued() { Sequel::Requeued(None) } else { Sequel::Ends };
        let ending = Ending { exit, ..Ending::new(JobState::Preempted, Reason::None, self.now) };
        self.end_attempt(id, ending, cause, sequel);
        true
    }
}
