//! The policies against waste: idle jobs, advice at submission, and the cut in a team's priority.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::gpu::Readings;
use sluice_model::job::JobState;
use sluice_model::reason::Reason;
use sluice_model::time::long_form;
use sluice_model::tres::GPU;
use sluice_model::waste::WasteReview;
use sluice_sched::NodeIndex;

use super::Machine;
use crate::record::{Ending, JobRecord};

impl Machine {
    pub(super) fn take_readings(&mut self, index: NodeIndex, readings: Readings) {
        let node = Arc::make_mut(&mut self.state.nodes[index]);
        node.readings = Some((self.now, readings.into()));
        if !self.state.config.waste.warns_idle_jobs {
            return;
        }
        let node = self.state.nodes[index].clone();
        for job in node.jobs.iter().filter_map(|id| self.job(*id)).collect::<Vec<_>>() {
            // One node's turn is enough, and spares a wide job a look at all its nodes for each of them.
            let first = job.shares().find(|(_, share)| !share.visible_gpus().is_empty());
            if first.is_some_and(|(_, share)| share.node == node.spec.name) {
                self.review_idleness(&job);
            }
        }
    }

    /// For how long it has used none of its GPUs; `None` unless every node has lately said.
    fn idle_time(&self, job: &JobRecord) -> Option<Duration> {
        let mut least = u64::MAX;
        for component in self.state.components(job).filter(|component| component.running().is_some()) {
            for (_, share) in component.shares().filter(|(_, share)| !share.visible_gpus().is_empty()) {
                let readings = self.state.readings_of(self.state.node_named(&share.node)?, self.now)?;
                let own = readings.idle.iter().find(|idle| idle.attempt == component.attempt());
                least = least.min(own?.seconds);
            }
        }
        Some(Duration::from_secs(least))
    }

    fn review_idleness(&mut self, job: &JobRecord) {
        let (settings, now) = (self.state.config.waste.clone(), self.now);
        let Some(run) = job.running().filter(|run| run.suspended_at.is_none()) else { return };
        let Some(idle) = self.idle_time(job) else { return };
        let what = format!(
            "its GPUs have been under {}% busy for {}",
            settings.idle.under_percent,
            long_form(idle.as_secs())
        );
        let leader = self.job(job.leader()).map_or_else(|| job.clone(), |leader| leader.record.clone());
        match (idle > settings.idle.longer_than, run.idle_warned_at, settings.ends_idle_jobs_after) {
            (false, None, _) => {}
            (false, Some(_), _) => self.edit_run(job.id, |run| run.idle_warned_at = None),
            (true, None, grace) => {
                let threat = grace
                    .map(|grace| format!("; unless it uses them, it ends in {}", long_form(grace.as_secs())));
                self.notify(
                    &leader,
                    &format!("*** JOB {} IS IDLE: {what}{} ***", job.id, threat.unwrap_or_default()),
                );
                self.edit_run(job.id, |run| run.idle_warned_at = Some(now));
            }
            // The time idle does not run on through a suspension, as the clock does.
            (true, Some(at), Some(grace))
                if now >= at + grace && idle > settings.idle.longer_than + grace =>
            {
                self.notify(&leader, &format!("*** JOB {} IS ENDED: {what} ***", job.id));
                self.set_note(job.id, &format!("ended as idle: {what}"));
                let cancelled_by = Some(self.state.config.slurm_user);
                self.end(
                    leader.id,
                    Ending { cancelled_by, ..Ending::new(JobState::Cancelled, Reason::None, now) },
                );
            }
            (true, Some(_), _) => {}
        }
    }

    /// Takes up dbd's latest figures. They are not stored, so nobody is judged until it has been heard from.
    pub fn set_waste_review(&mut self, review: Arc<WasteReview>) {
        self.state.waste = review;
        self.cut_priorities();
    }

    pub(super) fn cut_priorities(&mut self) {
        let state = &self.state;
        let teams =
            state.waste.teams.iter().filter_map(|team| Some((team.account.clone(), state.cut_for(team)?)));
        self.scheduler.set_priority_cuts(teams.collect());
    }

    pub(super) fn advice_on_gpus(&mut self, job: &JobRecord) -> Option<String> {
        let advice = self.state.config.waste.advice?;
        let users = &self.state.waste.users;
        let used = users[users.binary_search_by_key(&job.owner.uid, |user| user.uid).ok()?].clone();
        let size = self.scheduler.assess(&job.spec.resources, job.spec.partitions.first()?)?.size;
        let asked = size.tres.get(GPU);
        // As many as would be as busy as twice the threshold, or fully.
        let enough =
            (asked as f64 * used.busy_percent / (2.0 * advice.under_percent).min(100.0)).ceil().max(1.0);
        (enough < asked as f64 && used.busy_percent < advice.under_percent && used.measured_hours >= advice.least_gpu_hours).then(|| {
            format!(
                "your GPUs were {:.0}% busy on average over the last {}, so {enough} might do instead of {asked}; \
                 `sluice profile JOB` says what they waited for",
                used.busy_percent,
                crate::state::period_text(advice.period)
            )
        })
    }
}
