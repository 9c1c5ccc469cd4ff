//! `scontrol create`, `update` and `delete` of a reservation.

use sluice_model::access::{Action, Caller};
use sluice_model::command::EditKind;
use sluice_model::job::Owner;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::ReservationFlag::UserDelete;
use sluice_model::reservation::{
    MAX_RESERVATIONS, Reservation, ReservationChanges, ReservationEdit, ReservationRef,
};

use super::{KnownNames, terms};
use crate::machine::Machine;
use crate::machine::admission::check_length;

const MAX_NAME_BYTES: usize = 255;

impl Machine {
    /// Applies all of an edit or none. `user` is the caller, as the directory knows them.
    pub fn edit_reservation(
        &mut self,
        caller: &Caller,
        user: &Owner,
        edit: &ReservationEdit,
        known: &KnownNames,
    ) -> Result<ReservationRef, Rejection> {
        let only_skips = edit.changes == ReservationChanges { skip: true, ..ReservationChanges::default() };
        let old = self.state.reservations.get(&edit.name).cloned();
        let is_open_to_user = old.as_ref().is_some_and(|old| {
            (old.has(UserDelete) || self.state.config.reservations.users_may_delete)
                && self.state.is_guest_of(old, user)
                && self.may(caller, Action::SubmitAs(user.uid))
        });
        if !(is_open_to_user
            && (edit.kind == EditKind::Delete || (edit.kind == EditKind::Update && only_skips)))
        {
            let refusal =
                RejectionKind::InvalidUser.because(format!("only an operator may {} it", edit.kind));
            self.check(caller, Action::Operate).map_err(|_| refusal)?;
        }
        if let Some(done) = self.state.reservations.values().find(|other| other.request == edit.request) {
            return Ok(done.reference());
        }
        let reference = match (edit.kind, old) {
            (EditKind::Create, None) => self.create_reservation(edit, known)?,
            (EditKind::Create, Some(_)) => return Err(RejectionKind::ReservationExists.into()),
            (_, None) => return Err(self.state.no_such_reservation(&edit.name)),
            (EditKind::Update, Some(old)) => {
                let old = Reservation { request: edit.request, ..Reservation::clone(&old) };
                match edit.changes.skip {
                    true => self.skip_occurrence(old, only_skips)?,
                    false => {
                        let changed =
                            self.changed_reservation(Some(&old), old.clone(), &edit.changes, known)?;
                        self.put_reservation(changed);
                        old.reference()
                    }
                }
            }
            (EditKind::Delete, Some(old)) => {
                self.check_unused(&old, true)?;
                self.drop_reservation(&old.name);
                old.reference()
            }
        };
        self.settle();
        Ok(reference)
    }

    fn create_reservation(
        &mut self,
        edit: &ReservationEdit,
        known: &KnownNames,
    ) -> Result<ReservationRef, Rejection> {
        if self.state.reservations.len() >= MAX_RESERVATIONS {
            return Err(
                RejectionKind::QueueFull.because(format!("there may be {MAX_RESERVATIONS} reservations"))
            );
        }
        if edit.name.len() > MAX_NAME_BYTES || edit.name.contains(|c: char| c == ',' || c.is_control()) {
            let why = format!("a name has at most {MAX_NAME_BYTES} bytes, and no comma or control character");
            return Err(RejectionKind::InvalidReservation.because(why));
        }
        if edit.changes.skip {
            return Err(RejectionKind::NotSkippable.because("Skip is for update"));
        }
        let id = self.state.header.last_reservation.wrapping_add(1);
        let blank =
            Reservation { id, name: edit.name.clone(), request: edit.request, ..Reservation::default() };
        let mut reservation = self.changed_reservation(None, blank, &edit.changes, known)?;
        while reservation.name.is_empty() {
            let Reservation { accounts, users, groups, .. } = &reservation;
            let mut guests =
                accounts.names.iter().chain(&users.names).chain(groups.iter().map(|group| &group.name));
            let name = format!("{}_{}", guests.next().map_or("resv", String::as_str), reservation.id);
            match self.state.reservations.contains_key(&name) {
                true => reservation.id = reservation.id.wrapping_add(1),
                false => reservation.name = name,
            }
        }
        (self.state.header.last_reservation, self.changes.header) = (reservation.id, true);
        let reference = reservation.reference();
        self.put_reservation(reservation);
        Ok(reference)
    }

    fn changed_reservation(
        &self,
        old: Option<&Reservation>,
        mut new: Reservation,
        changes: &ReservationChanges,
        known: &KnownNames,
    ) -> Result<Reservation, Rejection> {
        if let Some(comment) = &changes.comment {
            check_length("the comment", comment)?;
            new.comment = Some(comment.clone()).filter(|comment| !comment.is_empty());
        }
        new.max_start_delay = changes.max_start_delay.or(new.max_start_delay).filter(|delay| delay.0 > 0);
        terms::change_flags(&mut new, changes, old.is_none())?;
        if old.is_some_and(|old| old.purge_after.is_none()) {
            new.last_used = self.now;
        }
        if old.is_some_and(|old| old.recurrence() != new.recurrence()) {
            new.first_start = new.start;
        }
        terms::change_times(&mut new, changes, old.is_none(), self.now)?;
        self.change_guests(&mut new, changes, known)?;
        self.change_licenses(&mut new, changes)?;
        self.change_nodes(old, &mut new, changes)?;
        Ok(new)
    }

    fn skip_occurrence(
        &mut self,
        reservation: Reservation,
        is_alone: bool,
    ) -> Result<ReservationRef, Rejection> {
        if !is_alone {
            return Err(RejectionKind::InvalidRequest.because("Skip goes with no other change"));
        }
        reservation.recurrence().ok_or(RejectionKind::NotSkippable)?;
        self.check_unused(&reservation, false)?;
        let reference = reservation.reference();
        self.end_occurrence(reservation);
        Ok(reference)
    }

    fn check_unused(&self, reservation: &Reservation, counts_waiting: bool) -> Result<(), Rejection> {
        match self.jobs_of(reservation).find(|job| counts_waiting || !job.is_pending()) {
            Some(job) => {
                Err(RejectionKind::ReservationInUse.because(format!("job {} has not ended", job.id)))
            }
            None => Ok(()),
        }
    }
}
