//! Trackable resources (TRES) and amounts of memory.

use std::fmt;

use crate::ParseError;
use crate::gres::Gres;
use crate::words::digits;

/// The most memory, in megabytes, that text may name (a petabyte), so that sums cannot overflow.
pub const MAX_MEGABYTES: u64 = 1 << 30;

/// Reads `500`, `2G` or `3gb` as megabytes, rounding kilobytes up.
pub fn parse_megabytes(text: &str) -> Result<u64, ParseError> {
    let invalid = |why| ParseError::new("memory size", text, why);
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let malformed = || invalid("expected a whole number with K, M, G or T");
    let number: u64 = digits(&text[..text.len() - unit.len()]).ok_or_else(malformed)?;
    let megabytes = match unit.to_ascii_uppercase().as_str() {
        "K" | "KB" => number.div_ceil(1024),
        "" | "M" | "MB" => number,
        "G" | "GB" => number.saturating_mul(1 << 10),
        "T" | "TB" => number.saturating_mul(1 << 20),
        _ => return Err(malformed()),
    };
    if megabytes > MAX_MEGABYTES { Err(invalid("too large")) } else { Ok(megabytes) }
}

/// Writes megabytes in the largest unit that is exact to a half: `2000M`, `1.50G`, `2G`.
pub fn format_megabytes(megabytes: u64) -> String {
    let mut amount = megabytes as f64;
    let mut unit = 'M';
    for larger in ['G', 'T', 'P'] {
        if amount < 1024.0 || !(amount as u64).is_multiple_of(512) {
            break;
        }
        (amount, unit) = (amount / 1024.0, larger);
    }
    match megabytes {
        0 => "0".into(),
        _ if amount.fract() == 0.0 => format!("{amount}{unit}"),
        _ => format!("{amount:.2}{unit}"),
    }
}

/// A count of a named resource, such as `gres/gpu` or `gres/gpu:h100`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedCount {
    pub name: String,
    pub count: u64,
}

/// Amounts of each resource. Zero amounts are not shown.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tres {
    pub cpus: u64,
    pub memory_mb: u64,
    pub nodes: u64,
    pub billing: u64,
    /// The rest, by full name, in name order.
    pub named: Vec<NamedCount>,
}

/// The name under which GPUs of every type are counted.
pub const GPU: &str = "gres/gpu";

impl Tres {
    /// The amount of the resource with this TRES name; memory is in megabytes.
    pub fn get(&self, name: &str) -> u64 {
        self.entries().find(|entry| entry.0.eq_ignore_ascii_case(name)).map_or(0, |entry| entry.1)
    }

    pub fn add_named(&mut self, name: &str, count: u64) {
        match self.named.binary_search_by(|entry| entry.name.as_str().cmp(name)) {
            Ok(at) => self.named[at].count = self.named[at].count.saturating_add(count),
            Err(at) if count > 0 => self.named.insert(at, NamedCount { name: name.into(), count }),
            Err(_) => {}
        }
    }

    /// Counts GPUs under `gres/gpu`, and under their type if they have one.
    pub fn add_gpus(&mut self, kind: Option<&str>, count: u64) {
        self.add_named(GPU, count);
        if let Some(kind) = kind {
            self.add_named(&format!("{GPU}:{kind}"), count);
        }
    }

    /// Counts a generic resource under its name, and under its type if it has one.
    pub fn add_gres(&mut self, gres: &Gres) {
        self.add_named(&format!("gres/{}", gres.name), gres.count);
        if let Some(kind) = &gres.kind {
            self.add_named(&format!("gres/{}:{kind}", gres.name), gres.count);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.cpus += other.cpus;
        self.memory_mb += other.memory_mb;
        self.nodes += other.nodes;
        self.billing += other.billing;
        other.named.iter().for_each(|entry| self.add_named(&entry.name, entry.count));
    }

    /// The non-zero amounts, in the order scontrol shows them.
    pub fn entries(&self) -> impl Iterator<Item = (&str, u64)> {
        [("cpu", self.cpus), ("mem", self.memory_mb), ("node", self.nodes), ("billing", self.billing)]
            .into_iter()
            .chain(self.named.iter().map(|entry| (entry.name.as_str(), entry.count)))
            .filter(|entry| entry.1 > 0)
    }
}

/// `cpu=4,mem=8G,node=1,billing=4,gres/gpu=2`
impl fmt::Display for Tres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (name, count)) in self.entries().enumerate() {
            let amount = if name == "mem" { format_megabytes(count) } else { count.to_string() };
            write!(f, "{}{name}={amount}", if position == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_shown_in_the_largest_exact_unit() {
        let cases =
            [("1536M", "1.50G"), ("64000", "62.50G"), ("2000", "2000M"), ("3gb", "3G"), ("2048K", "2M")];
        for (text, shown) in cases {
            assert_eq!(format_megabytes(parse_megabytes(text).unwrap()), shown);
        }
        for bad in ["1.5G", "lots", "", "-1", "99999999999999T"] {
            assert!(parse_megabytes(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn gpus_count_under_their_type_too() {
        let mut tres = Tres { cpus: 4, memory_mb: 8192, ..Tres::default() };
        tres.add_gpus(Some("h100"), 2);
        assert_eq!(tres.to_string(), "cpu=4,mem=8G,gres/gpu=2,gres/gpu:h100=2");
        assert_eq!(tres.get("GRES/gpu"), 2);
    }
}
