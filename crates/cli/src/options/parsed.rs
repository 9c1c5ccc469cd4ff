//! The options that a command was given.

use std::ffi::OsString;
use std::fmt;
use std::str::FromStr;

use anyhow::Result;

use super::{COMMON, OptionSpec};

/// Where an option was given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Directive { file: String, line: usize },
    Environment(&'static str),
    CommandLine,
}

impl Origin {
    /// Options from a higher rank override those from a lower one.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Directive { .. } => 0,
            Self::Environment(_) => 1,
            Self::CommandLine => 2,
        }
    }
}

/// An option that cannot be read, which sbatch tells apart from other failures by its exit status.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct InvalidOption {
    /// The option, if the fault is in its value.
    pub long: Option<&'static str>,
    pub message: String,
}

/// One use of an option.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Given {
    pub spec: &'static OptionSpec,
    pub value: Option<String>,
    pub origin: Origin,
}

impl Given {
    /// The value, or nothing if there is none.
    pub fn text(&self) -> &str {
        self.value.as_deref().unwrap_or_default()
    }

    /// Reads the value. An error names the option and where it was given.
    pub fn read<T, E: fmt::Display>(&self, reader: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        reader(self.text()).map_err(|why| self.invalid(why))
    }

    pub fn invalid(&self, why: impl fmt::Display) -> anyhow::Error {
        let message = format!("Invalid --{} specification{}: {why}", self.spec.long, self.origin);
        InvalidOption { long: Some(self.spec.long), message }.into()
    }
}

/// A phrase to follow an option's name; empty for the command line.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directive { file, line } => write!(f, " at {file}:{line}"),
            Self::Environment(name) => write!(f, " in {name}"),
            Self::CommandLine => Ok(()),
        }
    }
}

/// Options in rising order of precedence, looked up by long name, and the operands.
#[derive(Debug, Clone)]
pub struct Options {
    pub(super) table: &'static [OptionSpec],
    pub(super) given: Vec<Given>,
    pub operands: Vec<OsString>,
}

impl Options {
    /// These options, with `weaker` ones before them.
    pub fn over(mut self, weaker: Self) -> Self {
        self.given.splice(..0, weaker.given);
        self
    }

    /// Adds `stronger` options after these.
    pub fn extend(&mut self, stronger: Self) {
        self.given.extend(stronger.given);
    }

    pub fn remove(&mut self, longs: &[&str]) {
        self.given.retain(|given| !longs.contains(&given.spec.long));
    }

    pub fn retain(&mut self, is_kept: impl FnMut(&Given) -> bool) {
        self.given.retain(is_kept);
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Given> {
        self.given.iter()
    }

    /// Every use of an option, in order.
    pub fn all<'a>(&'a self, long: &str) -> impl DoubleEndedIterator<Item = &'a Given> + use<'a> {
        let spec = self.table.iter().chain(COMMON).find(|spec| spec.long == long);
        debug_assert!(spec.is_some(), "--{long} is not in the command's table");
        self.iter().filter(move |given| spec.is_some_and(|spec| spec.long == given.spec.long))
    }

    pub fn last(&self, long: &str) -> Option<&Given> {
        self.all(long).next_back()
    }

    /// Whichever of these options came last.
    pub fn last_of(&self, longs: &[&str]) -> Option<&Given> {
        self.iter().rfind(|given| longs.contains(&given.spec.long))
    }

    pub fn has(&self, long: &str) -> bool {
        self.last(long).is_some()
    }

    /// The value of an option's last use.
    pub fn value(&self, long: &str) -> Option<&str> {
        self.last(long)?.value.as_deref()
    }

    /// Reads the value of an option's last use, as [`Given::read`] does.
    pub fn read<T, E: fmt::Display>(
        &self,
        long: &str,
        reader: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        self.last(long).map(|given| given.read(reader)).transpose()
    }

    pub fn parse<T: FromStr<Err: fmt::Display>>(&self, long: &str) -> Result<Option<T>> {
        self.read(long, str::parse)
    }
}
