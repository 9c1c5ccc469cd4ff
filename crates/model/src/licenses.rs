//! Licences: counted for the whole cluster, and held by a job while it runs.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::tres::{NamedCount, Tres};
use crate::words::digits;

const MAX_TERMS: usize = 1024;
const MAX_BYTES: usize = 64 * MAX_TERMS;
/// What a licence's name follows as a TRES.
pub const TRES_PREFIX: &str = "license/";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct License {
    pub name: String,
    pub count: u32,
}

/// `nim:2,scratch` for all of these, or `nim:2|scratch` for the first that is free.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Licenses {
    written: String,
    /// Unless one is enough, each name is here once.
    pub terms: Vec<License>,
    pub one_is_enough: bool,
}

/// How many of a licence the cluster has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LicenseView {
    pub name: String,
    pub total: u32,
    pub used: u32,
    /// By the reservations that are active.
    pub reserved: u32,
}

impl License {
    pub fn add_to(&self, tres: &mut Tres) {
        tres.add_named(&format!("{TRES_PREFIX}{}", self.name), self.count.into());
    }

    /// Those that are counted in `tres`.
    pub fn all_in(tres: &Tres) -> impl Iterator<Item = Self> {
        tres.named.iter().filter_map(|NamedCount { name, count }| {
            Some(Self { name: name.strip_prefix(TRES_PREFIX)?.into(), count: (*count).try_into().ok()? })
        })
    }
}

impl Licenses {
    /// The sets of licences that would each do, the preferred one first.
    pub fn choices(&self) -> impl Iterator<Item = &[License]> {
        self.terms.chunks(if self.one_is_enough { 1 } else { MAX_TERMS })
    }
}

impl FromStr for Licenses {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: &str| ParseError::new("list of licences", text, why);
        let one_is_enough = text.contains('|');
        if one_is_enough && text.contains([',', ';']) {
            return Err(invalid("it may have , or | but not both"));
        }
        if text.len() > MAX_BYTES || text.matches([',', ';', '|']).count() >= MAX_TERMS {
            return Err(invalid("it is too long"));
        }
        let mut terms: Vec<License> = Vec::new();
        for term in text.split([',', ';', '|']).map(str::trim).filter(|term| !term.is_empty()) {
            let (name, count) = term.split_once([':', '=']).unwrap_or((term, "1"));
            let is_a_name = !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c.is_control());
            let count: u32 =
                digits(count).filter(|_| is_a_name).ok_or_else(|| invalid("expected NAME[:COUNT]"))?;
            match terms.iter_mut().find(|known| known.name == name && !one_is_enough) {
                Some(known) => known.count = known.count.saturating_add(count),
                None => terms.push(License { name: name.into(), count }),
            }
        }
        if terms.is_empty() {
            return Err(invalid("it names none"));
        }
        Ok(Self { written: text.into(), terms, one_is_enough })
    }
}

impl fmt::Display for Licenses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choices(text: &str) -> Vec<Vec<(String, u32)>> {
        let licenses: Licenses = text.parse().unwrap();
        let pairs = |set: &[License]| set.iter().map(|term| (term.name.clone(), term.count)).collect();
        licenses.choices().map(pairs).collect()
    }

    #[test]
    fn a_list_needs_all_and_alternatives_need_one() {
        assert_eq!(choices("a:2,b,a=3"), [[("a".into(), 5), ("b".into(), 1)]]);
        assert_eq!(choices("a:2|b"), [[("a".into(), 2)], [("b".into(), 1)]]);
        for bad in ["", ",", "a,b|c", "a:x", "a:-1", ":2", "a b", "a:99999999999"] {
            assert!(bad.parse::<Licenses>().is_err(), "{bad}");
        }
    }
}
