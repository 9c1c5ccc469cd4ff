//! The jobs of reservations: which are let in, and what becomes of them when one changes or ends.

use std::collections::HashSet;
use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::job::Owner;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::ReservationFlag::{Flex, NoHoldAfter, PurgeWhenIdle, Replace, TimeFloat};
use sluice_model::reservation::{MAX_RESERVATIONS_PER_JOB, Reservation};
use sluice_model::spec::JobSpec;
use sluice_model::time::Timestamp;

use crate::machine::Machine;
use crate::record::{Hold, JobRecord};
use crate::state::Job;

/// The reservations that a job keeps in use.
fn names(job: &JobRecord) -> &[String] {
    match job.spec.reservation.as_ref().filter(|_| job.running().is_some()) {
        Some(own) => std::slice::from_ref(&own.name),
        None if job.is_pending() => &job.spec.resources.reservations,
        None => &[],
    }
}

fn drop_names(job: &mut JobRecord, is_gone: impl Fn(&String) -> bool) {
    Arc::make_mut(&mut Arc::make_mut(&mut job.spec).resources).reservations.retain(|name| !is_gone(name));
}

impl Machine {
    /// The partition of a job that names none, if its one reservation has one.
    pub(in crate::machine) fn partition_of_reservation(&self, spec: &JobSpec) -> Option<String> {
        let [name] = spec.resources.reservations.as_slice() else { return None };
        self.state
            .reservations
            .get(name)?
            .partition
            .clone()
            .filter(|name| self.state.partition(name).is_some())
    }

    /// Checks that a job may use the reservations that it names, dropping the partitions that they do not allow.
    pub(in crate::machine) fn admit_to_reservations(
        &self,
        spec: &mut JobSpec,
        owner: &Owner,
    ) -> Result<(), Rejection> {
        spec.reservation = None;
        if spec.resources.reservation_is_optional
            || spec.resources.reservations.len() > MAX_RESERVATIONS_PER_JOB
        {
            let why = format!("a job may name {MAX_RESERVATIONS_PER_JOB} reservations");
            return Err(RejectionKind::InvalidReservation.because(why));
        }
        if spec.resources.reservations.len() > 1 {
            let mut seen = HashSet::new();
            Arc::make_mut(&mut spec.resources).reservations.retain(|name| seen.insert(name.clone()));
        }
        if let Some(bar) = self.state.qos_reservation_bar(spec) {
            return Err(bar.rejection());
        }
        for name in &spec.resources.clone().reservations {
            let reservation =
                self.state.reservations.get(name).ok_or_else(|| self.state.no_such_reservation(name))?;
            let is_allowed = |partition: &String| reservation.partitions.admits(|listed| listed == partition);
            if spec.partitions.iter().any(is_allowed) {
                spec.partitions.retain(is_allowed);
            }
            if let Some(what) = self.state.bar_to(reservation, owner, spec) {
                return Err(
                    RejectionKind::ReservationDenied.because(format!("{name} is not for the job's {what}"))
                );
            }
        }
        Ok(())
    }

    /// A waiting job loses the reservations that are gone, and is held if they were all that it had.
    pub(in crate::machine) fn follow_reservations(&self, job: &mut JobRecord) {
        if !job.is_pending() || (job.spec.resources.reservations.is_empty() && job.spec.reservation.is_none())
        {
            return;
        }
        let is_gone = |name: &String| !self.state.reservations.contains_key(name);
        if job.spec.resources.reservations.iter().any(is_gone) {
            drop_names(job, is_gone);
            job.hold.get_or_insert(Hold::ReservationDeleted);
        }
        let first =
            job.spec.resources.reservations.first().map(|name| self.state.reservations[name].reference());
        job.hold.take_if(|hold| *hold == Hold::ReservationDeleted && first.is_some());
        // While it is held for that, it remembers which it lost.
        if job.spec.reservation != first && job.hold != Some(Hold::ReservationDeleted) {
            Arc::make_mut(&mut job.spec).reservation = first;
        }
    }

    /// When the jobs that run in its present occurrence are ended.
    pub(in crate::machine) fn cutoff(&self, reservation: &Reservation) -> Option<Timestamp> {
        let cutoff = self.state.config.reservations.overrun.end(reservation.end);
        (!reservation.has(Flex) && !reservation.has(TimeFloat) && cutoff != Timestamp::NEVER)
            .then_some(cutoff)
    }

    pub(in crate::machine) fn index_in_reservations(&mut self, old: Option<&Job>, new: &Job) {
        let indexes = &mut self.reserved;
        let progress = |job: &Job| (job.is_pending(), job.is_active());
        if !indexes.wanting.is_empty() && old.is_some_and(|old| old.is_active() && !new.is_active()) {
            indexes.unsettled.extend(indexes.wanting.iter().cloned());
        }
        let (before, after) = (old.map_or(&[][..], |old| names(old)), names(new));
        if before == after && old.map(progress) == Some(progress(new)) {
            return;
        }
        for name in before {
            if indexes.jobs.get_mut(name).is_some_and(|jobs| jobs.remove(&new.id) && jobs.is_empty()) {
                indexes.jobs.remove(name);
            }
        }
        after.iter().for_each(|name| _ = indexes.jobs.entry(name.clone()).or_default().insert(new.id));
        let follows_its_jobs = |name: &&String| {
            self.state
                .reservations
                .get(*name)
                .is_some_and(|known| known.has(PurgeWhenIdle) || known.has(Replace))
        };
        indexes.unsettled.extend(before.iter().chain(after).filter(follows_its_jobs).cloned());
    }

    /// Those that wait for it or run in it, and not in an earlier one of its name.
    pub(super) fn jobs_of<'a>(&'a self, reservation: &'a Reservation) -> impl Iterator<Item = &'a Arc<Job>> {
        let jobs = self.reserved.jobs.get(&reservation.name).into_iter().flatten();
        jobs.filter_map(|id| self.state.jobs.get(id)).filter(|job| {
            job.is_pending() || job.spec.reservation.as_ref().is_some_and(|own| own.id == reservation.id)
        })
    }

    /// Brings its jobs into line with a reservation that has changed or gone.
    pub(super) fn review_jobs_of(&mut self, name: &str, old: Option<&Reservation>) {
        let Some(old) = old else { return };
        let same_occurrence = self.state.reservations.get(name).filter(|new| new.start == old.start);
        let cutoff = same_occurrence.map(|new| self.cutoff(new));
        for job in self.jobs_of(old).cloned().collect::<Vec<_>>() {
            self.edit_job(job.id, |job| {
                let run = job.run.as_deref_mut().filter(|run| run.start >= old.start || old.has(Flex));
                run.zip(cutoff).into_iter().for_each(|(run, cutoff)| run.cutoff = cutoff);
            });
        }
    }

    /// With `NO_HOLD_JOBS_AFTER`, its waiting jobs go on without it.
    pub(super) fn free_jobs_of(&mut self, reservation: &Reservation) {
        let waiting =
            self.jobs_of(reservation).filter(|job| job.is_pending() && reservation.has(NoHoldAfter));
        for id in waiting.map(|job| job.id).collect::<Vec<JobId>>() {
            self.edit_job(id, |job| drop_names(job, |name| *name == reservation.name));
        }
    }

    pub(super) fn queue_waiting_jobs_again(&mut self) {
        for job in self.state.jobs.clone().values().filter(|job| job.is_pending() && job.gate.is_none()) {
            self.put_job(job.record.clone());
        }
    }
}
