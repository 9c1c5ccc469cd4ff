//! The value of a field, which can be both shown and sorted.

use std::borrow::Cow;
use std::fmt;

use sluice_model::hostlist;
use sluice_model::spec::Text;
use sluice_model::time::{Timestamp, short_form};

use super::timestamp;

/// Values of different kinds sort in the order of the variants, so `N/A` comes before any number.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value<'a> {
    Text(Cow<'a, str>),
    Number(i64),
    /// A length of time.
    Seconds(u64),
    /// In whole seconds, so that times that look the same are the same.
    Instant(i64),
    /// Sorted by the number and shown as the text.
    Ranked(u64, Cow<'a, str>),
}

impl<'a> Value<'a> {
    pub const NULL: Self = Self::word("(null)");
    pub const NOT_APPLICABLE: Self = Self::word("N/A");

    pub const fn word(text: &'a str) -> Self {
        Self::Text(Cow::Borrowed(text))
    }

    pub fn shown(value: impl fmt::Display) -> Self {
        Self::Text(value.to_string().into())
    }

    /// A word that sorts after every number, such as `UNLIMITED`.
    pub fn greatest(text: &'a str) -> Self {
        Self::Ranked(u64::MAX, text.into())
    }

    /// `N/A` if there is no such time.
    pub fn time(time: Option<Timestamp>) -> Self {
        time.map_or(Self::NOT_APPLICABLE, |time| Self::Instant(time.seconds()))
    }

    /// `otherwise` in place of empty text.
    pub fn or(self, otherwise: Self) -> Self {
        if self == Self::word("") { otherwise } else { self }
    }

    /// A key that puts `n9` before `n10`, and no host last.
    pub fn host_order(name: Option<&str>) -> Self {
        match name.map(hostlist::sort_key) {
            Some((prefix, number)) => {
                let (digits, number) = number.unwrap_or_default();
                format!("{prefix} {digits:03} {number:020}").into()
            }
            None => Self::greatest(""),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) | Self::Ranked(_, text) => f.write_str(text),
            Self::Number(number) => number.fmt(f),
            Self::Seconds(seconds) => f.write_str(&short_form(*seconds)),
            Self::Instant(seconds) => timestamp(Timestamp::from_seconds(*seconds)).fmt(f),
        }
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::word(text)
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a Option<String>> for Value<'a> {
    fn from(text: &'a Option<String>) -> Self {
        text.as_deref().map_or(Self::NULL, Self::word)
    }
}

impl<'a> From<&'a Option<Text>> for Value<'a> {
    fn from(text: &'a Option<Text>) -> Self {
        text.as_deref().map_or(Self::NULL, Self::word)
    }
}

impl From<u32> for Value<'_> {
    fn from(number: u32) -> Self {
        Self::Number(number.into())
    }
}

impl From<u64> for Value<'_> {
    fn from(number: u64) -> Self {
        Self::Number(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<bool> for Value<'_> {
    fn from(flag: bool) -> Self {
        Self::Number(flag.into())
    }
}
