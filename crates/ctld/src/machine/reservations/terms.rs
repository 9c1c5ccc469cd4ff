//! Changes to a reservation's flags and times.

use std::time::Duration;

use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::ReservationFlag::{
    AllNodes, ForceStart, Maintenance, NamedNodes, PurgeWhenIdle, Replace, ReplaceDown, Static, TimeFloat,
};
use sluice_model::reservation::{Reservation, ReservationChanges, ReservationFlag};
use sluice_model::time::{TimeLimit, Timestamp};

/// What `Duration=UNLIMITED` means, as in Slurm.
const YEAR: Duration = Duration::from_secs(365 * 86_400);
/// How far in the past a start may be.
const LATENESS: Duration = Duration::from_secs(600);
/// In the year 9000, well within what the calendar can count.
const LATEST: Timestamp = Timestamp(221_845_392_000_000);
const USUAL_PURGE_TIME: TimeLimit = TimeLimit(5);

pub fn set_flag(reservation: &mut Reservation, flag: ReservationFlag, is_set: bool) {
    reservation.flags.retain(|other| *other != flag);
    reservation.flags.extend(is_set.then_some(flag));
    reservation.flags.sort();
}

pub fn change_flags(
    reservation: &mut Reservation,
    changes: &ReservationChanges,
    is_new: bool,
) -> Result<(), Rejection> {
    let refuse = |why: &str| Err(RejectionKind::NotSupported.because(why));
    let changed = || changes.added_flags.iter().chain(&changes.removed_flags);
    if let Some(flag) = changed().find(|flag| [NamedNodes, AllNodes].contains(flag)) {
        return refuse(&format!("the flag {flag} follows from Nodes, and cannot be set"));
    }
    let floated = reservation.has(TimeFloat);
    changes.removed_flags.iter().for_each(|flag| set_flag(reservation, *flag, false));
    changes.added_flags.iter().for_each(|flag| set_flag(reservation, *flag, true));
    let purge_after = changes.purge_after.or(reservation.purge_after).unwrap_or(USUAL_PURGE_TIME);
    reservation.purge_after = reservation.has(PurgeWhenIdle).then_some(purge_after);

    let has = |flag| reservation.has(flag);
    match reservation.flags.iter().filter(|flag| flag.is_recurrence()).count() {
        _ if !is_new && floated != has(TimeFloat) => refuse("TIME_FLOAT cannot be added or removed"),
        2.. => refuse("a reservation recurs in one way at most"),
        1 if has(TimeFloat) => refuse("a floating reservation cannot recur"),
        0 if changes.added_flags.contains(&ForceStart) => {
            refuse("FORCE_START is for a reservation that recurs")
        }
        _ if (has(Replace) || has(ReplaceDown)) && (has(Static) || has(Maintenance)) => {
            refuse("REPLACE and REPLACE_DOWN do not go with STATIC_ALLOC or MAINT")
        }
        _ => Ok(()),
    }
}

/// A start that moves takes the end with it.
pub fn change_times(
    reservation: &mut Reservation,
    changes: &ReservationChanges,
    is_new: bool,
    now: Timestamp,
) -> Result<(), Rejection> {
    let invalid = |why: &str| Err(RejectionKind::InvalidTime.because(why));
    let floats = reservation.has(TimeFloat);
    if is_new && (changes.start.is_none() || (changes.end.is_none() && changes.duration.is_none())) {
        return invalid("a reservation needs StartTime, and EndTime or Duration");
    }
    if floats && changes.end.is_some() {
        return Err(RejectionKind::NotSupported.because("a floating reservation takes Duration, not EndTime"));
    }
    let moved = changes.start.filter(|start| is_new || *start != reservation.start);
    if let Some(start) = moved {
        if !is_new && !floats && reservation.start <= now {
            return Err(RejectionKind::ReservationStarted.because("its start can no longer be moved"));
        }
        if start < Timestamp(0) || (start + LATENESS < now && !reservation.has(ForceStart)) {
            return invalid("the start is in the past");
        }
        reservation.end = start + reservation.end.since(reservation.start);
        (reservation.start, reservation.first_start, reservation.has_begun) = (start, start, false);
        let lead = if floats { start.whole_seconds_since(now) } else { 0 };
        reservation.lead_seconds = lead.try_into().unwrap_or(u32::MAX);
    }
    let by_duration =
        changes.duration.map(|duration| reservation.start + duration.duration().unwrap_or(YEAR));
    if by_duration.zip(changes.end).is_some_and(|(one, other)| one != other) {
        return invalid("StartTime and Duration do not add up to EndTime");
    }
    let end = by_duration.or(changes.end).unwrap_or(reservation.end);
    reservation.end = Timestamp(end.0.saturating_add(i64::from(changes.add_minutes.unwrap_or(0)) * 60_000));
    // One that is under way may be ended at once, even in its first second.
    let least_end = reservation.start + Duration::from_secs((!reservation.has_begun || floats).into());
    match reservation.end {
        end if end < least_end => invalid("the end is not after the start"),
        end if end > LATEST => invalid("the end is too far off"),
        end if is_new && end <= now && reservation.recurrence().is_none() => {
            invalid("the end is in the past")
        }
        _ => Ok(()),
    }
}
