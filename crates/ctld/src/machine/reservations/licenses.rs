//! The licences of a reservation.

use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::{Reservation, ReservationChanges};

use crate::machine::Machine;

impl Machine {
    /// The reservations of one time may have all of a licence between them.
    pub(super) fn change_licenses(
        &self,
        new: &mut Reservation,
        changes: &ReservationChanges,
    ) -> Result<(), Rejection> {
        if let Some(list) = &changes.licenses {
            new.licenses.clone_from(&list.items);
        }
        for name in new.licenses.iter().map(|license| &license.name) {
            let known = self.state.config.limits.licenses.iter().find(|known| known.name == *name);
            let count = |one: &Reservation| {
                one.licenses
                    .iter()
                    .filter(|own| own.name == *name)
                    .fold(0, |sum, own| own.count.saturating_add(sum))
            };
            let wanted = self.contemporaries(new).map(count).fold(count(new), u64::saturating_add);
            let why = match known.map(|known| u64::from(known.count)) {
                None => format!("no licence is named {name}"),
                Some(total) if wanted > total => {
                    format!("there are {total} {name} licences, and {wanted} would be reserved")
                }
                Some(_) => continue,
            };
            return Err(RejectionKind::InvalidLicenses.because(why));
        }
        Ok(())
    }
}
