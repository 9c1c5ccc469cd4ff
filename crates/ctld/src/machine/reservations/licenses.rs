//! The licences of a reservation.

use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::{Reservation, ReservationChanges};

use crate::machine::Machine;

impl Machine {
    pub(super) fn change_licenses(
        &self,
        _: &mut Reservation,
        changes: &ReservationChanges,
    ) -> Result<(), Rejection> {
        changes
            .licenses
            .as_ref()
            .map_or(Ok(()), |_| Err(RejectionKind::NotSupported.because("licences cannot be reserved")))
    }
}
