//! What the nodes that have a price cost: all the time from `ResumeProgram` to `SuspendProgram`, busy or not.

use anyhow::Result;
use sluice_config::Config;
use sluice_config::rates::MILLION;
use sluice_model::hostlist;
use sluice_model::profile::Stretch;
use sluice_model::report::Rent;

use super::bill::{decimal, money};
use super::days;
use super::groups::{hours, total_key};
use crate::format::sheet::{Cell, Sheet};

/// Half a cent is rounded up.
fn cents(rent: &Rent) -> u128 {
    let cent = u128::from(MILLION / 100 * 3600);
    (u128::from(rent.price_millionths) * u128::from(rent.amount) + cent / 2) / cent
}

pub fn sheet(config: &Config, period: Stretch) -> Result<Sheet> {
    let usage = days::cluster_usage(&config.cluster_name, &[period])?.pop().flatten();
    let rents = usage.map(|usage| usage.rents).unwrap_or_default();
    let figures = |seconds: u64, cents: u128| [Cell::count(seconds), hours(seconds as f64), money(cents)];
    let row = |rent: &Rent| {
        let prices = config.power.iter().flat_map(|power| &power.prices);
        let nodes = prices.filter(|(_, price)| **price == rent.price_millionths).map(|(node, _)| node);
        let terms =
            [Cell::text(hostlist::fold_sorted(nodes)), Cell::Money(decimal(rent.price_millionths, 2))];
        terms.into_iter().chain(figures(rent.amount, cents(rent))).collect()
    };
    let seconds = rents.iter().map(|rent| rent.amount).fold(0, u64::saturating_add);
    Ok(Sheet {
        name: "cloud",
        title: format!("Cost of rented nodes in {}", config.rates.currency),
        columns: vec![
            ("nodes", "Nodes now at this price"),
            ("price", "Price"),
            ("node_seconds", ""),
            ("node_hours", "Node-hours"),
            ("amount", "Amount"),
        ],
        rows: rents.iter().map(row).collect(),
        total: Some(
            total_key(2).into_iter().chain(figures(seconds, rents.iter().map(cents).sum())).collect(),
        ),
    })
}
