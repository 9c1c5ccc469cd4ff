//! A report's period, and its days in the local time zone.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use sluice_model::profile::Stretch;
use sluice_model::time::Timestamp;

use super::{Kind, Options, Scope};
use crate::input::{self, Lean};

pub const WEEK: Duration = Duration::from_secs(7 * 86_400);
const MAX_DAYS: usize = 400;

pub fn midnight(date: Date, zone: &TimeZone) -> Result<Timestamp> {
    Ok(Timestamp::from_seconds(zone.to_timestamp(date.into())?.as_second()))
}

pub fn date_of(time: Timestamp, zone: &TimeZone) -> Result<Date> {
    Ok(zone.to_datetime(jiff::Timestamp::from_second(time.seconds())?).date())
}

pub fn read(options: &Options, now: Timestamp, zone: &TimeZone) -> Result<Stretch> {
    let time = |name: &str, text: &Option<String>| {
        let read = text.as_deref().map(|text| input::date_time(text, Lean::Past)).transpose();
        anyhow::Ok(read.with_context(|| name.to_owned())?.map(|time| Timestamp::from_seconds(time.seconds())))
    };
    let (from, until) = match &options.month {
        Some(month) => {
            let first: Date = format!("{month}-01")
                .parse()
                .ok()
                .filter(|first: &Date| (1970..9999).contains(&first.year()))
                .with_context(|| format!("--month {month}: expected a month like 2026-11"))?;
            (Some(midnight(first, zone)?), Some(midnight(first.last_of_month().tomorrow()?, zone)?))
        }
        None => (time("--from", &options.from)?, time("--until", &options.until)?),
    };
    // A job that ended this very second is part of a period that ends now.
    let until = until.unwrap_or(Timestamp::NEVER).min(now + Duration::from_secs(1));
    let from = match (options.kind, from) {
        (Kind::Weekly, None) => until - WEEK,
        (Kind::Weekly, Some(_)) => {
            anyhow::bail!("the weekly report is of the seven days before --until, and takes no other period")
        }
        (_, Some(from)) => from,
        (_, None) => midnight(date_of(until - Duration::from_secs(1), zone)?.first_of_month(), zone)?,
    };
    ensure!(from < until, "the period must begin before it ends, and not in the future");
    Ok(Stretch { from, until })
}

/// The first and the last may be parts of days.
pub fn days(Scope { period, zone, .. }: &Scope) -> Result<Vec<Stretch>> {
    let (mut days, mut from) = (Vec::new(), period.from);
    while from < period.until {
        ensure!(days.len() < MAX_DAYS, "a report by day may cover {MAX_DAYS} days");
        let until = midnight(date_of(from, zone)?.tomorrow()?, zone)?.min(period.until);
        days.push(Stretch { from, until });
        from = until;
    }
    Ok(days)
}
