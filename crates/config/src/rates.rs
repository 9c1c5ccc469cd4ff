//! The price of an hour of each type of GPU, from each date on.

use jiff::civil::Date;

use crate::fields::Fields;
use crate::values::{self, Parsed};

/// Amounts and factors are whole numbers of these parts, so that no bill passes through a float.
pub const MILLION: u64 = 1_000_000;
/// The type whose rates serve every type that has none.
const ANY: &str = "default";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rates {
    pub currency: String,
    /// In order of type and date.
    rates: Vec<Rate>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate {
    kind: String,
    /// From local midnight; `None` is since always.
    pub from: Option<Date>,
    pub millionths: u64,
}

impl Rates {
    pub fn is_empty(&self) -> bool {
        self.rates.is_empty()
    }

    /// Oldest first; empty if the type has none of its own.
    pub fn of(&self, kind: &str) -> &[Rate] {
        let kind = kind.to_lowercase();
        let first = self.rates.partition_point(|rate| rate.kind < kind);
        &self.rates[first..self.rates.partition_point(|rate| rate.kind <= kind)]
    }

    /// Those on which any rate begins.
    pub fn dates(&self) -> impl Iterator<Item = Date> {
        self.rates.iter().filter_map(|rate| rate.from)
    }

    pub fn fallback(&self) -> &[Rate] {
        self.of(ANY)
    }
}

pub(crate) fn read(toml: &Fields) -> Rates {
    Rates {
        currency: toml.value("chargeback.currency", values::text),
        rates: toml.value("chargeback.rates", rates),
    }
}

fn rates(text: &str) -> Parsed<Vec<Rate>> {
    let items = text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty());
    let mut rates = items.map(rate).collect::<Parsed<Vec<_>>>()?;
    rates.sort();
    match rates.windows(2).find(|pair| (&pair[0].kind, pair[0].from) == (&pair[1].kind, pair[1].from)) {
        Some(pair) => Err(format!("{} has two rates from the same date", pair[0].kind)),
        None => Ok(rates),
    }
}

/// `h100 = 2.50`, or `h100 = 3.00 from 2027-01-01`.
fn rate(item: &str) -> Parsed<Rate> {
    let malformed =
        || format!("expected a rate like `h100=2.50` or `h100=3.00 from 2027-01-01`, not `{item}`");
    let lowered = item.to_lowercase();
    let (kind, rest) =
        lowered.split_once('=').filter(|(kind, _)| !kind.trim().is_empty()).ok_or_else(malformed)?;
    let (amount, from) = match rest.split_whitespace().collect::<Vec<_>>()[..] {
        [amount] => (amount, None),
        [amount, "from", date] => (amount, Some(date.parse().map_err(|_| format!("{date} is not a date"))?)),
        _ => return Err(malformed()),
    };
    let too_fine = || format!("{amount} is not an amount below a billion with at most six decimals");
    Ok(Rate { kind: kind.trim().into(), from, millionths: millionths(amount).ok_or_else(too_fine)? })
}

pub(crate) fn millionths(text: &str) -> Option<u64> {
    let (whole, part) = text.split_once('.').unwrap_or((text, ""));
    let is_plain =
        (1..=9).contains(&whole.len()) && part.len() <= 6 && whole.starts_with(|c: char| c.is_ascii_digit());
    format!("{whole}{part:0<6}").parse().ok().filter(|_| is_plain)
}
