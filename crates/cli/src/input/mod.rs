//! Values as users type them: dates, users, lists, counts.

mod date;
pub mod field_list;
mod file;
mod job;
mod words;

use std::ffi::OsString;
use std::str::FromStr;

pub use date::{Lean, date_time};
pub use file::{host_file, hosts, read_limited};
pub use job::{absolute, count, mail_events, nice, node_range, priority, signal, time_limit, yes_or_no};
use nix::unistd::{Group, User};
use sluice_model::ParseError;
use sluice_model::accounts::edit::Operator;
use sluice_model::ids::{Gid, Uid};
pub use words::words;

/// The items of a comma-separated list, trimmed, without empty ones.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub fn names(text: &str) -> Vec<String> {
    items(text).map(str::to_owned).collect()
}

pub fn list<T: FromStr>(text: &str) -> Result<Vec<T>, T::Err> {
    items(text).map(str::parse).collect()
}

/// A user's name or number.
pub fn user(text: &str) -> Result<Uid, ParseError> {
    let named = User::from_name(text).ok().flatten().map(|user| user.uid.as_raw());
    named.or_else(|| text.parse().ok()).map(Uid).ok_or_else(|| ParseError::new("user", text, "no such user"))
}

/// A group's name or number.
pub fn group(text: &str) -> Result<Gid, ParseError> {
    let named = Group::from_name(text).ok().flatten().map(|group| group.gid.as_raw());
    named
        .or_else(|| text.parse().ok())
        .map(Gid)
        .ok_or_else(|| ParseError::new("group", text, "no such group"))
}

pub fn users(text: &str) -> Result<Vec<Uid>, ParseError> {
    items(text).map(user).collect()
}

pub fn groups(text: &str) -> Result<Vec<Gid>, ParseError> {
    items(text).map(group).collect()
}

/// The user who runs the command.
pub fn me() -> Uid {
    Uid(nix::unistd::getuid().as_raw())
}

/// The parts of `Key=value`, `Key+=value` or `Key-=value`.
pub fn assignment(word: &str) -> Option<(&str, Operator, &str)> {
    let (key, value) = word.split_once('=')?;
    Some(match (key.strip_suffix('+'), key.strip_suffix('-')) {
        (Some(key), _) => (key, Operator::Add, value),
        (_, Some(key)) => (key, Operator::Subtract, value),
        _ => (key, Operator::Set, value),
    })
}

pub fn texts(operands: Vec<OsString>) -> anyhow::Result<Vec<String>> {
    let text =
        |word: OsString| word.into_string().map_err(|word| anyhow::anyhow!("{word:?} is not valid UTF-8"));
    operands.into_iter().map(text).collect()
}
