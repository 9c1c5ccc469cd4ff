//! The ways that traces write numbers and times. Each reader returns `None` for "unknown".

use std::time::Duration;

use sluice_model::time::{Timestamp, parse_seconds};

/// The error says what was expected.
pub type Parsed<T> = Result<Option<T>, &'static str>;

/// The year 5000, as a Unix time. Anything later is in another unit.
const LATEST_SECOND: f64 = 1e11;
const LONGEST_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;

pub fn is_unknown(text: &str) -> bool {
    ["", "-1", "unknown", "none", "n/a", "na", "nan", "null"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(text))
}

/// -1 is unknown, as in SWF.
pub fn number(text: &str, most: f64, expected: &'static str) -> Parsed<f64> {
    match text.parse() {
        Ok(-1.0) => Ok(None),
        Ok(number) if (0.0..=most).contains(&number) => Ok(Some(number)),
        _ => Err(expected),
    }
}

/// Zero is unknown. sacct writes 2048 as `2K`, and a waiting job's range of nodes as `2-4`.
pub fn count(text: &str) -> Parsed<u32> {
    const EXPECTED: &str = "a whole number";
    let is_number = |part: &str| part.parse::<u32>().is_ok();
    let least = text.split_once('-').filter(|(least, most)| is_number(least) && is_number(most));
    let text = least.map_or(text, |range| range.0);
    let (digits, scale) = text.strip_suffix('K').map_or((text, 1.0), |digits| (digits, 1024.0));
    match number(digits, f64::from(u32::MAX) / scale, EXPECTED)? {
        Some(count) if scale == 1.0 && count.fract() != 0.0 => Err(EXPECTED),
        count => Ok(count.map(|count| (count * scale).round() as u32).filter(|count| *count > 0)),
    }
}

/// A number of `unit` seconds, or Slurm's `[D-]HH:MM:SS`.
pub fn length(text: &str, unit: f64) -> Parsed<Duration> {
    const EXPECTED: &str = "a length of time, such as 90 or 1-12:00:00";
    if ["unlimited", "infinite", "partition_limit", "invalid"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(text))
    {
        return Ok(None);
    }
    let seconds = match text.parse::<f64>() {
        Ok(_) => number(text, LONGEST_SECONDS / unit, EXPECTED)?.map(|count| count * unit),
        Err(_) => {
            let seconds = parse_seconds(text).ok().map(|seconds| seconds as f64);
            Some(seconds.filter(|seconds| *seconds <= LONGEST_SECONDS).ok_or(EXPECTED)?)
        }
    };
    Ok(seconds.map(|seconds| Duration::from_millis((seconds * 1000.0).round() as u64)))
}

/// Seconds from any origin, or an ISO 8601 time, which is UTC unless it says otherwise.
pub fn moment(text: &str) -> Parsed<Timestamp> {
    const EXPECTED: &str = "seconds, or a time such as 2024-05-01T09:30:00";
    if text.parse::<f64>().is_ok() {
        let seconds = number(text, LATEST_SECOND, EXPECTED)?;
        return Ok(seconds.map(|seconds| Timestamp((seconds * 1000.0).round() as i64)));
    }
    let civil = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let time: jiff::Timestamp = text.parse().ok().or_else(civil).ok_or(EXPECTED)?;
    Ok(Some(Timestamp(time.as_millisecond())))
}

/// `500`, `1.50G` or `2T`. Zero is unknown.
pub fn megabytes(text: &str) -> Parsed<u64> {
    let digits = text.trim_end_matches(|last: char| last.is_ascii_alphabetic());
    let unit = text[digits.len()..].to_ascii_uppercase();
    let scale = match unit.strip_suffix('B').filter(|unit| !unit.is_empty()).unwrap_or(&unit) {
        "K" => 1.0 / 1024.0,
        "" | "M" => 1.0,
        "G" => 1024.0,
        "T" => 1024.0 * 1024.0,
        "P" => 1024.0 * 1024.0 * 1024.0,
        _ => f64::NAN,
    };
    let size = number(digits, 1e15 / scale, "megabytes, or a size such as 1.5G")?;
    Ok(size.map(|size| (size * scale).ceil() as u64).filter(|size| *size > 0))
}

/// A name, without the `.0` that a spreadsheet gives a numbered one.
pub fn name(text: &str) -> String {
    let whole = text.strip_suffix(".0").filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
    whole.filter(|digits| !digits.is_empty()).unwrap_or(text).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_whole_and_zero_is_unknown() {
        let read = ["4", "4.0", "1.50K", "2-4", "0", "-1.0"].map(count);
        assert_eq!(read, [Some(4), Some(4), Some(1536), Some(2), None, None].map(Ok));
        assert!(["1.5", "-2", "four", "inf", "1e99", "K"].into_iter().all(|text| count(text).is_err()));
    }

    #[test]
    fn lengths_are_numbers_or_in_slurms_form() {
        let seconds = |text, unit| length(text, unit).map(|read| read.map(|read| read.as_secs_f64()));
        assert_eq!(seconds("2305.54", 1.0), Ok(Some(2305.54)));
        assert_eq!(seconds("90", 60.0), Ok(Some(5400.0)));
        assert_eq!(seconds("1-01:00:05", 1.0), Ok(Some(90_005.0)));
        assert_eq!(seconds("Partition_Limit", 60.0), Ok(None));
        assert!(["-5", "inf", "1:x", "1e30", "99999999-00"].iter().all(|text| length(text, 1.0).is_err()));
    }

    #[test]
    fn moments_are_seconds_or_dates() {
        for text in
            ["86400", "86400.0", "1970-01-02T00:00:00", "1970-01-02 00:00", "1970-01-02T01:00:00+01:00"]
        {
            assert_eq!(moment(text), Ok(Some(Timestamp::from_seconds(86_400))), "{text}");
        }
        assert!(["1672529197000", "1970-13-01T00:00:00", "noon"].iter().all(|text| moment(text).is_err()));
    }

    #[test]
    fn sizes_have_units() {
        assert_eq!(
            ["500", "1.50G", "2gb", "0"].map(megabytes),
            [Some(500), Some(1536), Some(2048), None].map(Ok)
        );
        assert!(megabytes("4X").is_err() && megabytes("G").is_err());
    }
}
