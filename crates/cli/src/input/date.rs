//! Dates and times in Slurm's forms.

use jiff::civil::{Date, Time};
use jiff::{ToSpan, ZonedDateTime};
use sluice_model::ParseError;
use sluice_model::time::Timestamp;

/// Which way to go when the day or the year is left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lean {
    /// The next such time, as for `--begin`.
    Future,
    /// Today, or the last such date, as for sacct.
    Past,
}

/// Reads a local time: `now[{+|-}COUNT[UNIT]]`, or a date, a time of day or both, joined by `T`, `-` or
/// a space. Dates are `YYYY-MM-DD`, `MM/DD[/YY]`, `MM.DD[.YY]`, `MMDD[YY]`, `today`, `tomorrow` and
/// `yesterday`. Times are `HH:MM[:SS] [AM|PM]`, `midnight`, `elevenses`, `noon`, `fika` and `teatime`.
pub fn date_time(text: &str, lean: Lean) -> Result<Timestamp, ParseError> {
    read(&text.trim().to_ascii_lowercase(), lean, &ZonedDateTime::now())
        .map(Timestamp::from_seconds)
        .ok_or_else(|| {
            ParseError::new(
                "time",
                text,
                "expected a form like 2030-01-31T16:00, 01/31, 16:00, tomorrow or now+2hours",
            )
        })
}

fn read(text: &str, lean: Lean, now: &ZonedDateTime) -> Option<i64> {
    if let Some(offset) = text.strip_prefix("now") {
        return now.timestamp().as_second().checked_add(offset_seconds(offset.trim_start())?);
    }
    if let Some(seconds) = text.strip_prefix("uts") {
        return seconds.parse().ok();
    }
    let (mut rest, mut date, mut time) = (text, None, None);
    while !rest.is_empty() {
        if let Some((found, after)) = time_of_day(rest) {
            time.replace(found).is_none().then_some(())?;
            rest = after;
        } else {
            let (found, after) = day(rest, lean, now.date())?;
            date.replace(found).is_none().then_some(())?;
            rest = after;
        }
        rest = rest.trim_start_matches([' ', '-']);
        rest = rest.strip_prefix('t').filter(|after| after.starts_with(is_digit)).unwrap_or(rest);
    }
    let date = match (date, time) {
        (Some(date), _) => date,
        (None, Some(time)) if lean == Lean::Future && time <= now.time() => now.date().tomorrow().ok()?,
        (None, Some(_)) => now.date(),
        (None, None) => return None,
    };
    let zoned = date.to_datetime(time.unwrap_or_default()).to_zoned_datetime(now.time_zone().clone()).ok()?;
    Some(zoned.timestamp().as_second())
}

fn offset_seconds(text: &str) -> Option<i64> {
    const UNITS: [(&str, i64); 5] =
        [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
    if text.is_empty() {
        return Some(0);
    }
    let (count, unit) = leading(text.strip_prefix(['+', '-'])?.trim_start(), is_digit);
    let (_, seconds) = UNITS.iter().find(|(name, _)| name.starts_with(unit.trim_start()))?;
    let offset = i64::from(count.parse::<u32>().ok()?) * seconds;
    Some(if text.starts_with('-') { -offset } else { offset })
}

fn is_digit(character: char) -> bool {
    character.is_ascii_digit()
}

fn leading(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !belongs(character)).unwrap_or(text.len()))
}

fn named<'a, T: Copy>(text: &'a str, names: &[(&str, T)]) -> Option<(T, &'a str)> {
    names.iter().find_map(|(name, value)| Some((*value, text.strip_prefix(name)?)))
}

