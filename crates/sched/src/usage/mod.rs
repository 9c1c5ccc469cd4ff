//! Decayed usage, for each association and QOS, including what running jobs have used so far.

mod meter;
mod tally;

use std::sync::Arc;

use sluice_model::time::Timestamp;
use sluice_model::usage::{Amounts, Bearer, TresAmount};

use self::meter::Meter;
pub(crate) use self::tally::Tally;

/// An association's includes all beneath it. A copy shares what does not change.
#[derive(Debug, Clone, Default)]
pub struct Usage {
    meters: imbl::HashMap<Bearer, Arc<Meter>>,
}

impl Usage {
    fn read(&self, bearer: Bearer, now: Timestamp, amount: impl Fn(&Amounts) -> f64) -> f64 {
        self.meters.get(&bearer).map_or(0.0, |meter| meter.read(now, amount))
    }

    pub fn amounts(&self, bearer: Bearer, now: Timestamp) -> Amounts {
        let mut meter = self.meters.get(&bearer).map(|meter| Meter::clone(meter)).unwrap_or_default();
        meter.settle(now);
        meter.used
    }

    /// In billing-seconds.
    pub fn raw(&self, bearer: Bearer, now: Timestamp) -> f64 {
        self.read(bearer, now, |amounts| amounts.raw)
    }

    pub fn tres_minutes(&self, bearer: Bearer, tres: &str, now: Timestamp) -> f64 {
        self.read(bearer, now, |amounts| TresAmount::among(&amounts.tres, tres)) / 60.0
    }

    pub fn wall_minutes(&self, bearer: Bearer, now: Timestamp) -> f64 {
        self.read(bearer, now, |amounts| amounts.wall) / 60.0
    }
}
