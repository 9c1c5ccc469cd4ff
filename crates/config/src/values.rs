//! The forms that values take. Each parser says in its error what it expected.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use sluice_model::ParseError;
use sluice_model::gres::{GPU, MPS, SHARD};
use sluice_model::time::TimeLimit;
use sluice_model::tres::parse_megabytes;

pub(crate) type Parsed<T> = Result<T, String>;

pub(crate) fn is_any_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

pub(crate) fn strip_prefix_in_any_case<'t>(text: &'t str, prefix: &str) -> Option<&'t str> {
    text.split_at_checked(prefix.len())
        .filter(|(head, _)| head.eq_ignore_ascii_case(prefix))
        .map(|split| split.1)
}

/// The items of a comma-separated list.
pub(crate) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(crate) fn text(text: &str) -> Parsed<String> {
    Ok(text.into())
}

/// A name that is safe in lists, file names and environment variables.
pub(crate) fn name(text: &str) -> Parsed<String> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.+@".contains(c);
    match text.len() {
        1..=255 if text.chars().all(allowed) && !text.starts_with('.') => Ok(text.into()),
        _ => Err("a name has 1 to 255 letters, digits and - _ . + @, and does not start with a dot".into()),
    }
}

/// A host name, or an IPv4 or IPv6 address.
pub(crate) fn host_address(text: &str) -> Parsed<String> {
    let is_valid = text.parse::<IpAddr>().is_ok() || (text.is_ascii() && name(text).is_ok());
    if is_valid { Ok(text.into()) } else { Err("expected a host name in ASCII, or an IP address".into()) }
}

/// Any of the model's text forms.
pub(crate) fn parsed<T: FromStr<Err = ParseError>>(text: &str) -> Parsed<T> {
    text.parse().map_err(|error: ParseError| error.why)
}

pub(crate) fn yes_or_no(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "yes" | "true" | "up" | "1" => Ok(true),
        "no" | "false" | "down" | "0" => Ok(false),
        _ => Err("expected YES or NO".into()),
    }
}

/// A whole number, which may end in `K` for 1024.
pub(crate) fn within<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Parsed<T>
where
    T: TryFrom<u64> + PartialOrd + Display,
{
    move |text| {
        let (digits, scale) = text.strip_suffix(['k', 'K']).map_or((text, 1), |digits| (digits, 1024));
        let number = digits.parse::<u64>().ok().and_then(|number| number.checked_mul(scale)?.try_into().ok());
        number
            .filter(|number| range.contains(number))
            .ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
    }
}

pub(crate) fn number(text: &str) -> Parsed<u32> {
    within(0..=u32::MAX)(text)
}

pub(crate) fn positive(text: &str) -> Parsed<u32> {
    within(1..=u32::MAX)(text)
}

pub(crate) fn port(text: &str) -> Parsed<u16> {
    within(1..=u16::MAX)(text)
}

/// Also takes `UNLIMITED`, as `None`.
pub(crate) fn or_unlimited<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    move |text| {
        if is_any_of(text, &["unlimited", "infinite", "-1"]) { Ok(None) } else { parse(text).map(Some) }
    }
}

pub(crate) fn seconds(text: &str) -> Parsed<Duration> {
    let seconds = number(text).map_err(|_| "expected a whole number of seconds")?;
    Ok(Duration::from_secs(seconds.into()))
}

/// Seconds, where zero is no limit.
pub(crate) fn timeout(text: &str) -> Parsed<Option<Duration>> {
    Ok(or_unlimited(seconds)(text)?.filter(|duration| !duration.is_zero()))
}

/// A length of time in the form of a time limit, above zero.
pub(crate) fn period(text: &str) -> Parsed<Duration> {
    let duration = parsed::<TimeLimit>(text)?.duration().filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| "expected a time of one minute or more".into())
}

pub(crate) fn megabytes(text: &str) -> Parsed<u64> {
    parse_megabytes(text).map_err(|error| format!("{} (a bare number is megabytes)", error.why))
}

/// Megabytes, where zero is no limit.
pub(crate) fn memory_limit(text: &str) -> Parsed<Option<u64>> {
    Ok(or_unlimited(megabytes)(text)?.filter(|megabytes| *megabytes > 0))
}

pub(crate) fn decimal(text: &str) -> Parsed<f64> {
    let number = text.parse().ok().filter(|number| (0.0..=1e12).contains(number));
    number.ok_or_else(|| "expected a number from 0 to 10^12".into())
}

pub(crate) fn absolute_path(text: &str) -> Parsed<PathBuf> {
    if text.starts_with('/') { Ok(text.into()) } else { Err("expected an absolute path".into()) }
}

/// The name of a generic resource. Those that Sluice knows are read in any case.
pub(crate) fn gres_name(text: &str) -> Parsed<String> {
    match [GPU, SHARD, MPS].into_iter().find(|known| known.eq_ignore_ascii_case(text)) {
        Some(known) => Ok(known.into()),
        None if text.contains([':', '=', '/']) => Err("expected a name like gpu".into()),
        None => name(text),
    }
}

/// The TRES name of `gres/NAME[:TYPE]` or `gpu[:TYPE]`, or `None` for any other resource.
pub(crate) fn gres_tres(text: &str) -> Option<String> {
    let prefixed = strip_prefix_in_any_case(text, "gres/");
    let bare = prefixed.unwrap_or(text);
    let (name, kind) = bare.split_at(bare.find(':').unwrap_or(bare.len()));
    let name = gres_name(name).ok().filter(|name| prefixed.is_some() || name == GPU)?;
    // These two are measurements, not resources.
    (!is_any_of(&name, &["gpuutil", "gpumem"])).then(|| format!("gres/{name}{kind}"))
}
