//! Timestamps in the local zone, as `SLURM_TIME_FORMAT` asks.
//!
//! The C library does the work, so that `TZ` and a user's `strftime` pattern mean what they do to `date`.

use std::ffi::{CStr, CString};
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::sync::LazyLock;
use std::time::SystemTime;

use sluice_model::time::Timestamp;

/// The most bytes that a pattern may expand to.
const MAX_TEXT_BYTES: usize = 256;

#[derive(Debug, PartialEq, Eq)]
enum TimeFormat {
    Standard,
    Relative,
    Pattern(CString),
}

static CHOSEN: LazyLock<TimeFormat> = LazyLock::new(|| {
    let text = std::env::var("SLURM_TIME_FORMAT").unwrap_or_default();
    TimeFormat::parse(&text).unwrap_or_else(|| {
        let expected = "expected standard, relative or a strftime pattern";
        let _ = writeln!(io::stderr(), "warning: invalid SLURM_TIME_FORMAT \"{text}\": {expected}");
        TimeFormat::Standard
    })
});

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// `2030-01-02T03:04:05` unless `SLURM_TIME_FORMAT` says otherwise; `Unknown` if it is beyond the calendar.
pub fn timestamp(time: Timestamp) -> impl Display {
    fmt::from_fn(move |f| CHOSEN.write(f, time))
}

/// `Wed Jan  2 03:04:05 2030`, which heads long and repeated listings.
pub fn date_line(time: Timestamp) -> impl Display {
    fmt::from_fn(move |f| local(time).map_or(Ok(()), |fields| strftime(f, c"%a %b %e %T %Y", &fields)))
}

impl TimeFormat {
    fn parse(text: &str) -> Option<Self> {
        match text {
            "" | "standard" => Some(Self::Standard),
            "relative" => Some(Self::Relative),
            _ if text.contains('%') => CString::new(text).ok().map(Self::Pattern),
            _ => None,
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, time: Timestamp) -> fmt::Result {
        let Some(fields) = local(time) else { return f.write_str("Unknown") };
        let pattern = match self {
            Self::Standard => c"%FT%T",
            Self::Relative => relative_pattern(&fields, &local(now()).unwrap_or(fields)),
            Self::Pattern(pattern) => pattern,
        };
        strftime(f, pattern, &fields)
    }
}

fn relative_pattern(time: &libc::tm, today: &libc::tm) -> &'static CStr {
    match time.tm_yday - today.tm_yday {
        _ if time.tm_year != today.tm_year => c"%-d %b %Y",
        -1 => c"Ystday %H:%M",
        0 => c"%H:%M:%S",
        1 => c"Tomorr %H:%M",
        2..=6 => c"%a %H:%M",
        _ => c"%-d %b %H:%M",
    }
}

fn local(time: Timestamp) -> Option<libc::tm> {
    if time == Timestamp::NEVER {
        return None;
    }
    let mut fields = MaybeUninit::uninit();
    // SAFETY: both pointers are valid for the call, and the result is null or points at the filled `fields`.
    unsafe { libc::localtime_r(&time.seconds(), fields.as_mut_ptr()).as_ref().copied() }
}

fn strftime(f: &mut fmt::Formatter<'_>, pattern: &CStr, fields: &libc::tm) -> fmt::Result {
    let mut text = [0u8; MAX_TEXT_BYTES];
    // SAFETY: strftime writes no more than the length it is given; `pattern` ends in NUL, and `fields`
    // came from localtime_r.
    let length = unsafe { libc::strftime(text.as_mut_ptr().cast(), text.len(), pattern.as_ptr(), fields) };
    f.pad(&String::from_utf8_lossy(&text[..length]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(format: &str, time: Timestamp) -> String {
        fmt::from_fn(|f| TimeFormat::parse(format).unwrap().write(f, time)).to_string()
    }

    #[test]
    fn patterns_are_strftime_s() {
        let midsummer = Timestamp::from_seconds(1_907_755_200);
        assert_eq!(shown("%s in %b %Y", midsummer), "1907755200 in Jun 2030");
        assert!(shown("standard", midsummer).starts_with("2030-06-1"));
        assert_eq!(shown("standard", Timestamp::NEVER), "Unknown");
        assert_eq!(TimeFormat::parse("iso"), None);
    }

    #[test]
    fn relative_times_say_less_the_nearer_they_are() {
        let today = libc::tm { tm_yday: 100, ..local(Timestamp(0)).unwrap() };
        let pattern = |days: i32| relative_pattern(&libc::tm { tm_yday: 100 + days, ..today }, &today);
        let expected =
            [c"%-d %b %H:%M", c"Ystday %H:%M", c"%H:%M:%S", c"Tomorr %H:%M", c"%a %H:%M", c"%-d %b %H:%M"];
        assert_eq!([-2, -1, 0, 1, 6, 7].map(pattern), expected);
        assert_eq!(relative_pattern(&libc::tm { tm_year: today.tm_year + 1, ..today }, &today), c"%-d %b %Y");
    }
}
