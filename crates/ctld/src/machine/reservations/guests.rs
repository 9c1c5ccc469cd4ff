//! Changes to the lists of who may use a reservation.

use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::{
    GroupMembers, GuestList, MAX_LISTED, NamesChange, Reservation, ReservationChanges,
};

use crate::machine::Machine;
use crate::machine::admission::check_length;

/// All that decides who may use it.
pub fn of(reservation: &Reservation) -> ([GuestList; 4], Vec<GroupMembers>) {
    let Reservation { users, accounts, qos, partitions, groups, .. } = reservation;
    ([users, accounts, qos, partitions].map(Clone::clone), groups.clone())
}

/// A name is allowed, unmentioned or denied. Adding it moves it one step up, and removing it one step down.
fn change_list(list: &mut GuestList, change: &NamesChange) -> Result<(), String> {
    if change.replaces {
        list.names.clear();
    }
    let mut moves: Vec<_> = change.added.iter().map(|name| (name, false)).collect();
    moves.extend(change.removed.iter().map(|name| (name, true)));
    // Those that leave the list go first, so that one command can turn it round.
    let (leaving, joining): (Vec<_>, Vec<_>) =
        moves.into_iter().partition(|(name, denies)| *denies != list.denies && list.names.contains(name));
    list.names.retain(|known| leaving.iter().all(|(name, _)| *name != known));
    for (name, denies) in joining {
        if !list.names.is_empty() && list.denies != denies {
            return Err(format!("{name} is not listed, and a list cannot both allow and deny"));
        }
        list.denies = denies;
        if !list.names.contains(name) {
            list.names.push(name.clone());
        }
    }
    list.denies &= !list.names.is_empty();
    Ok(())
}

fn change_checked(
    list: &mut GuestList,
    change: &Option<NamesChange>,
    kind: RejectionKind,
    exists: impl Fn(&str) -> bool,
) -> Result<(), Rejection> {
    let Some(change) = change else { return Ok(()) };
    let too_many = || RejectionKind::TooLarge.because(format!("a list may have {MAX_LISTED} names"));
    if change.added.len() + change.removed.len() > MAX_LISTED {
        return Err(too_many());
    }
    for name in change.added.iter().chain(&change.removed) {
        check_length("a name", name)?;
        // One that no longer exists can still be taken off the list.
        if !exists(name) && !list.names.contains(name) {
            return Err(kind.because(format!("{name} does not exist")));
        }
    }
    change_list(list, change).map_err(|why| kind.because(why))?;
    if list.names.len() > MAX_LISTED { Err(too_many()) } else { Ok(()) }
}

/// What the system's directory knows of the users and groups that an edit names.
#[derive(Debug, Clone, Default)]
pub struct KnownNames {
    pub users: Vec<String>,
    pub groups: Vec<GroupMembers>,
}

impl Machine {
    pub(super) fn change_guests(
        &self,
        reservation: &mut Reservation,
        changes: &ReservationChanges,
        known: &KnownNames,
    ) -> Result<(), Rejection> {
        let Reservation { users, groups, accounts, qos, partitions, .. } = reservation;
        let (state, is_unchecked) = (&self.state, !self.state.config.accounting.enabled);
        change_checked(users, &changes.users, RejectionKind::InvalidUser, |name| {
            known.users.iter().any(|user| user == name)
        })?;
        change_checked(accounts, &changes.accounts, RejectionKind::InvalidAccount, |name| {
            is_unchecked || state.accounts.of_account(name).is_some()
        })?;
        change_checked(qos, &changes.qos, RejectionKind::InvalidQos, |name| {
            is_unchecked || state.accounts.qos_named(name).is_some()
        })?;
        change_checked(partitions, &changes.partitions, RejectionKind::InvalidPartition, |name| {
            state.partition(name).is_some()
        })?;

        let find = |name: &str| known.groups.iter().chain(&*groups).find(|group| group.name == name);
        let mut listed =
            GuestList { names: groups.iter().map(|group| group.name.clone()).collect(), denies: false };
        change_checked(&mut listed, &changes.groups, RejectionKind::InvalidGroup, |name| {
            find(name).is_some()
        })?;
        if listed.denies {
            return Err(RejectionKind::InvalidGroup.because("a reservation cannot deny a group"));
        }
        *groups = listed.names.iter().filter_map(|name| find(name).cloned()).collect();

        if !users.names.is_empty() && !groups.is_empty() {
            return Err(RejectionKind::InvalidRequest.because("Users and Groups are mutually exclusive"));
        }
        if groups.is_empty() && [users, accounts, qos, partitions].iter().all(|list| list.names.is_empty()) {
            let why = "it needs Users, Groups, Accounts, QOS or AllowedPartitions";
            return Err(RejectionKind::ReservationEmpty.because(why));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_moves_one_step_at_a_time_between_allowed_and_denied() {
        let mut list = GuestList::default();
        let mut change = |added: &[&str], removed: &[&str]| {
            let [added, removed] =
                [added, removed].map(|names| names.iter().map(|name| (*name).into()).collect());
            let mut changed = list.clone();
            change_list(&mut changed, &NamesChange { replaces: false, added, removed }).ok()?;
            list = changed;
            Some((list.names.join(","), list.denies))
        };
        assert_eq!(change(&["ann", "bo", "ann"], &[]), Some(("ann,bo".into(), false)));
        assert_eq!(change(&[], &["cy"]), None);
        assert_eq!(change(&["cy"], &["ann", "bo"]), Some(("cy".into(), false)));
        assert_eq!(change(&[], &["cy"]), Some((String::new(), false)));
        assert_eq!(change(&[], &["cy"]), Some(("cy".into(), true)));
        assert_eq!(change(&["ann"], &[]), None);
        assert_eq!(change(&["cy"], &[]), Some((String::new(), false)));
    }
}
