//! The lookups in the system's directory that reservations need, which must not hold up the machine.

use sluice_model::access::{Action, Caller};
use sluice_model::rejection::Rejection;
use sluice_model::reservation::{MAX_LISTED, NamesChange, ReservationEdit, ReservationList, ReservationRef};

use super::clients::ClientService;
use crate::engine::now;
use crate::machine::KnownNames;

fn names_in(change: &mut Option<NamesChange>) -> impl Iterator<Item = &mut String> {
    change.iter_mut().flat_map(|change| change.added.iter_mut().chain(&mut change.removed)).take(MAX_LISTED)
}

impl ClientService {
    pub(super) async fn reservations_for(&self, caller: Caller) -> ReservationList {
        let user = self.directory.owner(caller.uid, Some(caller.gid)).await.unwrap_or_default();
        self.handle.snapshot().state.reservation_list(&caller, &user, now())
    }

    pub(super) async fn edit_reservation_as(
        &self,
        caller: Caller,
        mut edit: ReservationEdit,
    ) -> Result<ReservationRef, Rejection> {
        self.refresh_reserved_groups().await;
        let mut known = KnownNames::default();
        if caller.may(Action::Operate, self.handle.snapshot().state.config.slurm_user) {
            for name in names_in(&mut edit.changes.users) {
                if let Some(found) = self.directory.user_name(name).await {
                    name.clone_from(&found);
                    known.users.push(found);
                }
            }
            for name in names_in(&mut edit.changes.groups) {
                known.groups.extend(self.directory.group_members(name).await);
            }
        }
        let user = self.directory.owner(caller.uid, Some(caller.gid)).await.unwrap_or_default();
        self.call_twice(move |machine| machine.edit_reservation(&caller, &user, &edit, &known)).await?
    }

    /// Tells the machine who has joined or left the groups of reservations. One that cannot be found stays as it was.
    pub(super) async fn refresh_reserved_groups(&self) {
        let snapshot = self.handle.snapshot();
        let groups: Vec<_> = snapshot.state.reservations.values().flat_map(|known| &known.groups).collect();
        let mut changed = Vec::new();
        for group in groups {
            changed.extend(self.directory.group_members(&group.name).await.filter(|fresh| fresh != group));
        }
        if !changed.is_empty() {
            let _ = self.handle.call(move |machine| machine.set_group_members(&changed)).await;
        }
    }
}
