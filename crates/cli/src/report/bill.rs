//! What GPU time costs. It is all whole numbers: each line is rounded once, to a cent, and the total is their sum.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use sluice_config::rates::{MILLION, Rate, Rates};
use sluice_model::accounting::HistoryEntry;
use sluice_model::accounts::Registry;
use sluice_model::gpu::profile_size;
use sluice_model::profile::Stretch;
use sluice_model::time::Timestamp;
use sluice_rpc::client::Patience;
use sluice_rpc::{FromWire, pb};

use super::groups::{By, hours, total_key};
use super::holdings::{self, Holding};
use super::{NAME, Scope, period};
use crate::format::sheet::{Cell, Sheet};
use crate::session::{self, Cluster};

pub const USUAL_SLICES: u32 = 7;

/// What is the same for all the time on one line.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Terms {
    key: Vec<String>,
    kind: String,
    /// Of a whole GPU.
    share: (u32, u32),
    /// These two in millionths. Without a rate, the time is not priced.
    rate: Option<u64>,
    factor: u64,
}

pub struct Bill<'a> {
    by: Vec<By>,
    rates: &'a Rates,
    /// The present factor of each QOS, for imported jobs, whose records have none.
    factors: HashMap<String, u64>,
    scope: Scope,
    /// The period, cut wherever any rate changes, and each part's first day.
    parts: Vec<(Stretch, jiff::civil::Date)>,
    seconds: BTreeMap<Terms, u64>,
}

pub fn present_factors() -> Result<HashMap<String, u64>> {
    let read = Cluster::new(NAME)?
        .client
        .accounting(Patience::Restart, async |mut dbd| dbd.read_registry(pb::Empty {}).await);
    let registry = Registry::from_wire(read.map_err(session::call_failure)?.into_inner())?;
    Ok(registry.qos.iter().map(|qos| (qos.name.clone(), qos.usage_factor_millionths())).collect())
}

/// `2.50`, `0.3`: every digit that there is, and at least so many decimals.
pub fn decimal(millionths: u64, least: usize) -> String {
    let digits = format!("{:06}", millionths % MILLION);
    format!("{}.{:0<least$}", millionths / MILLION, digits.trim_end_matches('0'))
}

pub fn money(cents: u128) -> Cell {
    Cell::Money(format!("{}.{:02}", cents / 100, cents % 100))
}

impl Terms {
    /// Half a cent is rounded up.
    fn cents(&self, seconds: u64) -> Result<Option<u128>> {
        let Some(rate) = self.rate else { return Ok(None) };
        let factors = [rate, self.factor, self.share.0.into()].map(u128::from);
        let exact = factors
            .into_iter()
            .try_fold(u128::from(seconds), u128::checked_mul)
            .context("an amount is too large")?;
        let cent = u128::from(MILLION * MILLION / 100 * 3600) * u128::from(self.share.1.max(1));
        Ok(Some(exact / cent + u128::from(2 * (exact % cent) >= cent)))
    }
}

impl<'a> Bill<'a> {
    pub fn new(
        mut by: Vec<By>,
        rates: &'a Rates,
        factors: HashMap<String, u64>,
        scope: &Scope,
    ) -> Result<Self> {
        // Every line has its type anyway.
        by.retain(|by| *by != By::GpuType);
        let mut edges = BTreeSet::from([scope.period.from, scope.period.until]);
        for date in rates.dates() {
            edges.insert(period::midnight(date, &scope.zone)?.clamp(scope.period.from, scope.period.until));
        }
        let edges: Vec<Timestamp> = edges.into_iter().collect();
        let part = |pair: &[Timestamp]| {
            Ok((Stretch { from: pair[0], until: pair[1] }, period::date_of(pair[0], &scope.zone)?))
        };
        let parts = edges.windows(2).map(part).collect::<Result<_>>()?;
        Ok(Self { by, rates, factors, scope: scope.clone(), parts, seconds: BTreeMap::new() })
    }

