//! Instants, time limits and the ways Slurm writes lengths of time.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use crate::ParseError;
use crate::words::digits;

/// Milliseconds since the Unix epoch. Arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub const NEVER: Self = Self(i64::MAX);

    pub fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub fn seconds(self) -> i64 {
        self.0.div_euclid(1000)
    }

    /// The time from `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// The difference of the two times as they are shown, so that `Elapsed` is `End` less `Start`.
    pub fn whole_seconds_since(self, earlier: Self) -> u64 {
        (self.seconds() - earlier.seconds()).max(0) as u64
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

/// A time limit in minutes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimeLimit(pub u32);

impl TimeLimit {
    pub const UNLIMITED: Self = Self(u32::MAX);

    pub fn minutes(self) -> Option<u32> {
        (self != Self::UNLIMITED).then_some(self.0)
    }

    pub fn seconds(self) -> Option<u64> {
        self.minutes().map(|minutes| u64::from(minutes) * 60)
    }

    pub fn duration(self) -> Option<Duration> {
        self.seconds().map(Duration::from_secs)
    }

    /// When a run that starts at `start` reaches this limit.
    pub fn end(self, start: Timestamp) -> Timestamp {
        self.duration().map_or(Timestamp::NEVER, |duration| start + duration)
    }
}

/// Reads a length as [`parse_seconds`] does, rounded up to a minute, or `UNLIMITED`, `INFINITE` or `-1`.
/// Zero stays zero: `sbatch --time=0` means no limit, and that is for sbatch to say.
impl FromStr for TimeLimit {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if ["unlimited", "infinite", "-1"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
            return Ok(Self::UNLIMITED);
        }
        let minutes = i32::try_from(parse_seconds(text)?.div_ceil(60));
        minutes.map(|minutes| Self(minutes as u32)).map_err(|_| ParseError::new("time", text, "too long"))
    }
}

/// The long form, `01:30:00`, or `UNLIMITED`.
impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.seconds().map_or_else(|| "UNLIMITED".into(), long_form))
    }
}

/// Reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
pub fn parse_seconds(text: &str) -> Result<u64, ParseError> {
    let invalid = || ParseError::new("time", text, "expected MINUTES, M:S, H:M:S, D-H, D-H:M or D-H:M:S");
    let number = |part: &str| digits::<u32>(part).map(u64::from).ok_or_else(invalid);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let parts = clock.split(':').map(number).collect::<Result<Vec<_>, _>>()?;
    let (hours, minutes, seconds) = match (days, parts.as_slice()) {
        (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
        (Some(_), &[hours, minutes]) => (hours, minutes, 0),
        (Some(_), &[hours]) => (hours, 0, 0),
        (None, &[minutes, seconds]) => (0, minutes, seconds),
        (None, &[minutes]) => (0, minutes, 0),
        _ => return Err(invalid()),
    };
    Ok(((days.unwrap_or(0) * 24 + hours) * 60 + minutes) * 60 + seconds)
}

/// `[D-]HH:MM:SS`, as scontrol and sacct print.
pub fn long_form(seconds: u64) -> String {
    let clock = format!("{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    match seconds / 86_400 {
        0 => clock,
        days => format!("{days}-{clock}"),
    }
}

/// `M:SS`, `H:MM:SS` or `D-HH:MM:SS`, as squeue and sinfo print.
pub fn short_form(seconds: u64) -> String {
    match seconds {
        0..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        _ => long_form(seconds),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_round_up_to_a_minute() {
        let cases =
            [("5:30", "6:00"), ("90", "1:30:00"), ("1-2:03:04", "1-02:04:00"), ("1-12", "1-12:00:00")];
        for (text, shown) in cases {
            assert_eq!(short_form(text.parse::<TimeLimit>().unwrap().seconds().unwrap()), shown);
        }
        assert_eq!("Infinite".parse(), Ok(TimeLimit::UNLIMITED));
        for bad in ["", "1h", "1.5", "1:2:3:4", "+5", "4294967295-0"] {
            assert!(bad.parse::<TimeLimit>().is_err(), "{bad}");
        }
    }

    #[test]
    fn elapsed_time_is_the_difference_of_shown_times() {
        assert_eq!(Timestamp(2001).whole_seconds_since(Timestamp(1999)), 1);
    }
}
