//! The pieces that every shape is made of.

use std::fmt::Display;

use serde::{Serialize, Serializer};
use sluice_model::signal::{ExitStatus, Signal};
use sluice_model::time::{TimeLimit, Timestamp};

/// A struct of no name, which serializes these values under these keys, in order, without copying them.
macro_rules! object {
    ($($key:ident: $value:expr),* $(,)?) => {{
        #[derive(serde::Serialize)]
        #[allow(non_snake_case)]
        struct Object<$($key),*> {
            $($key: $key),*
        }
        Object { $($key: $value),* }
    }};
}

pub const NO_ITEMS: [(); 0] = [];

/// The keys of two objects in one.
pub fn merged(first: impl Serialize, second: impl Serialize) -> impl Serialize {
    #[derive(Serialize)]
    struct Merged<A, B> {
        #[serde(flatten)]
        first: A,
        #[serde(flatten)]
        second: B,
    }
    Merged { first, second }
}

/// An array whose items are made as they are written.
pub struct List<I>(pub I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for List<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

/// A string.
pub struct Text<T>(pub T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// Slurm writes a missing string as an empty one.
pub fn or_empty(text: &Option<impl std::ops::Deref<Target = str>>) -> &str {
    text.as_deref().unwrap_or_default()
}

/// The names of the flags that are set.
pub fn flags<const N: usize>(flags: [(bool, &'static str); N]) -> impl Serialize {
    List(flags.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)))
}

/// Zero if there is no such time.
pub fn seconds(time: Option<Timestamp>) -> u64 {
    time.and_then(|time| time.seconds().try_into().ok()).unwrap_or(0)
}

/// A number that may be unset or infinite.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Number<T = u64> {
    pub set: bool,
    pub infinite: bool,
    pub number: T,
}

impl Number {
    pub const UNSET: Self = Self { set: false, infinite: false, number: 0 };
    pub const INFINITE: Self = Self { infinite: true, ..Self::UNSET };
    pub const ZERO: Self = Self { set: true, ..Self::UNSET };

    pub fn of(number: impl Into<u64>) -> Self {
        Self { number: number.into(), ..Self::ZERO }
    }

    pub fn or_unset(number: Option<impl Into<u64>>) -> Self {
        number.map_or(Self::UNSET, Self::of)
    }

    pub fn or_zero(number: Option<impl Into<u64>>) -> Self {
        number.map_or(Self::ZERO, Self::of)
    }

    pub fn or_infinite(number: Option<impl Into<u64>>) -> Self {
        number.map_or(Self::INFINITE, Self::of)
    }

    pub fn time(time: Option<Timestamp>) -> Self {
        Self::of(seconds(time))
    }

    pub fn minutes(limit: TimeLimit) -> Self {
        Self::or_infinite(limit.minutes())
    }
}

pub fn exit_code(exit: ExitStatus) -> impl Serialize {
    let signal = (exit.signal != 0).then_some(Signal(exit.signal));
    let status = match (signal, exit.code) {
        (Some(_), _) => "SIGNALED",
        (None, 0) => "SUCCESS",
        (None, _) => "ERROR",
    };
    object! {
        status: [status],
        return_code: Number::or_unset(signal.is_none().then_some(exit.code)),
        signal: object! {
            id: Number::or_unset(signal.map(|signal| signal.0)),
            name: signal.map(|signal| signal.to_string()).unwrap_or_default(),
        },
    }
}
