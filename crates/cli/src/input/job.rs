//! Values that describe a job, as both sbatch and `scontrol update` take them.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sluice_model::ParseError;
use sluice_model::signal::Signal;
use sluice_model::spec::MailEvent;
use sluice_model::time::TimeLimit;

const MAX_NICE: i32 = i32::MAX - 2;
const TOP_PRIORITY: u32 = u32::MAX - 3;

/// A whole number from 1.
pub fn count(text: &str) -> Result<u32> {
    let number = text.trim().parse::<i32>().ok().filter(|number| *number > 0);
    number
        .map(i32::unsigned_abs)
        .with_context(|| format!("\"{text}\" is not a whole number from 1 to {}", i32::MAX))
}

/// `MIN[-MAX]`, where `k` multiplies by 1024. One number is both.
pub fn node_range(text: &str) -> Result<(u32, u32)> {
    ensure!(!text.contains([',', ':']), "lists of sizes are not supported by Sluice; give MIN[-MAX]");
    let number = |part: &str| match part.strip_suffix(['k', 'K']) {
        Some(thousands) => count(thousands)?.checked_mul(1024).context("too many nodes"),
        None => count(part),
    };
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let (least, most) = (number(least)?, number(most)?);
    ensure!(least <= most, "the most nodes, {most}, is fewer than the least, {least}");
    Ok((least, most))
}

/// A job's limit, where zero means none.
pub fn time_limit(text: &str) -> Result<TimeLimit, ParseError> {
    text.parse().map(|limit| if limit == TimeLimit(0) { TimeLimit::UNLIMITED } else { limit })
}

/// 100 if left out.
pub fn nice(text: &str) -> Result<i32> {
    let number = if text.is_empty() { Some(100) } else { text.parse().ok() };
    let number = number.filter(|number| (-MAX_NICE..=MAX_NICE).contains(number));
    number.with_context(|| format!("\"{text}\" is not a whole number from -{MAX_NICE} to {MAX_NICE}"))
}

pub fn priority(text: &str) -> Result<u32> {
    let number = if text.eq_ignore_ascii_case("top") { Some(TOP_PRIORITY) } else { text.parse().ok() };
    let number = number.filter(|number| *number <= TOP_PRIORITY);
    number.with_context(|| format!("\"{text}\" is neither TOP nor a whole number up to {TOP_PRIORITY}"))
}

pub fn yes_or_no(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "yes" | "y" | "1" | "true" | "on" => Ok(true),
        "no" | "n" | "0" | "false" | "off" => Ok(false),
        _ => bail!("\"{text}\" is neither yes nor no"),
    }
}

pub fn signal(text: &str) -> Result<Signal> {
    Some(text.parse()?).filter(|signal: &Signal| signal.0 > 0).context("0 is not a signal")
}

/// `NONE` drops the events before it.
pub fn mail_events(text: &str) -> Result<Vec<MailEvent>, ParseError> {
    use MailEvent::{Begin, End, Fail, InvalidDependency, Requeue, StageOut};
    let mut events = Vec::new();
    for item in super::items(text) {
        match item.to_ascii_uppercase().as_str() {
            "NONE" => events.clear(),
            "ALL" => events.extend([Begin, End, Fail, Requeue, InvalidDependency, StageOut]),
            _ => events.push(item.parse()?),
        }
    }
    events.sort();
    events.dedup();
    Ok(events)
}

/// A path made absolute from the current directory, without following links.
pub fn absolute(path: impl AsRef<std::path::Path>) -> Result<String> {
    let path = path.as_ref();
    let absolute = std::path::absolute(path).map_err(|why| anyhow!("cannot resolve {path:?}: {why}"))?;
    let tidy: PathBuf = absolute.components().collect();
    tidy.into_os_string().into_string().map_err(|path| anyhow!("the path {path:?} is not valid UTF-8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_ranges() {
        assert_eq!(["2", "2-4", "1-1k"].map(|text| node_range(text).unwrap()), [(2, 2), (2, 4), (1, 1024)]);
        for bad in ["", "0", "-1", "3-2", "2-", "1,2", "two", "99999999k"] {
            assert!(node_range(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn mail_events_add_up_until_none() {
        assert_eq!(mail_events("end,begin,END").unwrap(), [MailEvent::Begin, MailEvent::End]);
        assert_eq!(mail_events("ALL,none,fail").unwrap(), [MailEvent::Fail]);
    }
}
