//! Which licences are free, now and beside the plans of the jobs ahead.

use std::fmt;
use std::ops::Range;

use sluice_model::licenses::{License, LicenseView, Licenses};
use sluice_model::resources::Resources;
use sluice_model::time::Timestamp;

use super::books::Books;
use super::ledger::Ledger;
use crate::calendar::Booking;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LicenseShortage {
    pub name: String,
    /// For a job in a reservation that has some, these two are the reservation's.
    pub total: u32,
    pub in_use: u32,
    /// Kept for others' reservations within the job's time limit, and not in use.
    pub reserved: u32,
    pub asked: u32,
}

impl fmt::Display for LicenseShortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, total, in_use, reserved, asked } = self;
        let reserved = if *reserved > 0 { format!(" and {reserved} reserved") } else { String::new() };
        write!(
            f,
            "there are {total} {name} licences, with {in_use} in use{reserved}, and the job asks for {asked}"
        )
    }
}

/// How many of a licence a reservation has, if it has that one.
fn booked(booking: &Booking, name: &str) -> Option<u32> {
    let own = booking.reservation.licenses.iter().find(|own| own.name == name)?;
    Some(own.count.try_into().unwrap_or(u32::MAX))
}

impl Ledger {
    /// Counts a job's licences as used with `sign` 1, and as free again with -1.
    pub fn post_licenses(&mut self, licenses: &[License], reservations: &[String], sign: i32) {
        for License { name, count } in licenses {
            let all = std::iter::once(None).chain(reservations.iter().cloned().map(Some));
            for key in all.map(|reservation| (name.clone(), reservation)) {
                let used = self.licenses_used.get(&key).copied().unwrap_or(0);
                match if sign > 0 { used.saturating_add(*count) } else { used.saturating_sub(*count) } {
                    0 => self.licenses_used.remove(&key),
                    used => self.licenses_used.insert(key, used),
                };
            }
        }
    }

    /// A licence that the configuration no longer has counts as none.
    fn license_total(&self, name: &str) -> u32 {
        self.licenses.iter().find(|stock| stock.name == name).map_or(0, |stock| stock.count)
    }

    fn license_use(&self, name: &str, booking: Option<&Booking>) -> u32 {
        let key = (name.to_string(), booking.map(|booking| booking.reservation.name.clone()));
        self.licenses_used.get(&key).copied().unwrap_or(0)
    }

    pub fn license_views(&self, now: Timestamp) -> Vec<LicenseView> {
        let view = |License { name, count }: &License| {
            let active = self.bookings.iter().filter(|booking| booking.reservation.is_active(now));
            let reserved = active.filter_map(|booking| booked(booking, name)).fold(0, u32::saturating_add);
            LicenseView { name: name.clone(), total: *count, used: self.license_use(name, None), reserved }
        };
        self.licenses.iter().map(view).collect()
    }

    fn shortage_of(
        &self,
        License { name, count }: &License,
        job: &Resources,
        span: &Range<Timestamp>,
    ) -> Option<LicenseShortage> {
        let short = |total: u32, in_use: u32, reserved: u32| {
            (*count > total.saturating_sub(in_use).saturating_sub(reserved)).then(|| LicenseShortage {
                name: name.clone(),
                total,
                in_use,
                reserved,
                asked: *count,
            })
        };
        let bookings = || self.bookings.iter().filter_map(|booking| Some((booking, booked(booking, name)?)));
        let (total, in_use) = (self.license_total(name), self.license_use(name, None));
        let is_own = |booking: &Booking| job.reservations.contains(&booking.reservation.name);
        if let Some((own, booked)) =
            bookings().find(|(one, _)| is_own(one) && one.reservation.is_active(span.start))
        {
            let shortage =
                short(booked, self.license_use(name, Some(own)), 0).or_else(|| short(total, in_use, 0));
            // A job that a reservation only draws in may also take what nobody has reserved.
            if shortage.is_none() || !job.reservation_is_optional {
                return shortage;
            }
        }
        let ahead = bookings().filter(|(booking, _)| !is_own(booking) && booking.meets(span));
        let idle =
            ahead.map(|(booking, booked)| booked.saturating_sub(self.license_use(name, Some(booking))));
        short(total, in_use, idle.fold(0, u32::saturating_add))
    }

