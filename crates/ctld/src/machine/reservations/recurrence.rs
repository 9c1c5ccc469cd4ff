//! When a reservation comes round again. All but hourly ones keep to the wall clock.

use std::iter::successors;
use std::ops::Range;

use jiff::civil::Weekday::{Saturday, Sunday};
use jiff::tz::TimeZone;
use sluice_model::reservation::Reservation;
use sluice_model::reservation::ReservationFlag::{Hourly, Weekday, Weekend, Weekly};
use sluice_model::time::Timestamp;

/// How many occurrences are planned around, and checked against other reservations.
const OCCURRENCES: usize = 32;
const HOUR_MS: i64 = 3_600_000;

/// The first occurrence that starts after `time`; `None` if it does not recur.
pub fn first_after(reservation: &Reservation, time: Timestamp, zone: &TimeZone) -> Option<Range<Timestamp>> {
    let (recurrence, first) = (reservation.recurrence()?, reservation.first_start);
    let local = |time: Timestamp| Some(zone.to_datetime(jiff::Timestamp::from_millisecond(time.0).ok()?));
    let start = if recurrence == Hourly {
        Timestamp(first.0 + ((time.0 - first.0).div_euclid(HOUR_MS) + 1) * HOUR_MS)
    } else {
        let anchor = local(first)?;
        let days = successors(Some(local(time)?.date()), |day| day.tomorrow().ok());
        let due = days.filter(|day| match recurrence {
            Weekly => day.weekday() == anchor.weekday(),
            Weekday | Weekend => matches!(day.weekday(), Saturday | Sunday) == (recurrence == Weekend),
            _ => true,
        });
        let mut starts = due.map_while(|day| zone.to_timestamp(day.to_datetime(anchor.time())).ok());
        Timestamp(starts.find(|start| start.as_millisecond() > time.0)?.as_millisecond())
    };
    Some(start..start + reservation.end.since(reservation.start))
}

/// The present or next occurrence, and some of those that follow.
pub fn occurrences(reservation: &Reservation, now: Timestamp, zone: &TimeZone) -> Vec<Range<Timestamp>> {
    let (start, end) = reservation.times(now);
    let following = |last: &Range<Timestamp>| first_after(reservation, last.start, zone);
    successors(Some(start..end), following).take(OCCURRENCES).collect()
}

/// For the scheduler. The last never ends, so that nothing is planned where more would come.
pub fn windows(reservation: &Reservation, now: Timestamp, zone: &TimeZone) -> Vec<Range<Timestamp>> {
    let mut windows = occurrences(reservation, now, zone);
    if let [_, .., last] = windows.as_mut_slice() {
        last.end = Timestamp::NEVER;
    }
    windows
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sluice_model::reservation::ReservationFlag::{self, Daily};

    use super::*;

    fn starts(recurrence: ReservationFlag, first: &str, count: usize) -> Vec<String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let start = Timestamp(zone.to_timestamp(first.parse().unwrap()).unwrap().as_millisecond());
        let (end, flags) = (start + Duration::from_secs(600), vec![recurrence]);
        let reservation = Reservation { start, first_start: start, end, flags, ..Reservation::default() };
        let shown = |window: &Range<Timestamp>| {
            let time = zone.to_datetime(jiff::Timestamp::from_millisecond(window.start.0).unwrap());
            time.strftime("%a %d %H:%M").to_string()
        };
        occurrences(&reservation, start, &zone)[1..=count].iter().map(shown).collect()
    }

    #[test]
    fn a_change_of_the_clocks_moves_at_most_the_occurrence_that_falls_in_it() {
        assert_eq!(starts(Daily, "2027-03-27T02:30", 2), ["Sun 28 03:30", "Mon 29 02:30"]);
        assert_eq!(starts(Daily, "2027-10-30T02:30", 2), ["Sun 31 02:30", "Mon 01 02:30"]);
        assert_eq!(starts(Weekly, "2027-03-24T09:00", 1), ["Wed 31 09:00"]);
        assert_eq!(starts(Hourly, "2027-03-28T01:15", 2), ["Sun 28 03:15", "Sun 28 04:15"]);
    }

    #[test]
    fn weekdays_and_weekends_skip_each_other() {
        assert_eq!(starts(Weekday, "2027-01-07T08:00", 2), ["Fri 08 08:00", "Mon 11 08:00"]);
        assert_eq!(starts(Weekend, "2027-01-07T08:00", 3), ["Sat 09 08:00", "Sun 10 08:00", "Sat 16 08:00"]);
    }
}
