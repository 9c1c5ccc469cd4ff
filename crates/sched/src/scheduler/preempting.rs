//! The scheduler's side of preemption: earmarks go in, and preemptions come out.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::preemption::Earmark;
use sluice_model::resources::Resources;
use sluice_model::time::Timestamp;
use sluice_model::tres::Tres;

use super::{Scheduler, Start, describe};
use crate::outlook::PlannedStart;
use crate::pass::{Claimant, Decision, Way};
use crate::preemption::{Earmarks, Outlay, Party, Preempting, Preemption, Readiness};
use crate::priority::Standing;
use crate::running::Running;
use crate::timeline::span;

impl Scheduler {
    /// After [`Self::next_start`] has returned `None`, the caller must carry this out and ask again.
    pub fn take_preemption(&mut self) -> Option<Preemption> {
        self.pass.as_mut()?.room.found.take()
    }

    /// The jobs whose earmarks [`Self::next_start`] has dropped as useless.
    pub fn take_lapsed_earmarks(&mut self) -> Vec<JobId> {
        std::mem::take(&mut self.earmarks.lapsed)
    }

    /// Keeps resources for a queued job, or with `None` stops doing so.
    pub fn set_earmark(&mut self, job: JobId, earmark: Option<&Arc<Earmark>>) {
        if self.earmarks.kept.get(&job).map(|kept| &kept.0) == earmark {
            return;
        }
        for index in self.earmarks.kept.remove(&job).into_iter().flat_map(|kept| kept.1) {
            self.release(index, Earmarks::attempt(job));
        }
        Arc::make_mut(&mut self.earmarks.shown).remove(&job);
        self.earmarks.counted.remove(&job);
        self.count_earmark(job, false);
        self.spoil_pass();
        let Some(earmark) = earmark else { return };
        let coming = self.as_running(job, earmark);
        let Some((running, exclusive_user)) = coming else { return self.earmarks.lapsed.push(job) };
        let (owner, until) = ((running.user, exclusive_user), running.until);
        self.earmarks.counted.insert(job, running);
        self.count_earmark(job, true);
        let mut nodes = Vec::new();
        for share in &earmark.allocation.shares {
            let Some(index) = self.node_named(&share.node) else { break };
            self.hold(index, Earmarks::holding(job, owner, share, until));
            nodes.push(index);
        }
        let planned = PlannedStart { start: earmark.until, nodes: earmark.allocation.node_list() };
        let victims = earmark.awaited.iter().map(|attempt| attempt.job).collect();
        Arc::make_mut(&mut self.earmarks.shown).insert(job, Preempting { victims, planned });
        self.earmarks.kept.insert(job, (earmark.clone(), nodes));
    }

    /// The job as it will run on its earmark, and whether it keeps its nodes for its user.
    fn as_running(&self, job: JobId, earmark: &Earmark) -> Option<(Running, bool)> {
        let (entry, partition) =
            (self.queue.jobs.get(&job)?, self.cluster.partition_named(&earmark.partition)?);
        let mut classes = entry.classes.iter().map(|class| &self.queue.classes[class]);
        let class = classes.find(|class| class.partition == partition)?;
        let limit = self.priorities.limit(&entry.standing, partition);
        let (during, mut tres) = (span(earmark.until, limit), Tres::default());
        earmark.allocation.shares.iter().for_each(|share| tres.add(&share.tres()));
        let first_choice = || class.resources.licenses.as_ref()?.choices().next();
        let licenses = self.books.free_licenses(&class.resources, &during).ok().or_else(first_choice);
        licenses.into_iter().flatten().for_each(|license| license.add_to(&mut tres));
        tres.billing =
            self.policy.priority.billing.billing(&self.cluster.partitions[partition].billing_weights, &tres);
        let running = Running {
            attempt: Earmarks::attempt(job),
            het: None,
            user: class.user,
            charge: class.charge,
            partition: earmark.partition.clone(),
            resources: class.resources.clone(),
            allocation: earmark.allocation.clone(),
            tres,
            priority: 0,
            start: during.start,
            limit,
            until: during.end,
            suspended_at: None,
            awaits_turn: false,
            leaves_at: None,
        };
        Some((running, class.size.exclusive_user))
    }

    /// An earmark counts against limits and licences, or more jobs would preempt than may start.
    fn count_earmark(&mut self, job: JobId, counts: bool) {
        let running = self.earmarks.counted.get(&job).filter(|_| counts);
        self.books.set_running(Earmarks::stand_in(job), running);
        self.books.set_lease(Earmarks::stand_in(job), running);
    }

