//! What counts as waste, and what is done about it.

use std::time::Duration;

use sluice_model::priority::PriorityPolicy;
use sluice_model::profile::IdleRule;
use sluice_model::time::parse_seconds;

use crate::fields::Fields;
use crate::values::{self, Parsed};

#[derive(Debug, Clone, PartialEq)]
pub struct WasteSettings {
    pub idle: IdleRule,
    pub warns_idle_jobs: bool,
    /// How long after its warning a job that is still idle is ended.
    pub ends_idle_jobs_after: Option<Duration>,
    pub advice: Option<Advice>,
    pub priority_cut: Option<PriorityCut>,
    /// How often users and teams are judged again.
    pub review_interval: Duration,
}

/// Who is told at submission that fewer GPUs might do.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Advice {
    pub under_percent: f64,
    pub period: Duration,
    pub least_gpu_hours: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PriorityCut {
    pub percent: f64,
    /// For a team that wasted more than this in each of so many periods running.
    pub over_percent: f64,
    pub period: Duration,
    pub periods: u32,
}

pub(crate) fn read(toml: &Fields, priority: &PriorityPolicy, has_accounting: bool) -> WasteSettings {
    let is_on = |key| toml.value(key, values::yes_or_no);
    let ends_after = toml.value("waste.grace_time", time);
    let advice = Advice {
        under_percent: toml.value("waste.advice_percent", percent),
        period: toml.value("waste.advice_period", time),
        least_gpu_hours: toml.value("waste.advice_gpu_hours", values::decimal),
    };
    let cut = PriorityCut {
        percent: toml.value("waste.cut_percent", percent),
        over_percent: toml.value("waste.team_percent", percent),
        period: toml.value("waste.team_period", time),
        periods: toml.value("waste.team_periods", values::within(1..=52)),
    };
    for key in
        ["waste.advise_users", "waste.cut_priority"].into_iter().filter(|key| is_on(key) && !has_accounting)
    {
        toml.error(key, format!("{key} needs AccountingStorageType=accounting_storage/slurmdbd"));
    }
    if is_on("waste.cut_priority") && !priority.multifactor {
        toml.error("waste.cut_priority", "waste.cut_priority needs PriorityType=priority/multifactor");
    }
    WasteSettings {
        idle: IdleRule {
            under_percent: toml.value("waste.idle_percent", percent),
            longer_than: toml.value("waste.idle_time", time),
        },
        warns_idle_jobs: is_on("waste.warn_idle_jobs") | is_on("waste.end_idle_jobs"),
        ends_idle_jobs_after: is_on("waste.end_idle_jobs").then_some(ends_after),
        advice: is_on("waste.advise_users").then_some(advice),
        priority_cut: is_on("waste.cut_priority").then_some(cut),
        review_interval: toml.value("waste.review_interval", time),
    }
}

fn percent(text: &str) -> Parsed<f64> {
    let number =
        text.trim_end_matches('%').trim().parse().ok().filter(|number| (0.0..=100.0).contains(number));
    number.ok_or_else(|| "expected a percentage from 0 to 100".into())
}

fn time(text: &str) -> Parsed<Duration> {
    match parse_seconds(text) {
        Ok(seconds @ 1..=31_622_400) => Ok(Duration::from_secs(seconds)),
        _ => {
            Err("expected a time as in slurm.conf (30 is minutes, 0:30 seconds, 7-0 days), of at most a year"
                .into())
        }
    }
}