fn time_of_day(text: &str) -> Option<(Time, &str)> {
    let names = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some((hour, rest)) = named(text, &names) {
        return Some((Time::new(hour, 0, 0, 0).ok()?, rest));
    }
    let (clock, rest) = leading(text, |character| is_digit(character) || character == ':');
    let (hour, minute, second): (i8, _, _) =
        match clock.split(':').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?[..] {
            [hour, minute] => (hour, minute, 0),
            [hour, minute, second] => (hour, minute, second),
            _ => return None,
        };
    let (hour, rest) = match named(rest.trim_start(), &[("am", 0), ("pm", 12)]) {
        Some((half, rest)) => ((hour <= 12).then(|| hour % 12 + half)?, rest),
        None => (hour, rest),
    };
    Some((Time::new(hour, minute, second, 0).ok()?, rest))
}

fn day(text: &str, lean: Lean, today: Date) -> Option<(Date, &str)> {
    if let Some((days, rest)) = named(text, &[("today", 0), ("tomorrow", 1), ("yesterday", -1)]) {
        return Some((today.checked_add(days.days()).ok()?, rest));
    }
    if text.as_bytes().get(4) == Some(&b'-') && text.as_bytes().get(7) == Some(&b'-') {
        let (date, rest) = text.split_at_checked(10)?;
        return Some((date.parse().ok()?, rest));
    }
    let (digits, rest) = leading(text, |character| is_digit(character) || "/.".contains(character));
    let parts: Vec<_> = match digits.len() {
        _ if digits.contains(['/', '.']) => digits.split(['/', '.']).collect(),
        4 => vec![&digits[..2], &digits[2..]],
        6 => vec![&digits[..2], &digits[2..4], &digits[4..]],
        _ => return None,
    };
    let (month, day): (i8, i8) = (parts.first()?.parse().ok()?, parts.get(1)?.parse().ok()?);
    let year = match (&parts[2..], lean) {
        ([], Lean::Future) => today.year() + i16::from((month, day) < (today.month(), today.day())),
        ([], Lean::Past) => today.year() - i16::from(month > today.month()),
        ([year], _) if year.len() == 2 => 2000 + year.parse::<i16>().ok()?,
        ([year], _) if year.len() == 4 => year.parse().ok()?,
        _ => return None,
    };
    Some((Date::new(year, month, day).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    fn shown(text: &str, lean: Lean) -> Option<String> {
        let now = jiff::civil::date(2030, 6, 15).at(13, 30, 0, 0).to_zoned_datetime(TimeZone::UTC).unwrap();
        let instant = jiff::Timestamp::from_second(read(text, lean, &now)?).unwrap();
        Some(instant.strftime("%F %T").to_string())
    }

    #[test]
    fn every_form_reads() {
        let cases = [
            ("now", "2030-06-15 13:30:00"),
            ("now+90", "2030-06-15 13:31:30"),
            ("now+1hour", "2030-06-15 14:30:00"),
            ("now-2days", "2030-06-13 13:30:00"),
            ("teatime", "2030-06-15 16:00:00"),
            ("noon", "2030-06-16 12:00:00"),
            ("tomorrow", "2030-06-16 00:00:00"),
            ("tomorrow 12:05 am", "2030-06-16 00:05:00"),
            ("4:10:09pm", "2030-06-15 16:10:09"),
            ("2031-02-03t04:05", "2031-02-03 04:05:00"),
            ("01/02", "2031-01-02 00:00:00"),
            ("07/02/31-10:00", "2031-07-02 10:00:00"),
            ("070231", "2031-07-02 00:00:00"),
        ];
        for (text, expected) in cases {
            assert_eq!(shown(text, Lean::Future).as_deref(), Some(expected), "{text}");
        }
        assert_eq!(shown("noon", Lean::Past).unwrap(), "2030-06-15 12:00:00");
        assert_eq!(shown("12.24", Lean::Past).unwrap(), "2029-12-24 00:00:00");
    }

    #[test]
    fn nonsense_is_refused() {
        for bad in
            ["", "soon", "25:00", "13/01", "now+", "now+1year", "noon noon", "2030-02-30", "é", "5", "/"]
        {
            assert_eq!(shown(bad, Lean::Future), None, "{bad}");
        }
    }
}