    /// After the limits have been counted afresh.
    pub(super) fn count_earmarks(&mut self) {
        self.earmarks
            .kept
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|job| self.count_earmark(job, true));
    }

    fn drop_earmarks(&mut self, jobs: Vec<JobId>) {
        jobs.iter().for_each(|job| self.set_earmark(*job, None));
        self.earmarks.lapsed.extend(jobs);
    }

    /// Call it before the job's entry among the running changes.
    pub(super) fn count_in_census(&mut self, job: JobId, new: Option<&Running>) {
        let party = |job: &Running| {
            let partition =
                self.policy.preemption.by.and_then(|_| self.cluster.partition_named(&job.partition))?;
            Some(Party { partition, qos: job.charge.qos })
        };
        let (old, new) = (self.running.get(&job).and_then(party), new.and_then(party));
        new.inspect(|party| *self.census.entry(*party).or_default() += 1);
        if let Some(Entry::Occupied(mut count)) = old.map(|party| self.census.entry(party)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
            // It may have become a victim, or have been the last thing that an earmark waited for.
            if old != new {
                self.spoil_pass();
            }
        }
    }

    /// When a victim's exempt time ends.
    pub(super) fn recheck(&self) -> Option<Timestamp> {
        self.pass.as_ref()?.room.recheck_at
    }

    /// The start of a job whose victims have left, with a decision for each of its components.
    pub(super) fn start_on_earmark(&mut self, now: Timestamp) -> Option<Vec<Decision>> {
        if self.earmarks.kept.is_empty() {
            return None;
        }
        self.current_pass(now);
        if !std::mem::take(&mut self.earmarks.are_stirred) {
            return None;
        }
        for job in self.earmarks.kept.keys().copied().collect::<Vec<_>>() {
            let ids: Vec<_> =
                self.queue.heterogeneous.get(&job).map_or(vec![job], |het| het.components().collect());
            let states: Vec<_> =
                ids.iter().map(|id| self.earmarks.readiness(*id, world!(self, now))).collect();
            if states.iter().any(|state| matches!(state, Readiness::Lapsed)) {
                self.drop_earmarks(ids);
                continue;
            }
            let ready = |state| if let Readiness::Ready(decision) = state { Some(decision) } else { None };
            let Some(decisions) = states.into_iter().map(ready).collect::<Option<Vec<_>>>() else { continue };
            ids.iter().for_each(|id| self.count_earmark(*id, false));
            // Limits are not tested again: it has counted against them since its victims were chosen, and
            // only jobs that they do not bind can have taken its room.
            if self.has_licenses_for(&decisions, now) {
                return Some(decisions);
            }
            // A victim on other nodes has its licences until its processes are gone.
            let mut awaited = ids.iter().flat_map(|id| &self.earmarks.kept[id].0.awaited);
            if awaited.any(|victim| self.books.leases().any(|lease| lease.0 == victim.job)) {
                ids.iter().for_each(|id| self.count_earmark(*id, true));
            } else {
                self.drop_earmarks(ids);
            }
        }
        None
    }

    fn has_licenses_for(&self, decisions: &[Decision], now: Timestamp) -> bool {
        let mut ledger = self.books.ledger().clone();
        decisions.iter().all(|decision| {
            let resources = &self.queue.classes[&decision.class].resources;
            let free = ledger.free_licenses(resources, &span(now, decision.limit));
            free.map(|licenses| ledger.post_licenses(licenses, &resources.reservations, 1)).is_ok()
        })
    }

    /// When and where a job that does not fit now would start by sharing or preempting, and its victims.
    pub fn predict_room(
        &mut self,
        job: &Standing,
        resources: &Arc<Resources>,
        partition: &str,
        now: Timestamp,
    ) -> Option<(Start, Vec<JobId>)> {
        self.refresh_classes();
        let class = self.class_of(job, resources, partition)?;
        let (pass, world) = self.current_pass(now);
        let claimant = Claimant::new(job, class, world);
        let way = pass.find_way(&claimant, Some(&Outlay::default()), world);
        pass.work = 0;
        let (at, parts, victims) = match way? {
            Way::Share(parts) => (now, parts, Vec::new()),
            Way::Preempt(victims, earmark, parts) => (earmark.until, parts, victims),
        };
        Some((describe(job, at, class, &parts, claimant.limit, world), victims))
    }
}