    /// The first of a job's choices that is free for this time, or else what the preferred one lacks.
    pub fn free_licenses<'a>(
        &self,
        job: &'a Resources,
        span: &Range<Timestamp>,
    ) -> Result<&'a [License], LicenseShortage> {
        let mut first = None;
        for choice in job.licenses.iter().flat_map(|wanted| wanted.choices()) {
            let Some(shortage) = choice.iter().find_map(|one| self.shortage_of(one, job, span)) else {
                return Ok(choice);
            };
            first.get_or_insert(shortage);
        }
        first.map_or(Ok(&[]), Err)
    }
}

/// The licences that a pass keeps for waiting jobs.
#[derive(Default)]
pub struct LicensePlan {
    kept: Vec<(License, Range<Timestamp>)>,
}

impl LicensePlan {
    pub fn keep(&mut self, licenses: &[License], span: &Range<Timestamp>) {
        self.kept.extend(licenses.iter().map(|one| (one.clone(), span.clone())));
    }

    /// The times from `now` on in which too few of a licence are left for one more job.
    fn gaps(&self, wanted: &License, books: &Books, now: Timestamp) -> Vec<Range<Timestamp>> {
        let leased = books.leases.values().flat_map(|lease| {
            // One that is overdue is expected back at any moment.
            lease
                .licenses
                .iter()
                .map(move |one| (one, now..lease.until.max(now + std::time::Duration::from_secs(1))))
        });
        let kept = self.kept.iter().map(|(one, span)| (one, span.clone()));
        let uses = leased.chain(kept).filter(|(one, _)| one.name == wanted.name);
        let mut steps: Vec<_> = uses
            .flat_map(|(one, span)| [(span.start, i64::from(one.count)), (span.end, -i64::from(one.count))])
            .collect();
        steps.extend([(now, 0), (Timestamp::NEVER, 0)]);
        steps.sort_unstable();
        let mut left = i64::from(books.license_total(&wanted.name));
        let gap = |pair: &[(Timestamp, i64)]| {
            left -= pair[0].1;
            (left < wanted.count.into() && pair[0].0 < pair[1].0).then(|| pair[0].0..pair[1].0)
        };
        steps.windows(2).filter_map(gap).collect()
    }

    /// The first choice that is free in `ledger` now, and delays no job ahead if it is held for this time.
    pub fn choose<'a>(
        &self,
        job: &'a Resources,
        (ledger, books): (&Ledger, &Books),
        span: &Range<Timestamp>,
    ) -> Option<&'a [License]> {
        let is_clear = |one: &License| {
            self.kept.is_empty() || self.gaps(one, books, span.start).iter().all(|gap| gap.start >= span.end)
        };
        let Some(wanted) = &job.licenses else { return Some(&[]) };
        wanted.choices().find(|choice| {
            choice.iter().all(|one| ledger.shortage_of(one, job, span).is_none() && is_clear(one))
        })
    }

    /// The choice that is first free for good, and when.
    pub fn earliest<'a>(
        &self,
        wanted: &'a Licenses,
        books: &Books,
        now: Timestamp,
    ) -> Option<(Timestamp, &'a [License])> {
        let free_from = |one: &License| self.gaps(one, books, now).last().map_or(now, |gap| gap.end.max(now));
        let choices =
            wanted.choices().map(|choice| (choice.iter().map(free_from).max().unwrap_or(now), choice));
        choices.min_by_key(|(from, _)| *from).filter(|(from, _)| *from != Timestamp::NEVER)
    }
}