    /// A rate under its own name is the price of the thing itself. Otherwise it costs its share of its GPU's.
    fn price(&self, own: &Holding<'_>, day: jiff::civil::Date) -> (Option<u64>, (u32, u32)) {
        let on_the_day = |rates: &[Rate]| Some(rates.iter().rfind(|rate| rate.from <= Some(day))?.millionths);
        if let Some(rate) = on_the_day(self.rates.of(own.kind)) {
            return (Some(rate), (1, 1));
        }
        // An imported record says no more of an instance than its name.
        let by_name = profile_size(own.kind.rsplit('_').next().unwrap_or_default())
            .map(|(slices, _)| (slices, USUAL_SLICES));
        let of_card = own.worth.and_then(|worth| on_the_day(self.rates.of(worth.card_kind.as_deref()?)));
        (
            of_card.or_else(|| on_the_day(self.rates.fallback())),
            own.worth.map(|worth| (worth.parts, worth.whole)).or(by_name).unwrap_or((1, 1)),
        )
    }

    pub fn add(&mut self, entry: &HistoryEntry) {
        let job = &entry.attempt;
        let factor =
            job.usage_factor_millionths.or_else(|| self.factors.get(job.spec.qos.as_deref()?).copied());
        for own in holdings::of(job) {
            for &(part, day) in &self.parts {
                let seconds = holdings::seconds_in_part(entry, part, self.scope.period, self.scope.now);
                if seconds > 0 {
                    let ((rate, mut share), factor) = (self.price(&own, day), factor.unwrap_or(MILLION));
                    // Fifty parts of MPS for an hour are an hour of half a GPU.
                    let seconds =
                        match u32::try_from(own.count).ok().and_then(|count| share.0.checked_mul(count)) {
                            Some(parts) if !own.is_gpu => {
                                share.0 = parts;
                                seconds
                            }
                            _ => seconds.saturating_mul(own.count),
                        };
                    let terms = Terms {
                        key: By::key(&self.by, job, own.kind),
                        kind: own.kind.into(),
                        share,
                        rate,
                        factor,
                    };
                    let sum = self.seconds.entry(terms).or_default();
                    *sum = sum.saturating_add(seconds);
                }
            }
        }
    }

    /// What to say if the bill lacks something.
    pub fn unpriced(&self) -> Option<String> {
        let lines = self.seconds.keys().filter(|terms| terms.rate.is_none());
        let kinds: BTreeSet<_> = lines
            .map(|terms| if terms.kind.is_empty() { "GPUs without a type" } else { &terms.kind })
            .collect();
        let kinds = Vec::from_iter(kinds).join(", ");
        (!kinds.is_empty()).then(|| {
            format!(
                "the total leaves out {kinds}: chargeback.rates has no rate for that time, and no `default`"
            )
        })
    }

    pub fn sheet(&self) -> Result<Sheet> {
        let (mut rows, mut all_seconds, mut all_cents) = (Vec::new(), 0_u64, 0_u128);
        for (terms, &seconds) in &self.seconds {
            let cents = terms.cents(seconds)?;
            (all_seconds, all_cents) = (all_seconds.saturating_add(seconds), all_cents + cents.unwrap_or(0));
            let share = if terms.share.0 == terms.share.1 {
                "1".into()
            } else {
                format!("{}/{}", terms.share.0, terms.share.1)
            };
            let figures = [
                Cell::text(&terms.kind),
                Cell::count(seconds),
                hours(seconds as f64),
                Cell::Money(share),
                terms.rate.map_or(Cell::Blank, |rate| Cell::Money(decimal(rate, 2))),
                Cell::Money(decimal(terms.factor, 1)),
                cents.map_or(Cell::Blank, money),
            ];
            rows.push(terms.key.iter().map(Cell::text).chain(figures).collect());
        }
        let keys = By::columns(&self.by);
        let figures = [
            ("gpu_type", "GPU type"),
            ("seconds", ""),
            ("hours", "Hours"),
            ("share", "Share"),
            ("rate", "Rate"),
            ("qos_factor", "QOS factor"),
            ("amount", "Amount"),
        ];
        let sums = [
            Cell::count(all_seconds),
            hours(all_seconds as f64),
            Cell::Blank,
            Cell::Blank,
            Cell::Blank,
            money(all_cents),
        ];
        Ok(Sheet {
            name: "bill",
            title: format!("Bill in {}", self.rates.currency),
            total: Some(total_key(keys.len() + 1).into_iter().chain(sums).collect()),
            columns: [&keys[..], &figures].concat(),
            rows,
        })
    }
}
