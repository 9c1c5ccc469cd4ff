//! What associations and QOS have used.

use crate::ids::{AssociationId, QosId};
use crate::time::Timestamp;
use crate::tres::Tres;

/// Whom usage is counted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Bearer {
    Association(AssociationId),
    Qos(QosId),
}

#[derive(Debug, Clone, PartialEq)]
pub struct TresAmount {
    pub name: String,
    pub amount: f64,
}

impl TresAmount {
    pub fn all_of(tres: &Tres) -> Vec<Self> {
        tres.entries().map(|(name, count)| Self { name: name.into(), amount: count as f64 }).collect()
    }

    /// Zero if it is not listed.
    pub fn among(amounts: &[Self], name: &str) -> f64 {
        amounts.iter().find(|entry| entry.name.eq_ignore_ascii_case(name)).map_or(0.0, |entry| entry.amount)
    }
}

/// Seconds of use; or, as a rate, what each second adds to them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Amounts {
    /// Billing with its fractions, which fair-share rests on: sshare's `RawUsage`.
    pub raw: f64,
    pub wall: f64,
    pub tres: Vec<TresAmount>,
}

impl Amounts {
    pub fn scale(&mut self, factor: f64) {
        (self.raw, self.wall) = (self.raw * factor, self.wall * factor);
        self.tres.iter_mut().for_each(|entry| entry.amount *= factor);
    }

    /// Adds a multiple of `other`. A negative one takes nothing below zero.
    pub fn add(&mut self, other: &Self, times: f64) {
        let add = |sum: &mut f64, amount: f64| *sum = (*sum + amount * times).max(0.0);
        add(&mut self.raw, other.raw);
        add(&mut self.wall, other.wall);
        for TresAmount { name, amount } in &other.tres {
            let at = self.tres.iter().position(|own| own.name == *name).unwrap_or_else(|| {
                self.tres.push(TresAmount { name: name.clone(), amount: 0.0 });
                self.tres.len() - 1
            });
            add(&mut self.tres[at].amount, *amount);
        }
    }
}

/// The usage of a bearer's own jobs. It tells their usage at any later time too, until one starts or stops.
#[derive(Debug, Clone, PartialEq)]
pub struct UsageRecord {
    pub bearer: Bearer,
    pub as_of: Timestamp,
    pub used: Amounts,
    pub rate: Amounts,
    /// That of the last `RawUsage=` that was acted on.
    pub reset_serial: u64,
    /// What was used before this has been forgotten, and so cannot be refunded.
    pub cleared_at: Timestamp,
}
